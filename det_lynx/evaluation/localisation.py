"""LYNX's IoU, GIoU and class accuracy. False alarms cost nothing here, so read them beside mAP."""

from collections.abc import Mapping

import numpy as np
from scipy.optimize import linear_sum_assignment

from det_lynx.data.boxes import Doubles, giou, iou
from det_lynx.data.records import Objects
from det_lynx.evaluation.ap import mean_of_known

COLUMNS = ("iou", "giou", "class_accuracy")
UNMATCHED = (0.0, -1.0, 0.0)


def match_localisation(truth: Objects, raw: Objects) -> Doubles:
    """(n, 3): IoU, GIoU and 1 for the right class, for each true box of one image that is not ignored.

    `truth` holds one task's classes. `raw` holds that task's predictions before NMS, each with its best
    class and score. The class plays no part in the matching, or class accuracy would mark its own work.
    """
    truth = truth.take(~truth.ignored)
    generalised = giou(truth.boxes, raw.boxes)
    true, predicted = linear_sum_assignment(generalised + raw.scores, maximize=True)
    right_class = [truth.labels[i] == raw.labels[j] for i, j in zip(true, predicted, strict=True)]

    rows = np.tile(UNMATCHED, (len(truth), 1))
    rows[true] = np.column_stack(
        [iou(truth.boxes, raw.boxes)[true, predicted], generalised[true, predicted], right_class]
    )
    return rows


def localisation_figures(rows_by_task: Mapping[str, Doubles]) -> dict[str, float | None]:
    """The three figures in percent: the mean over each task's boxes, then over the tasks that have any."""
    means = [100 * rows.mean(axis=0) for rows in rows_by_task.values() if len(rows)]
    return {name: mean_of_known(mean[column] for mean in means) for column, name in enumerate(COLUMNS)}
