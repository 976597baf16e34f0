"""NMS: from scores for every candidate and class, to one box for each object and class."""

from typing import NamedTuple

import torch
from torch import Tensor

from det_lynx.overlaps import nms, promise
from det_lynx.proposers.protocol import Proposals

NMS_OVERLAP = 0.5  # Detectron2's, and the overlap at which AP50 counts a second box as a false one
MOST_BOXES = 100  # COCO's. For each task and view, not counting further ones that reach their threshold.
MOST_PAIRS = 1000  # of (candidate, class) for each task, before NMS, as in RetinaNet


class Detections(NamedTuple):
    """Boxes that each have one class."""

    boxes: Tensor  # (n, 4) in fractions of a view or an image
    scores: Tensor  # (n,)
    classes: Tensor  # (n,)

    def take(self, rows: Tensor) -> "Detections":
        return Detections(*(part[rows] for part in self))


def unsuppressed(boxes: Tensor, scores: Tensor, classes: Tensor) -> Tensor:
    """The rows that NMS within each class keeps, best first."""
    # Laid out on a grid, classes cannot overlap, and float32 stays exact enough for thousands of them.
    place = torch.stack([classes % 64, classes // 64], dim=1).repeat(1, 2)
    return nms(boxes + 2 * place, scores, NMS_OVERLAP)


def detections_of(candidates: Proposals, floors: Tensor, thresholds: Tensor) -> Detections:
    """One task's best boxes that reach their class's floor (C,). `thresholds` (C,) are the task's own."""
    boxes, scores = candidates
    has_area = (boxes[:, 2:] > boxes[:, :2]).all(dim=1, keepdim=True)
    rows, classes = ((scores >= floors) & (scores > 0) & has_area).nonzero().unbind(1)
    pairs = Detections(boxes[rows], scores[rows, classes], classes)
    order = pairs.scores.argsort(descending=True)
    pairs = pairs.take(order[_ranks(order) <= MOST_PAIRS])
    pairs = pairs.take(unsuppressed(*pairs))
    kept = ((_ranks(pairs.classes) <= MOST_BOXES) | (pairs.scores >= thresholds[pairs.classes])).nonzero()[
        :, 0
    ]
    promise(kept.shape[0] <= MOST_PAIRS)  # in an export, unbounded counts overflow when they are added
    return pairs.take(kept)


def _ranks(rows: Tensor) -> Tensor:
    return torch.ones_like(rows).cumsum(0)  # an export cannot slice a length that it does not know
