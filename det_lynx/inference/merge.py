"""One candidate for each object, however many patches, regions or tasks proposed it."""

import torch
from torch import Tensor
from torchvision.ops import box_iou, nms

from det_lynx.proposers.protocol import Proposals

SAME_OBJECT = 0.7  # the overlap at which Faster R-CNN takes two proposals for one
LEAST_SIDE = 1e-4  # of the view: a box with no area would not even overlap itself


def objectness(scores: Tensor) -> Tensor:
    """(K, C) to (K,): the chance that a box is one of the classes."""
    return scores.sum(dim=1)


def clusters(boxes: Tensor, strengths: Tensor) -> tuple[Tensor, Tensor]:
    """The rows (G,) of the strongest box on each object, and which of those each box goes with (K,)."""
    leaders = nms(boxes, strengths, SAME_OBJECT)
    torch._check(leaders.shape[0] > 0)  # which an export cannot know by itself
    return leaders, box_iou(boxes, boxes[leaders]).argmax(dim=1)


def merged(proposals: Proposals) -> Proposals:
    """One task's candidates: the strongest box on each object, with the chance that any box there is right.

    Training gives each object to one patch, so patches that are as good as each other split its score.
    """
    boxes = proposals.boxes.clamp(0.0, 1 - LEAST_SIDE)
    boxes = torch.cat(
        [boxes[:, :2], proposals.boxes[:, 2:].clamp(max=1).maximum(boxes[:, :2] + LEAST_SIDE)], dim=1
    )
    leaders, owners = clusters(boxes, objectness(proposals.scores))
    wrong = (1 - proposals.scores).clamp(min=1e-6).log()
    all_wrong = torch.zeros_like(wrong[leaders]).scatter_add(0, owners[:, None].expand_as(wrong), wrong)
    return Proposals(boxes[leaders], 1 - all_wrong.exp())
