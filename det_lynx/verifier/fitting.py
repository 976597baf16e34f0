"""From a task's held-out candidates to its verifier. Every choice is made by cross-validation.

Shapes: n crops, C classes, P parts of a description, D a part's width.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from det_lynx.backbones.identity import BaseIdentity
from det_lynx.progress import track
from det_lynx.verifier.calibration import Budget, Calibration, Familiarity, Trust
from det_lynx.verifier.scenes import Scenes
from det_lynx.verifier.scoring import WEIGHTS, Evidence, TaskVerifier, cosines, familiarity
from det_lynx.verifier.statistics import NEVER, Statistics

FOLDS = 5
SHRINKAGES = (0.03, 0.15, 0.6)
MARGIN_QUANTILE = 0.75
# The task's own stay above their mean less 2.5 deviations, as 99% of a normal spread does. Unrelated views
# score 0.5 at most, so a narrow domain is given the room down to 0.6 for a new camera.
DEVIATIONS, STRICTEST_LIMIT = 2.5, 0.6
FEWEST_FOLDS = 3  # to tell a spread from


class Crops(NamedTuple):
    """Described boxes of training images."""

    descriptions: Tensor  # (n, P, D)
    groups: Tensor  # (n,): the true class, or C for none
    images: Tensor  # (n,): numbered so that neighbours are alike
    views: Tensor  # (n,): a row of the views' descriptions


class Fitted(NamedTuple):
    """A verifier, and what it made of the candidates that each fold held out."""

    verifier: TaskVerifier
    evidence: Evidence


def fit(
    candidates: Crops, scores: Tensor, true: Crops, views: Crops, *, base: BaseIdentity, budget: Budget
) -> Fitted:
    """`candidates` have the `scores` (n, C) of a tail that never saw them. `true` are the labelled boxes.

    `views` describes each whole view. A candidate in the group -1 is neither right nor wrong.
    """
    classes = scores.shape[1]
    crops = Crops(*map(torch.cat, zip(candidates, true, strict=True)))
    folds = [
        _statistics(crops, (crops.images % FOLDS == fold) & (crops.groups >= 0), classes)
        for fold in range(FOLDS)
    ]
    others = [reduce(add, folds[:fold] + folds[fold + 1 :]) for fold in range(FOLDS)]
    tried = []
    for shrinkage in track(SHRINKAGES, "Calibrating the verifier"):
        logits = torch.empty(len(scores), classes + 1)
        for fold, rest in enumerate(others):
            own = candidates.images % FOLDS == fold
            logits[own] = rest.discriminant(shrinkage)(candidates.descriptions[own])
        # A class that only one fold shows cannot be named there, which says nothing of the verifier.
        fair = (candidates.groups >= 0) & (
            logits.gather(1, candidates.groups.clamp(min=0)[:, None])[:, 0] > NEVER / 2
        )
        fair &= logits[:, :-1].amax(dim=1) > NEVER / 2
        evidence = Evidence.of(scores, logits)
        loss, trust = _regression(Evidence(*(part[fair] for part in evidence)), candidates.groups[fair])
        tried.append((loss, -shrinkage, trust, evidence))
    _, shrinkage, trust, evidence = min(tried, key=lambda one: one[:2])
    usual = _usual(crops, views, others)
    calibration = Calibration(base=base, budget=budget, shrinkage=-shrinkage, trust=trust, familiarity=usual)
    scenes = Scenes.of(views.descriptions[:, 0])
    return Fitted(TaskVerifier(calibration, folds[0] + others[0], scenes), evidence)


def continued(
    verifier: TaskVerifier, classes: int, candidates: Crops, true: Crops, views: Crops
) -> TaskVerifier:
    """With the sums of further crops, as `fit` takes them.

    What was chosen by cross-validation stays. The shrinkage is a prior, so the further crops dilute it.
    """
    crops = Crops(*map(torch.cat, zip(candidates, true, strict=True)))
    statistics = verifier.statistics.with_classes(classes) + _statistics(crops, crops.groups >= 0, classes)
    # A view with no object is what the task should keep quiet on, so it does not become familiar.
    shown = crops.views[(crops.groups >= 0) & (crops.groups < classes)].unique()
    old_share = float(verifier.statistics.counts.sum() / statistics.counts.sum())
    shrinkage = max(verifier.calibration.shrinkage * old_share, min(SHRINKAGES))
    return TaskVerifier(
        verifier.calibration.model_copy(update={"shrinkage": shrinkage}),
        statistics,
        verifier.scenes.with_more(views.descriptions[shown, 0]),
    )


def _statistics(crops: Crops, rows: Tensor, classes: int) -> Statistics:
    return Statistics.of(crops.descriptions[rows], crops.groups[rows], crops.images[rows] % 2, classes + 1)


def _regression(evidence: Evidence, groups: Tensor) -> tuple[float, Trust]:
    """The most likely weights, and their loss. A unit normal prior holds them near the proposer's alone."""
    from scipy.optimize import minimize

    is_true = groups < evidence.scores.shape[1]
    known = evidence.margins < -NEVER / 2  # with no false box to learn "none" from, there is no margin
    if not is_true.any():
        return 0, Trust()
    margins = evidence.margins.where(known, 0)
    evidence = Evidence(evidence.scores, evidence.leads.clamp(min=NEVER), margins)
    leads = evidence.leads[evidence.leads > NEVER / 2]
    true_margin = float(margins[is_true].quantile(MARGIN_QUANTILE))
    spread = float(margins.std(correction=0)) or float(leads.std(correction=0)) or 1
    units = torch.tensor([1, 1, 1 / spread, 1, 1 / spread], dtype=torch.float64)
    prior = np.array([getattr(Trust(), name) for name in WEIGHTS], float)

    def loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        with torch.enable_grad():
            weights = torch.tensor(values, requires_grad=True)
            is_object, names = Evidence(*(part.double() for part in evidence)).weighed(
                weights * units, true_margin
            )
            loss = F.binary_cross_entropy_with_logits(is_object, is_true.double(), reduction="sum")
            loss = loss + F.nll_loss(names[is_true], groups[is_true], reduction="sum")
            loss = loss + (weights - torch.from_numpy(prior)).square().sum()
            return loss.item(), torch.autograd.grad(loss, weights)[0].numpy()

    best = minimize(loss_and_gradient, prior, jac=True, bounds=[(None, None)] + [(0, None)] * 4)
    false_margin = float(margins[~is_true].median()) if (~is_true).any() else true_margin
    weights = dict(zip(WEIGHTS, (best.x * units.numpy()).tolist(), strict=True))
    return best.fun, Trust(**weights, false_margin=min(false_margin, true_margin), true_margin=true_margin)


