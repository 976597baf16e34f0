"""The commands that learn, predict, score and convert."""

import csv
import os
import re
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager, closing, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Context, Option, Typer

import det_lynx
from det_lynx.cli.arguments import (
    DataPath,
    Fast,
    ModelPath,
    Overwrite,
    Prompts,
    Replace,
    Settings,
    SourceName,
    TaskNames,
    Threshold,
    Track,
    open_model,
    stopping_is_success,
)
from det_lynx.errors import LynxError

if TYPE_CHECKING:
    from det_lynx.data.media.sources import Input
    from det_lynx.workflows.result import Result

app = Typer()

Format = Literal["coco", "voc", "yolo"]
ResultFormat = Literal["coco", "voc", "yolo", "jsonl", "csv", "mot"]


@app.command()
def learn(
    model: ModelPath,
    data: DataPath,
    name: Annotated[str, Option(help="The task's name.")],
    more: Annotated[
        list[str] | None,
        Argument(metavar="DATA|KEY=VALUE", help="More data sets, and config keys to change."),
    ] = None,
    val: Annotated[Path | None, Option(help="A data set to score on, whose images never train.")] = None,
    hold_out: Annotated[bool, Option(help="Score on a fifth of data that has no validation split.")] = True,
    classes: Annotated[str | None, Option(help="The classes to learn, as a,b. By default, all.")] = None,
    replace: Replace = False,
    update: Annotated[bool, Option("--update", help="Continue the task from these images alone.")] = False,
    force: Annotated[bool, Option("--force", help="Save an update even if it scores clearly worse.")] = False,
    fast: Fast = False,
    unlabelled: Annotated[
        Path | None, Option(help="Images or videos that the dense head also learns from, model-labelled.")
    ] = None,
) -> None:
    """Teach a model the classes of one or more data sets, as a new task or an update."""
    from det_lynx import printing
    from det_lynx.config_files import refuse_unused_by_dense_head
    from det_lynx.data.paths import absolute

    chosen = None
    if classes is not None:
        chosen = [one for one in next(csv.reader([classes], skipinitialspace=True)) if one]
    settings = [word for word in more or () if "=" in word and not os.path.lexists(absolute(word))]
    datasets = [data, *(Path(word) for word in more or () if word not in settings)]
    if strays := [word for word in more or () if word not in settings and not absolute(word).exists()]:
        raise LynxError(
            f"{strays[0]}: no such file or folder. Expected a setting such as train.steps=100, or a data set."
        )
    if fast and not (unlabelled or update):
        refuse_unused_by_dense_head(settings)
    of_task = [one for one in settings if one.startswith("prompts")]
    of_model = [one for one in settings if one not in of_task]
    lesson = det_lynx.Model(model, of_model).learn(
        datasets,
        name=name,
        val=val,
        hold_out=hold_out,
        classes=chosen,
        settings=of_task,
        replace=replace,
        update=update,
        force=force,
        fast=fast,
        unlabelled=unlabelled,
    )
    printing.show_lesson(lesson)
    if not lesson.applied:
        raise LynxError("The update scores clearly worse, so the task stays as it was. --force saves it.")


