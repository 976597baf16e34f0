"""What a task's tails proposed on images that they had not seen, and how good that is."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from det_lynx.data.augment import View
from det_lynx.data.boxes import share_inside
from det_lynx.data.records import Objects
from det_lynx.data.tiles import answers_for
from det_lynx.evaluation.ap import MIN_OVERLAP, Curve, class_curves, mean_ap
from det_lynx.inference.merge import blended
from det_lynx.inference.suppression import detections_of
from det_lynx.overlaps import box_iou
from det_lynx.proposers.protocol import Proposals


class HeldOut(NamedTuple):
    """A view's candidates from a tail that did not train on it, and its true objects, in fractions."""

    view: View
    candidates: Proposals
    truth: Objects
    groups: Tensor  # (K,): each candidate's true class, C for none, or -1 if that is not known

    @classmethod
    def of(cls, view: View, candidates: Proposals, truth: Objects, classes: Sequence[str]) -> "HeldOut":
        in_pixels = candidates.boxes.numpy() * view.window.extent + view.window.origin
        own = torch.from_numpy(answers_for(in_pixels, view.window, *view.sample.size, view.tiling))
        candidates, truth = Proposals(*(part[own] for part in candidates)), truth.only(classes)
        if_unmatched = torch.tensor(
            [-1 if name in view.sample.unlabelled else len(classes) for name in classes]
        )
        groups = if_unmatched[candidates.scores.argmax(dim=1)]
        if len(truth):
            in_crowd = share_inside(candidates.boxes.numpy(), truth.boxes[truth.crowd]) >= MIN_OVERLAP
            groups[torch.from_numpy(in_crowd.any(axis=1))] = -1
            overlaps, nearest = box_iou(candidates.boxes, torch.from_numpy(truth.boxes)).max(dim=1)
            groups = numbers(truth, classes)[nearest].where(overlaps >= MIN_OVERLAP, groups)
        return cls(view, candidates, truth, groups)


def numbers(truth: Objects, classes: Sequence[str]) -> Tensor:
    """(n,): each object's class, or -1 if it is ignored."""
    own = torch.tensor([classes.index(label) for label in truth.labels], dtype=torch.long)
    return own.where(torch.from_numpy(~truth.ignored), -1)


def blend(
    of_base: Sequence[HeldOut], of_dense: Sequence[HeldOut], share: float, classes: Sequence[str]
) -> list[HeldOut]:
    """The same views' candidates when the dense head has this `share`."""
    if share in (0, 1):
        return list(of_dense if share else of_base)
    found = []
    for first, second in zip(of_base, of_dense, strict=True):
        parts = [(first.candidates, 1 - share), (second.candidates, share)]
        is_empty = not any(len(one.boxes) for one, _ in parts)
        found.append(first if is_empty else HeldOut.of(first.view, blended(parts), first.truth, classes))
    return found


def curves(
    held_out: Sequence[HeldOut], classes: Sequence[str], scores: Sequence[Tensor] | None = None
) -> dict[str, Curve]:
    """With each view's candidates scored as they were proposed, or as in `scores`."""
    found, zeros = [], torch.zeros(len(classes))
    for one, own in zip(held_out, scores or [one.candidates.scores for one in held_out], strict=True):
        boxes, best, named = detections_of(Proposals(one.candidates.boxes, own), zeros, zeros + 0.5)
        found.append(Objects.of(boxes.numpy(), [classes[at] for at in named.tolist()], scores=best.numpy()))
    unlabelled = [one.view.sample.unlabelled for one in held_out]
    return class_curves([one.truth for one in held_out], found, classes, unlabelled)


def map50(
    held_out: Sequence[HeldOut], classes: Sequence[str], scores: Sequence[Tensor] | None = None
) -> float:
    return mean_ap(curves(held_out, classes, scores)) or 0
