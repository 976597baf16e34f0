"""One candidate for each object, however many patches, regions or tasks proposed it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from det_lynx.overlaps import box_iou, nms, promise
from det_lynx.proposers.protocol import Proposals

SAME_OBJECT = 0.7  # the overlap at which Faster R-CNN takes two proposals for one
ACROSS_PROPOSERS = 0.55  # that of weighted boxes fusion (Solovyev et al., 2021)
LEAST_SIDE = 1e-4  # of the view: a box with no area would not even overlap itself


def objectness(scores: Tensor) -> Tensor:
    """(K, C) to (K,): the chance that a box is one of the classes."""
    return scores.sum(dim=1)


def clusters(boxes: Tensor, strengths: Tensor, overlap: float = SAME_OBJECT) -> tuple[Tensor, Tensor]:
    """The rows (G,) of the strongest box on each object, and which of those each box goes with (K,)."""
    leaders = nms(boxes, strengths, overlap)
    promise(leaders.shape[0] > 0)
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


def blended(parts: Sequence[tuple[Proposals, float]]) -> Proposals:
    """Weighted boxes fusion of several proposers' candidates, each with its share. Strongest first."""
    if len(parts) == 1:
        return parts[0][0]
    boxes = torch.cat([one.boxes for one, _ in parts])
    strengths = torch.cat([share * objectness(one.scores) for one, share in parts]) + 1e-12
    leaders, owners = clusters(boxes, strengths, ACROSS_PROPOSERS)
    weighted = torch.cat([boxes * strengths[:, None], strengths[:, None]], dim=1)
    sums = torch.zeros_like(weighted[leaders]).scatter_add(0, owners[:, None].expand_as(weighted), weighted)
    scores = torch.zeros(leaders.shape[0], parts[0][0].scores.shape[1])
    for (one, share), own in zip(parts, owners.split([one.boxes.shape[0] for one, _ in parts]), strict=True):
        best = torch.zeros_like(scores).scatter_reduce(
            0, own[:, None].expand_as(one.scores), one.scores, "amax"
        )
        scores = scores + share * best
    order = objectness(scores).argsort(descending=True)
    return Proposals((sums[:, :4] / sums[:, 4:])[order], scores[order])