@app.command()
def predict(
    context: Context,
    model: ModelPath,
    source: SourceName,
    settings: Settings = None,
    tasks: TaskNames = None,
    prompts: Prompts = None,
    threshold: Threshold = None,
    fast: Fast = False,
    track: Track = False,
    format: Annotated[
        ResultFormat | None, Option(help="Write labels, or rows of text, in this format.")
    ] = None,
    out: Annotated[Path | None, Option(help="A file or folder. Without it, rows are printed.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Find objects, and print them or write them to files."""
    from det_lynx import printing

    sources, settings = _sources_and_settings(source, settings or [], context.obj)
    out = None if out == Path("-") else out
    results = open_model(model, settings, "predict").stream(
        sources,
        tasks=tasks or (),
        prompts=prompts or (),
        threshold=threshold,
        fast=fast,
        track=track,
        format=format,
        out=out or (sys.stdout if format else None),
        overwrite=overwrite,
    )
    with _until_stopped(sources), closing(results):
        _finish(results if out or format else printing.show_detections(results, with_ids=track), out)


@app.command()
def visualize(
    context: Context,
    model: ModelPath,
    source: SourceName,
    out: Annotated[Path, Option(help="The folder to write to, or a file for one image or video.")],
    settings: Settings = None,
    truth: Annotated[Path | None, Option(help="A data set whose true boxes are drawn too, dashed.")] = None,
    tasks: TaskNames = None,
    prompts: Prompts = None,
    threshold: Threshold = None,
    fast: Fast = False,
    track: Track = False,
    overwrite: Overwrite = False,
) -> None:
    """Draw the boxes on images, videos or a camera's picture."""
    sources, settings = _sources_and_settings(source, settings or [], context.obj)
    opened = open_model(model, settings, "visualize")
    with _until_stopped(sources):
        unreadable = opened.visualize(
            sources,
            out=out,
            truth=truth,
            tasks=tasks or (),
            prompts=prompts or (),
            threshold=threshold,
            fast=fast,
            track=track,
            overwrite=overwrite,
        )
        _finish(unreadable, out)


@app.command()
def evaluate(
    model: ModelPath,
    data: DataPath,
    out: Annotated[Path, Option(help="The folder to write to.")],
    settings: Settings = None,
    split: Annotated[str, Option(help="The split to score, or all.")] = "val",
    fast: Fast = False,
    overwrite: Overwrite = False,
) -> None:
    """Score a model on a data set, and write a report."""
    from det_lynx import printing

    printing.show_metrics(
        open_model(model, settings, "evaluate").evaluate(
            data, out=out, split=split, fast=fast, overwrite=overwrite
        )
    )


@app.command()
def train(
    config: Annotated[str, Option(help="A YAML file, or a shipped one's name such as voc_4task.yaml.")],
    settings: Settings = None,
    overwrite: Overwrite = False,
) -> None:
    """Run a benchmark: learn tasks in turn, scoring after each."""
    from det_lynx import printing

    metrics = det_lynx.Model.train(config, settings or (), overwrite=overwrite)
    printing.show_metrics(metrics)


@app.command()
def classify(
    config: Annotated[str, Option(help="A YAML file, or a shipped one's name such as cifar100_10task.yaml.")],
    settings: Settings = None,
    overwrite: Overwrite = False,
) -> None:
    """Run a class-incremental classification benchmark."""
    from det_lynx import printing

    printing.show_accuracy(det_lynx.Model.classify(config, settings or (), overwrite=overwrite))


@app.command()
def export(
    model: ModelPath,
    out: Annotated[Path, Option(help="The ONNX file to write.")],
    settings: Settings = None,
    tasks: TaskNames = None,
    prompts: Prompts = None,
    threshold: Threshold = None,
    fast: Fast = False,
    image_size: Annotated[
        str | None,
        Option(metavar="WxH", help="Take images of this size, and resize or tile them in the graph."),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the networks and every task as one ONNX file, which runs without this package."""
    sides = re.fullmatch(r"\s*([0-9]{1,9})\s*[x×X]\s*([0-9]{1,9})\s*", image_size or "")
    if image_size is not None and not sides:
        raise LynxError(f"--image-size is a width and a height such as 1920x1080, not {image_size!r}.")
    size = (int(sides[1]), int(sides[2])) if sides else None
    classes = open_model(model, settings, "export").export(
        out,
        tasks=tasks or (),
        prompts=prompts or (),
        threshold=threshold,
        fast=fast,
        image_size=size,
        overwrite=overwrite,
    )
    print(f"Wrote {out}, which finds {', '.join(classes)}.")


@app.command()
def check(data: DataPath) -> None:
    """Count a data set's images and boxes, and list every repair."""
    from det_lynx import printing

    printing.show_check(det_lynx.Model.check(data))


@app.command()
def convert(
    data: DataPath,
    format: Annotated[Format, Option(help="The format to write.")],
    out: Annotated[Path, Option(help="The new data set's folder, or a JSON file for one COCO split.")],
    split: Annotated[str | None, Option(help="Write this split only.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a data set in another format."""
    from det_lynx import printing

    printing.show_repairs(
        det_lynx.Model.convert(data, format=format, out=out, split=split, overwrite=overwrite)
    )
    print(f"Wrote {out}.")


def _sources_and_settings(
    first: str, rest: list[str], addresses: dict[str, str]
) -> tuple["Input | list[Input]", list[str]]:
    """A shell turns photos/*.jpg into many arguments, which arrive among the settings."""
    more = {word: addresses.get(word, word) for word in rest if "=" not in word or os.path.lexists(word)}
    is_webcam = re.fullmatch("[0-9]{1,2}", first) and not os.path.lexists(first)
    source = int(first) if is_webcam else addresses.get(first, first)
    return [source, *more.values()] if more else source, [word for word in rest if word not in more]


def _until_stopped(sources: "Input | list[Input]") -> AbstractContextManager[None]:
    from det_lynx.data.media.sources import camera_among

    return stopping_is_success() if camera_among(sources) else nullcontext()


def _finish(results: Iterable["Result"], out: Path | None) -> None:
    unreadable = sum(result.error is not None for result in results)
    if out:
        print(f"Wrote {out}.")
    if unreadable:
        raise LynxError(
            f"{unreadable} of the files could not be read in full. The other results are complete."
        )