def _usual(crops: Crops, views: Crops, others: Sequence[Statistics]) -> Familiarity:
    """How like the other folds' means the task's own objects and views are."""
    if len((views.images % FOLDS).unique()) < FEWEST_FOLDS:
        return Familiarity()
    of_objects, of_views = torch.empty(len(crops.groups)), torch.empty(len(views.groups))
    for fold, rest in enumerate(others):
        own, own_views = crops.images % FOLDS == fold, views.images % FOLDS == fold
        of_objects[own] = cosines(crops.descriptions[own], rest.centres[:-1, 0])
        mean_view = views.descriptions[~own_views, 0].mean(dim=0, keepdim=True)
        of_views[own_views] = cosines(views.descriptions[own_views], mean_view)
    is_true = (crops.groups >= 0) & (crops.groups < others[0].counts.shape[1] - 1)
    usual_object, usual_view = (max(float(one.median()), 1e-3) for one in (of_objects[is_true], of_views))
    usual = Familiarity(usual_object=usual_object, usual_view=usual_view)
    own = familiarity(of_objects[is_true], of_views[crops.views[is_true]], usual)
    limit = min(float(own.mean() - DEVIATIONS * own.std(correction=0)), STRICTEST_LIMIT)
    return usual.model_copy(update={"limit": limit})
