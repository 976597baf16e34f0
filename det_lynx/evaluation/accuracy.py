"""Class-incremental accuracy, in percent. docs/classification.md defines each figure."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from det_lynx.evaluation.ap import mean_of_known
from det_lynx.evaluation.results import history


class Marks(NamedTuple):
    """Whether each test image of each task so far was labelled rightly."""

    task_free: dict[str, NDArray[np.bool_]]
    task_aware: dict[str, NDArray[np.bool_]]


def mark(scores: np.ndarray, labels: Sequence[str], tasks: Mapping[str, Sequence[str]]) -> Marks:
    """`scores` (n, C) are for the tasks' classes in order, and `labels` are among those."""
    columns = {name: at for at, name in enumerate(name for own in tasks.values() for name in own)}
    true, marks = np.array([columns[label] for label in labels], int), Marks({}, {})
    for task, classes in tasks.items():
        own = np.array([columns[name] for name in classes])
        rows = np.isin(true, own)
        marks.task_free[task] = scores[rows].argmax(axis=1) == true[rows]
        marks.task_aware[task] = own[scores[rows][:, own].argmax(axis=1)] == true[rows]
    return marks


def accuracy_figures(stages: Sequence[Mapping[str, NDArray[np.bool_]]]) -> dict[str, Any]:
    """Of one way of running, from its marks after each task."""
    overall = [_percent(np.concatenate(list(stage.values()))) for stage in stages]
    rows = [{task: _percent(right) for task, right in stage.items()} for stage in stages]
    return {"accuracy": overall[-1], "aaa": mean_of_known(overall), "per_task": rows[-1]} | history(rows)


def _percent(right: NDArray[np.bool_]) -> float | None:
    return 100 * float(right.mean()) if len(right) else None
