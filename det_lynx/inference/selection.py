"""From a tail's scores for every patch and class to a few boxes."""

import torch
from torch import Tensor
from torchvision.ops import box_iou, nms

from det_lynx.detectors.protocol import Prediction

NMS_OVERLAP = 0.5
TWIN_OVERLAP = 0.75  # boxes this close are the same answer from two patches
MOST_PAIRS = 1000  # of (patch, class), before NMS
MOST_BOXES = 100  # a view, not counting further ones that reach their class's threshold


def suppress(boxes: Tensor, scores: Tensor, classes: Tensor) -> Tensor:
    """Per-class NMS on boxes (n, 4) in fractions of an image: the rows that stay, best first."""
    # Laid out on a grid, classes cannot overlap, and float32 stays exact enough for thousands of them.
    place = torch.stack([classes % 64, classes // 64], dim=1).repeat(1, 2)
    return nms(boxes + 2 * place, scores, NMS_OVERLAP)


def merge(boxes: Tensor, scores: Tensor, classes: Tensor, contested: Tensor) -> Tensor:
    """The rows that stay, best first, when only the `contested` ones (n,) go through NMS."""
    rows = contested.nonzero()[:, 0]
    kept = torch.cat([(~contested).nonzero()[:, 0], rows[suppress(boxes[rows], scores[rows], classes[rows])]])
    return kept[scores[kept].argsort(descending=True)]


def select(prediction: Prediction, thresholds: Tensor, *, vote: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Boxes (n, 4) in fractions of the view, scores (n,) and classes (n,)."""
    pairs = prediction.scores.flatten()
    order = pairs.argsort(descending=True)[:MOST_PAIRS]
    order = order[pairs[order] > 0]  # a task that gave way has found nothing there
    scores, classes = pairs[order], order % len(thresholds)
    boxes = prediction.boxes[order // len(thresholds)].clamp(0, 1)

    kept = suppress(boxes, scores, classes)
    kept = kept[(torch.ones_like(kept).cumsum(0) <= MOST_BOXES) | (scores[kept] >= thresholds[classes[kept]])]
    found, scores = _voted(boxes, scores, classes, kept) if vote else (boxes[kept], scores[kept])
    has_area = (found[:, 2:] > found[:, :2]).all(dim=1)
    return found[has_area], scores[has_area], classes[kept][has_area]


def _voted(boxes: Tensor, scores: Tensor, classes: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    """The kept rows' boxes and scores, with what the rows that they suppressed have to add.

    Neighbouring patches see one object with different errors, so their weighted mean is a better box. And
    training gives each object to one patch, so patches that are as good as each other split its score.
    """
    overlaps = box_iou(boxes[kept], boxes) * (classes[kept, None] == classes)
    votes = (overlaps > NMS_OVERLAP) * (scores + 1e-12)
    mean = (votes @ boxes / votes.sum(dim=1, keepdim=True).clamp(min=1e-12)).clamp(0, 1)
    none_is_right = (1 - (overlaps > TWIN_OVERLAP) * scores).prod(dim=1)
    return mean, torch.maximum(1 - none_is_right, scores[kept])
