"""How the command line shows what the API returns. `Text` keeps rich from reading names as markup."""

from __future__ import annotations

import csv
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from det_lynx.data.records import Repair
from det_lynx.data.summary import group_repairs
from det_lynx.evaluation.intervals import FEWEST_SCENES, FEWEST_SCENES_WITH_BOXES
from det_lynx.reporting.tables import classifier_sheets, in_terminal, percent, results_table
from det_lynx.store.provenance import Version
from det_lynx.store.task_file import ClassifierInfo, TaskInfo

if TYPE_CHECKING:
    from det_lynx.workflows.datasets import Checked
    from det_lynx.workflows.lesson import Lesson
    from det_lynx.workflows.result import Result


def show_metrics(metrics: dict[str, Any]) -> None:
    Console().print(results_table(metrics))


def show_accuracy(metrics: dict[str, Any]) -> None:
    Console().print(in_terminal(classifier_sheets(metrics)[:2]))


def show_lesson(lesson: Lesson) -> None:
    rows: list[Sequence[object]] = [
        [
            one.name,
            one.training_boxes,
            one.validation_boxes,
            *map(percent, (one.ap_before, one.ap_after)),
            f"{one.threshold:.2f}",
        ]
        for one in lesson.classes
    ]
    rows.append(["mAP50", "", "", percent(lesson.map50_before), percent(lesson.map50), ""])
    _show_table(["Class", "Train boxes", "Val boxes", "AP before", "AP after", "Threshold"], rows)
    print(_describe_score(lesson))
    if change := lesson.change:
        print(f"The old classes' mAP50 changed by {change.low:+.1f} to {change.high:+.1f} (95% interval).")
    if few := [f"{one.name} ({one.training_boxes})" for one in lesson.classes if one.has_too_few_boxes]:
        print(f"Too few boxes to learn well: {', '.join(few)}. Label more, and add them with --update.")
    if lesson.applied:
        print(f"Saved {lesson.path} ({lesson.path.stat().st_size / 1000:.0f} KB).")


def _describe_score(lesson: Lesson) -> str:
    images = counted(lesson.validation_images, "validation image")
    if lesson.interval:
        return f"mAP50 is {percent(lesson.map50)} on {images} ({_describe_interval(lesson.interval)})."
    return (
        f"There is no score from {images}. One takes {FEWEST_SCENES} different images at least, "
        f"{FEWEST_SCENES_WITH_BOXES} of them with objects. Give such images with --val."
    )


def show_tasks(tasks: Sequence[TaskInfo | ClassifierInfo]) -> None:
    rows = []
    for one in tasks:
        adapter, tiling = (
            (one.adapter, one.tiling) if isinstance(one, TaskInfo) else (one.settings.adapter, None)
        )
        tiles = f"{tiling.size} px" if tiling else "no"
        dense = one.dense if isinstance(one, TaskInfo) else None
        tail = ["-", "-"] if dense and dense.share == 1 else [adapter.kind, adapter.blocks]
        head = f"{dense.size} px, {dense.share:.0%}" if dense else "no"
        rows.append([one.name, ", ".join(one.classes), *tail, tiles, head])
    _show_table(["Task", "Classes", "Adapter", "Blocks", "Tiles", "Dense head"], rows, words=3)
    for one in tasks:
        if isinstance(one, TaskInfo) and one.versions:
            print(one.name, *map(_describe_version, one.versions), sep="\n  ")


def show_edited(task: TaskInfo) -> None:
    _show_table(["Class", "Threshold"], zip(task.classes, map("{:.2f}".format, task.thresholds), strict=True))
    print(f"Edited {task.name}. `det-lynx tasks undo` takes that back.")


def show_restored(task: TaskInfo | ClassifierInfo) -> None:
    print(f"Restored {task.name}: {', '.join(task.classes)}.")
    if isinstance(task, TaskInfo) and task.versions:
        print(f"  {_describe_version(task.versions[-1])}")


def _describe_version(version: Version) -> str:
    text = f"{version.number}. {version.action} {version.time.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
    text += f" with det-lynx {version.release}"
    if version.images:
        text += f", from {counted(version.images, 'image')} and {counted(version.boxes, 'box', 'boxes')}"
    if score := version.score:
        text += (
            f": mAP50 {percent(score.map50)} ({_describe_interval(score.interval)}) on {score.images} images"
        )
    settings = " ".join(f"{key}={value}" for key, value in version.settings.items())
    return f"{text}\n     {settings}" if settings else text


def _describe_interval(interval: tuple[float, float]) -> str:
    return f"95% interval {percent(interval[0])} to {percent(interval[1])}"


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count} {one if count == 1 else many or one + 's'}"


def show_check(checked: Checked) -> None:
    summary, splits = checked.summary, list(checked.summary.images)
    print(f"A {checked.format.upper()} data set.")
    rows: list[Sequence[object]] = [
        ["Images", *summary.images.values()],
        ["  with no object", *summary.empty_images.values()],
        ["Boxes", *(sum(summary.boxes[split].values()) for split in splits)],
        *(
            [f"  {name}", *(summary.boxes[split][name] for split in splits)]
            for name in summary.boxes[splits[0]]
        ),
    ]
    _show_table(["", *splits], rows)
    if checked.tiling:
        print(f"The objects are small or many, so `learn` will work on tiles of {checked.tiling.size} px.")
    _show_repairs(summary.repairs)


def show_repairs(repairs: Sequence[Repair]) -> None:
    _show_repairs(group_repairs(repairs))


def show_detections(results: Iterable[Result], *, with_ids: bool) -> Iterable[Result]:
    """Pass the results on, printing a tab-separated line for each box."""
    lines = csv.writer(sys.stdout, delimiter="\t", lineterminator="\n")
    columns = ["image", "class", "score", "left", "top", "right", "bottom", "track_id"]
    shown = slice(None if with_ids else -1)
    lines.writerow(columns[shown])
    for result in results:
        found = result.objects
        for label, score, corners, number in zip(
            found.labels, found.scores, found.boxes, found.listed_ids(), strict=True
        ):
            lines.writerow(
                [result.name, label, f"{score:.3f}", *(f"{side:.1f}" for side in corners), number][shown]
            )
        sys.stdout.flush()
        yield result


def _show_repairs(repairs: dict[str, list[str]]) -> None:
    for kind, places in repairs.items():
        print(f"{kind} ({len(places)})", *places, sep="\n  ")
    if not repairs:
        print("Nothing needed repair.")


def _show_table(header: Sequence[str], rows: Iterable[Sequence[object]], words: int = 1) -> None:
    """The first `words` columns hold words, and the rest numbers."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for index, heading in enumerate(header):
        table.add_column(Text(heading), justify="left" if index < words else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    Console().print(table)
