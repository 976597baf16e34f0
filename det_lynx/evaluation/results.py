"""From a run's detections to `metrics.json`. docs/metrics.md defines every key."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from det_lynx.data.records import Objects, Sample
from det_lynx.evaluation.ap import Curve, class_curves, mean_ap, mean_of_known
from det_lynx.evaluation.coco import coco_results, coco_truth
from det_lynx.evaluation.coco_figures import FIGURES, class_figures
from det_lynx.evaluation.localisation import localisation_figures
from det_lynx.files import replacing, write_atomically

Tasks = Mapping[str, Sequence[str]]  # each task's classes, in learning order
Figures = dict[str, float | None]
TaskCurves = dict[str, dict[str, Curve]]  # by task, then by class


@dataclass(frozen=True, eq=False)
class Pass:
    """What one way of running the detector gives on all samples."""

    detections: list[Objects]
    localisation: dict[str, np.ndarray] = field(default_factory=dict)  # by task: `match_localisation` rows


@dataclass(frozen=True, eq=False)
class Stage:
    """What the model gives on all samples once a task has been learned."""

    task_free: list[Objects]
    task_aware: dict[str, list[Objects]]  # each task so far, run alone
    localisation: dict[str, np.ndarray] = field(default_factory=dict)  # only the last stage needs it


@dataclass(frozen=True, eq=False)
class Results:
    """A run's figures, and the last stage's task-free evidence for them. Only the tasks' classes remain."""

    metrics: dict[str, Any]
    classes: tuple[str, ...]
    samples: list[Sample]
    detections: list[Objects]
    curves: dict[str, Curve]
    zero_shot_curves: dict[str, Curve]  # empty when there was no zero-shot pass


def summarise_run(
    *,
    samples: Sequence[Sample],
    tasks: Tasks,
    stages: Sequence[Stage],
    zero_shot: Pass | None,
    about: dict[str, Any],
) -> Results:
    """Score a run. The last stage holds every task; with no earlier one, there is no matrix or forgetting."""
    if not stages or set(stages[-1].task_aware) != set(tasks):
        raise ValueError(f"The last stage must hold exactly the tasks {list(tasks)}.")
    classes, final = _classes_of(tasks), stages[-1]
    truths = [sample.objects for sample in samples]

    free, aware = [], []
    for stage in stages:
        learned = {task: names for task, names in tasks.items() if task in stage.task_aware}
        free.append(_curves_together(truths, stage.task_free, learned))
        aware.append({task: class_curves(truths, stage.task_aware[task], tasks[task]) for task in learned})

    free_coco = [class_figures(samples, final.task_free, classes)]
    aware_coco = [class_figures(samples, final.task_aware[task], tasks[task]) for task in tasks]
    metrics: dict[str, Any] = {
        "task_free": _scores(free[-1], free_coco) | history(list(map(_per_task, free))),
        "task_aware": _scores(aware[-1], aware_coco)
        | localisation_figures(final.localisation)
        | history(list(map(_per_task, aware))),
        "zero_shot": None,
        "tasks": {task: list(names) for task, names in tasks.items()},
        "about": about,
    }
    untrained: TaskCurves = {}
    if zero_shot is not None:
        untrained = _curves_together(truths, zero_shot.detections, tasks)
        untrained_coco = [class_figures(samples, zero_shot.detections, classes)]
        metrics["zero_shot"] = _scores(untrained, untrained_coco) | localisation_figures(
            zero_shot.localisation
        )

    scored = set(classes)
    return Results(
        metrics=metrics,
        classes=classes,
        samples=[sample.only(scored) for sample in samples],
        detections=[one if scored.issuperset(one.labels) else one.only(scored) for one in final.task_free],
        curves=_by_class(free[-1]),
        zero_shot_curves=_by_class(untrained),
    )


def write_results(results: Results, folder: Path) -> None:
    """Write the COCO files and then `metrics.json`, so that it marks a finished evaluation."""
    # pycocotools opens files in the locale's encoding, so these stay ASCII.
    encode = json.JSONEncoder(allow_nan=False).encode
    with replacing(folder / "coco_results.json") as partial, partial.open("w", encoding="ascii") as stream:
        records = enumerate(coco_results(results.detections, results.classes))
        stream.write("[")
        stream.writelines((", " if number else "") + encode(record) for number, record in records)
        stream.write("]\n")
    write_atomically(folder / "coco_truth.json", encode(coco_truth(results.samples, results.classes)) + "\n")
    write_metrics(results.metrics, folder)


def write_metrics(metrics: dict[str, Any], folder: Path) -> None:
    text = json.dumps(metrics, indent=2, ensure_ascii=False, allow_nan=False)
    write_atomically(folder / "metrics.json", text + "\n")


def _classes_of(tasks: Tasks) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for names in tasks.values() for name in names))


def _curves_together(truths: Sequence[Objects], detections: Sequence[Objects], tasks: Tasks) -> TaskCurves:
    """Score detections that were made with no task id, and hand each task its classes' curves."""
    curves = class_curves(truths, detections, _classes_of(tasks))
    return {task: {name: curves[name] for name in names} for task, names in tasks.items()}


def _by_class(curves: TaskCurves) -> dict[str, Curve]:
    return {name: curve for of_task in curves.values() for name, curve in of_task.items()}


def _scores(curves: TaskCurves, coco_parts: Sequence[Mapping[str, Figures]]) -> dict[str, Any]:
    every_curve = [pair for of_task in curves.values() for pair in of_task.items()]
    every_coco = [pair for part in coco_parts for pair in part.items()]
    per_class = _class_means((name, curve.ap) for name, curve in every_curve)
    per_class_11point = _class_means((name, curve.ap_11point) for name, curve in every_curve)
    return {
        "map50": mean_of_known(per_class.values()),
        "map50_11point": mean_of_known(per_class_11point.values()),
        "coco": {
            key: mean_of_known(_class_means((name, figures[key]) for name, figures in every_coco).values())
            for key in FIGURES
        },
        "per_class": per_class,
        "per_task": _per_task(curves),
    }


def _class_means(figures: Iterable[tuple[str, float | None]]) -> Figures:
    """One figure a class. Pooling the boxes of two tasks that share it would make each hit a duplicate."""
    groups: dict[str, list[float | None]] = {}
    for name, figure in figures:
        groups.setdefault(name, []).append(figure)
    return {name: mean_of_known(group) for name, group in groups.items()}


def _per_task(curves: TaskCurves) -> Figures:
    return {task: mean_ap(of_task) for task, of_task in curves.items()}


def history(rows: Sequence[Figures]) -> dict[str, Any]:
    """The matrix, with each stage under the name of its newest task, and the forgetting that it shows."""
    if len(rows) < 2:
        return {"matrix": None, "forgetting": None}
    forgetting: Figures = {}
    for task, last in rows[-1].items():
        earlier = [figure for row in rows[:-1] if (figure := row.get(task)) is not None]
        forgetting[task] = max(earlier) - last if earlier and last is not None else None
    return {
        "matrix": {list(row)[-1]: row for row in rows},
        "forgetting": {"per_task": forgetting, "mean": mean_of_known(forgetting.values())},
    }
