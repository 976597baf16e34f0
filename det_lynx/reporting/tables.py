"""The tables of figures that the terminal and the report both show, and their layout in a terminal."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from rich import box
from rich.console import Group
from rich.table import Table
from rich.text import Text

Metrics = dict[str, Any]
MODES = {"zero_shot": "Zero-shot", "task_free": "Task-free", "task_aware": "Task-aware"}

# With the gaps between columns, these come to 80 characters.
LABEL_WIDTH, COLUMN_WIDTH, COLUMNS_ACROSS = 15, 7, 7


@dataclass(frozen=True)
class Sheet:
    """A table of plain text. Each row starts with its label, and may stop before the last column."""

    title: str
    header: list[str]
    rows: list[list[str]]


def percent(value: float | None) -> str:
    return "n/a" if value is None else f"{value:z.1f}"


def modes_of(metrics: Metrics) -> dict[str, Metrics]:
    """The figures of each way of running that was scored, by its title."""
    return {title: metrics[key] for key, title in MODES.items() if metrics.get(key) is not None}


def headline_sheet(metrics: Metrics) -> Sheet:
    rows = []
    for title, mode in modes_of(metrics).items():
        precision = [mode["map50"], mode["map50_11point"], mode["coco"]["ap"]]
        localisation = [mode.get("iou"), mode.get("giou"), mode.get("class_accuracy")]
        rows.append([title, *map(percent, precision + localisation)])
    return Sheet("Results (%)", ["", "mAP50", "11-pt", "COCO AP", "IoU", "GIoU", "Cls acc"], rows)


def coco_sheet(metrics: Metrics) -> Sheet:
    sizes = ["small", "medium", "large"]
    header = ["", "AP", "AP50", "AP75", *(f"AP {size}" for size in sizes)]
    header += ["AR1", "AR10", "AR100", *(f"AR {size}" for size in sizes)]
    rows = [[title, *map(percent, mode["coco"].values())] for title, mode in modes_of(metrics).items()]
    return Sheet("COCO figures (%)", header, rows)


def task_sheet(metrics: Metrics) -> Sheet:
    modes, labels = modes_of(metrics), _task_labels(metrics)
    rows = [[title, *(percent(mode["per_task"][task]) for task in labels)] for title, mode in modes.items()]
    return Sheet("mAP50 of each task (%)", ["", *labels.values()], rows)


def matrix_sheets(metrics: Metrics, figure: str = "mAP50") -> Iterator[Sheet]:
    """Stage by task, with each task's forgetting beneath, for the modes that have a history."""
    labels = _task_labels(metrics)
    for title, mode in modes_of(metrics).items():
        if matrix := mode.get("matrix"):
            forgetting = mode["forgetting"]
            rows = [[labels[stage], *map(percent, row.values())] for stage, row in matrix.items()]
            rows.append(["Forgetting", *map(percent, forgetting["per_task"].values())])
            heading = f"{title} {figure} (%), mean forgetting {percent(forgetting['mean'])}"
            yield Sheet(heading, ["After learning", *labels.values()], rows)


def classifier_sheets(metrics: Metrics) -> list[Sheet]:
    """The headline, the times, and the matrices."""
    frozen, means = metrics["frozen"], metrics["frozen"]["class_means"]
    ways = {
        "Frozen, means": (means["task_free"], means["task_aware"]),
        "Frozen, ridge": (frozen, frozen["task_aware"]),
        metrics["about"]["method"]: (metrics["task_free"], metrics["task_aware"]),
    }
    rows = [
        [title, *map(percent, (free["accuracy"], free["aaa"], aware["accuracy"]))]
        for title, (free, aware) in ways.items()
    ]
    times = {"forward": "Forward", "backward": "Backward", "switch": "Switch", "task_free": "All tasks"}
    return [
        Sheet("Accuracy (%)", ["", "Task-free Acc", "Task-free AAA", "Task-aware Acc"], rows),
        Sheet(
            "Times for one image",
            ["", *times.values()],
            [["Milliseconds", *(percent(metrics["cost"][f"{key}_ms"]) for key in times)]],
        ),
        *matrix_sheets(metrics, "accuracy"),
    ]


def size_sheet(metrics: Metrics) -> Sheet:
    labels, kinds = _task_labels(metrics), {"adapter_values": "Adapter values", "bytes": "Bytes"}
    rows = [[title, *(f"{metrics['cost'][key][task]:,}" for task in labels)] for key, title in kinds.items()]
    return Sheet("Size of each task", ["", *labels.values()], rows)


def results_table(metrics: Metrics) -> Group:
    """The headline, then the matrices and forgetting, or the tasks' figures when there is only one stage."""
    sheets = [headline_sheet(metrics), *matrix_sheets(metrics)]
    if len(sheets) == 1 and len(metrics["tasks"]) > 1:
        sheets.append(task_sheet(metrics))
    return in_terminal(sheets)


def in_terminal(sheets: Iterable[Sheet]) -> Group:
    return Group(*(Group(Text(sheet.title, "bold"), *_blocks(sheet)) for sheet in sheets))


def _task_labels(metrics: Metrics) -> dict[str, str]:
    """Numbered, so that names which are cut short can still be told apart."""
    return {task: f"{number} {task}" for number, task in enumerate(metrics["tasks"], 1)}


def _blocks(sheet: Sheet) -> Iterator[Table]:
    """The sheet, a few columns at a time. `Text` keeps rich from reading names as markup."""
    for start in range(1, len(sheet.header), COLUMNS_ACROSS):
        columns = slice(start, start + COLUMNS_ACROSS)
        headings = sheet.header[columns]
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        table.add_column(Text(sheet.header[0]), max_width=LABEL_WIDTH, no_wrap=True)
        for heading in headings:
            width = COLUMN_WIDTH * COLUMNS_ACROSS // len(headings)
            table.add_column(Text(heading), justify="right", max_width=width, no_wrap=True)
        for row in sheet.rows:
            if row[columns]:
                table.add_row(*map(Text, [row[0], *row[columns]]))
        yield table
