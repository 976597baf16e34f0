"""A task's verifier and thresholds, from what its tails proposed on images that they had not seen."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from det_lynx.evaluation.ap import MIN_OVERLAP
from det_lynx.inference.merge import objectness
from det_lynx.inference.verification import worth_a_crop
from det_lynx.overlaps import box_iou
from det_lynx.training.crops import Cropper
from det_lynx.training.held_out import HeldOut, curves, map50
from det_lynx.training.thresholds import choose_threshold
from det_lynx.verifier.calibration import Budget, Trust
from det_lynx.verifier.fitting import fit
from det_lynx.verifier.scoring import TaskVerifier, unverified

MISSED_SHARE, FLOORS = 0.02, (0.01, 0.05)  # the floor passes over this share of the objects that were found
CROPS_AN_OBJECT = 2  # in a usual view. More gained half a point at most.


class Calibrated(NamedTuple):
    """What follows a task's proposers."""

    verifier: TaskVerifier | None
    thresholds: tuple[float, ...]


def calibrated(held_out: Sequence[HeldOut], classes: Sequence[str], cropper: Cropper | None) -> Calibrated:
    """With no `cropper`, there is no verifier."""
    verifier, scores = _verified(held_out, classes, cropper) if cropper else (None, None)
    return Calibrated(verifier, tuple(map(choose_threshold, curves(held_out, classes, scores).values())))


def _verified(
    held_out: Sequence[HeldOut], classes: Sequence[str], cropper: Cropper
) -> tuple[TaskVerifier, list[Tensor]]:
    """The verifier, and the scores that it gives each view's candidates when it has not seen them."""
    budget = _budget(held_out)
    looked = [worth_a_crop(one.candidates, budget) for one in held_out]
    candidates, true, views = cropper.described(held_out, looked)
    proposed, seen = [one.candidates.scores for one in held_out], torch.cat(looked)
    verifier, evidence = fit(
        candidates, torch.cat(proposed)[seen], true, views, base=cropper.describer.identity, budget=budget
    )
    trust = verifier.calibration.trust
    every = unverified(torch.cat(proposed), trust).index_put((seen,), evidence.trusted(trust))
    scores = list(every.split([len(one) for one in proposed]))
    if map50(held_out, classes, scores) > map50(held_out, classes):
        return verifier, scores
    # It still tells what is foreign, and names objects among other tasks' classes.
    calibration = verifier.calibration.model_copy(update={"trust": Trust()})
    return TaskVerifier(calibration, verifier.statistics, verifier.scenes), proposed


def _budget(held_out: Sequence[HeldOut]) -> Budget:
    """A crop costs far more than a candidate, and few objects have only very faint ones."""
    best = [torch.zeros(0)]
    for one in held_out:
        if len(one.candidates.boxes):
            hits = (
                box_iou(torch.from_numpy(one.truth.boxes[~one.truth.ignored]), one.candidates.boxes)
                >= MIN_OVERLAP
            )
            best.append((hits * objectness(one.candidates.scores)).amax(dim=1))
    found = torch.cat(best)
    floor = float(found[found > 0].quantile(MISSED_SHARE).clamp(*FLOORS)) if found.any() else FLOORS[0]
    objects = fmean([len(one.truth) for one in held_out if len(one.truth)] or [0])
    return Budget(floor=floor, crops=round(CROPS_AN_OBJECT * (objects + 1)))
