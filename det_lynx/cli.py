"""The command line: it parses arguments, calls `Model` and prints. Imports wait, so that help is instant."""

import csv
import io
import logging
import os
import re
import signal
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Context, Exit, Option, Typer

import det_lynx
from det_lynx.data.extras import needing_extra
from det_lynx.data.media.addresses import masked
from det_lynx.errors import LynxError

if TYPE_CHECKING:
    from det_lynx.data.media.sources import Input
    from det_lynx.workflows.result import Result

app = Typer(
    help="Teach an object detector new classes from a few images, without changing what it has learned.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
tasks_app = Typer(help="List, add and remove a model's tasks.", no_args_is_help=True)
app.add_typer(tasks_app, name="tasks")

Format = Literal["coco", "voc", "yolo"]
ResultFormat = Literal["coco", "voc", "yolo", "jsonl", "csv", "mot"]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model's folder.")]
DataPath = Annotated[Path, Argument(metavar="DATA", help="A data set: a folder, a zip or a label file.")]
SourceName = Annotated[
    str,
    Argument(metavar="SOURCE", help="Images or videos, a folder, a webcam's number or an rtsp:// address."),
]
Settings = Annotated[list[str] | None, Argument(metavar="KEY=VALUE", help="Config keys to change.")]
TaskNames = Annotated[list[str] | None, Option("--task", help="Run this task only. May be repeated.")]
Prompts = Annotated[list[str] | None, Option("--prompt", help="Also find this, unlearned. May be repeated.")]
Threshold = Annotated[float | None, Option(help="The lowest score kept, in place of each class's own.")]
Track = Annotated[bool, Option("--track", help="Give each object in a video an id, and count them.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace output that is already there.")]
Replace = Annotated[bool, Option("--replace", help="Replace a task of the same name.")]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"det-lynx {version('det-lynx')}")
        raise Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command()
def learn(
    model: ModelPath,
    data: DataPath,
    name: Annotated[str, Option(help="The new task's name.")],
    settings: Settings = None,
    classes: Annotated[str | None, Option(help="The classes to learn, as a,b. By default, all.")] = None,
    replace: Replace = False,
) -> None:
    """Teach a model a data set's classes, as a new task."""
    from det_lynx import printing

    chosen = None
    if classes is not None:
        chosen = [one for one in next(csv.reader([classes], skipinitialspace=True)) if one]
    of_task = [one for one in settings or () if one.startswith("prompts")]
    of_model = [one for one in settings or () if one not in of_task]
    lesson = det_lynx.Model(model, of_model).learn(
        data, name=name, classes=chosen, settings=of_task, replace=replace
    )
    printing.show_lesson(lesson)


@app.command()
def predict(
    context: Context,
    model: ModelPath,
    source: SourceName,
    settings: Settings = None,
    tasks: TaskNames = None,
    prompts: Prompts = None,
    threshold: Threshold = None,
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
    results = _open(model, settings, "predict").stream(
        sources,
        tasks=tasks or (),
        prompts=prompts or (),
        threshold=threshold,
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
    track: Track = False,
    overwrite: Overwrite = False,
) -> None:
    """Draw the boxes on images, videos or a camera's picture."""
    sources, settings = _sources_and_settings(source, settings or [], context.obj)
    opened = _open(model, settings, "visualize")
    with _until_stopped(sources):
        unreadable = opened.visualize(
            sources,
            out=out,
            truth=truth,
            tasks=tasks or (),
            prompts=prompts or (),
            threshold=threshold,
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
    overwrite: Overwrite = False,
) -> None:
    """Score a model on a data set, and write a report."""
    from det_lynx import printing

    printing.show_metrics(
        _open(model, settings, "evaluate").evaluate(data, out=out, split=split, overwrite=overwrite)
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
    overwrite: Overwrite = False,
) -> None:
    """Write the base and every task as one ONNX file, which runs without this package."""
    classes = _open(model, settings, "export").export(
        out, tasks=tasks or (), prompts=prompts or (), threshold=threshold, overwrite=overwrite
    )
    print(f"Wrote {out}, which finds {', '.join(classes)}.")


@app.command()
def serve(
    model: ModelPath,
    settings: Settings = None,
    host: Annotated[
        str, Option(help="The address to listen on. Beyond loopback, give a token.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8000,
    token: Annotated[str | None, Option(envvar="DET_LYNX_TOKEN", help="What clients must send.")] = None,
) -> None:
    """Answer requests for detections over HTTP."""
    with needing_extra("serve", "The server"):
        from det_lynx.server.serving import serving

    opened = _open(model, settings, "serve")
    with _stopping_is_success(), serving(opened, host=host, port=port, token=token) as server:
        print(f"Ready at {server.url}, with its manual at /docs. Ctrl-C stops it.", flush=True)
        server.wait()


@app.command()
def check(data: DataPath) -> None:
    """Count a data set's images and boxes, and list every repair."""
    from det_lynx import printing

    printing.show_check(det_lynx.Model.check(data))


@app.command()
def convert(
    data: DataPath,
    format: Annotated[Format, Option(help="The format to write.")],
    out: Annotated[Path, Option(help="The new data set's folder, or a JSON file for COCO labels alone.")],
    split: Annotated[str | None, Option(help="Write this split only.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Write a data set in another format."""
    from det_lynx import printing

    printing.show_repairs(
        det_lynx.Model.convert(data, format=format, out=out, split=split, overwrite=overwrite)
    )
    print(f"Wrote {out}.")


@tasks_app.command("list")
def list_tasks(model: ModelPath) -> None:
    """Show each task and its classes."""
    from det_lynx import printing

    printing.show_tasks(det_lynx.Model(model).tasks())


@tasks_app.command("add")
def add_task(
    model: ModelPath,
    file: Annotated[Path, Argument(metavar="FILE", help="A file from another model's tasks folder.")],
    name: Annotated[str | None, Option(help="A name in place of the task's own.")] = None,
    replace: Replace = False,
) -> None:
    """Copy a task file into a model."""
    added = det_lynx.Model(model).add_task(file, name=name, replace=replace)
    print(f"Added {added.name}: {', '.join(added.classes)}.")


@tasks_app.command("remove")
def remove_task(model: ModelPath, name: Annotated[str, Argument(metavar="NAME")]) -> None:
    """Delete a task's file. The other tasks do not change."""
    det_lynx.Model(model).remove_task(name)
    print(f"Removed {name}.")


def _open(model: Path, settings: list[str] | None, command: str) -> "det_lynx.Model":
    """For a command that learns nothing."""
    from det_lynx.config_files import refuse_unused

    refuse_unused(settings or (), command)
    return det_lynx.Model(model, settings or ())


def _sources_and_settings(
    first: str, rest: list[str], addresses: dict[str, str]
) -> tuple["Input | list[Input]", list[str]]:
    """A shell turns photos/*.jpg into many arguments, which arrive among the settings."""
    more = {word: addresses.get(word, word) for word in rest if word in addresses or os.path.lexists(word)}
    is_webcam = re.fullmatch("[0-9]{1,2}", first) and not os.path.lexists(first)
    source = int(first) if is_webcam else addresses.get(first, first)
    return [source, *more.values()] if more else source, [word for word in rest if word not in more]


def _until_stopped(sources: "Input | list[Input]") -> AbstractContextManager[None]:
    from det_lynx.data.media.sources import camera_among

    return _stopping_is_success() if camera_among(sources) else nullcontext()


@contextmanager
def _stopping_is_success() -> Iterator[None]:
    """A camera or a server has no end but Ctrl-C or a service manager's SIGTERM, so neither is a failure."""
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGTERM, earlier)


def _finish(results: Iterable["Result"], out: Path | None) -> None:
    unreadable = sum(result.error is not None for result in results)
    if out:
        print(f"Wrote {out}.")
    if unreadable:
        raise LynxError(
            f"{unreadable} of the files could not be read in full. The other results are complete."
        )


def main(arguments: Sequence[str] | None = None) -> None:
    log = logging.getLogger("det_lynx")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    speaks = os.environ.get("RANK", "0") == "0"  # of a launcher's processes, only the first
    log.setLevel(logging.INFO if speaks else logging.ERROR)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that cannot be printed must not end a run
    # Only a source gets its address back, so no message about a misplaced one can repeat its password.
    words = sys.argv[1:] if arguments is None else arguments
    addresses = {masked(word): word for word in words if masked(word) != word}
    try:
        with redirect_stdout(sys.stdout if speaks else io.StringIO()):
            app(list(map(masked, words)) if addresses else arguments, prog_name="det-lynx", obj=addresses)
    except (LynxError, OSError) as error:
        sys.exit(f"Error: {error}")
