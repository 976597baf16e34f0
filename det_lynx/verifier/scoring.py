"""One task's scores once the verifier has seen its candidates.

Shapes: n candidates, C classes, P parts of a description, D a part's width.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from det_lynx.tensors import Values, refuse_unused
from det_lynx.verifier.calibration import Calibration, Familiarity, Trust
from det_lynx.verifier.scenes import Scenes
from det_lynx.verifier.statistics import Statistics

WEIGHTS = ("bias", "proposer", "verifier", "naming_proposer", "naming_verifier")
LEAST_SCORE = 1e-3  # a proposer cannot rule a class out, or a candidate in, more firmly than this
FALLOFF = 0.05  # below a task's limit of familiarity, each step of this size divides a score by e


class Evidence(NamedTuple):
    """What the proposer and the verifier say of some candidates."""

    scores: Tensor  # (n, C), the proposer's
    leads: Tensor  # (n, C): each class's logit less the best class's
    margins: Tensor  # (n,): the best class's logit less that of "none"

    @classmethod
    def of(cls, scores: Tensor, logits: Tensor) -> Self:
        """From the discriminant's logits (n, C + 1)."""
        best = logits[:, :-1].amax(dim=1)
        return cls(scores, logits[:, :-1] - best[:, None], best - logits[:, -1])

    def weighed(self, weights: Sequence[float] | Tensor, true_margin: float) -> tuple[Tensor, Tensor]:
        """The logit (n,) of being an object, and the log of each class's chance (n, C) if it is one."""
        bias, proposer, verifier, naming_proposer, naming_verifier = weights
        total = self.scores.sum(dim=1)
        proposed = total.clamp(LEAST_SCORE**2, 1 - LEAST_SCORE).logit()
        shares = self.scores / total[:, None].clamp(min=1e-12) + LEAST_SCORE
        return (
            bias + proposer * proposed + verifier * self.margins.clamp(max=true_margin),
            (naming_proposer * shares.log() + naming_verifier * self.leads).log_softmax(dim=1),
        )

    def trusted(self, trust: Trust) -> Tensor:
        """Scores (n, C)."""
        is_object, names = self.weighed([getattr(trust, name) for name in WEIGHTS], trust.true_margin)
        return is_object.sigmoid()[:, None] * names.exp()


def assumed(scores: Tensor, margin: float, trust: Trust) -> Tensor:
    """The scores (n, C) of candidates if the verifier gave them `margin`, and no class a lead."""
    return Evidence(scores, torch.zeros_like(scores), torch.full_like(scores[:, 0], margin)).trusted(trust)


def unverified(scores: Tensor, trust: Trust) -> Tensor:
    """A candidate that is too faint to look at counts as a usual false box, and never gains by it."""
    return assumed(scores, trust.false_margin, trust).minimum(scores)


def cosines(descriptions: Tensor, means: Tensor) -> Tensor:
    """(n, P, D) and class tokens (m, D) to the cosine (n,) to the nearest. For a mean, its boxes' mean."""
    return (descriptions[:, 0] @ F.normalize(means).T).amax(dim=1) / means.shape[1] ** 0.5


def familiarity(of_objects: Tensor, of_views: Tensor, usual: Familiarity) -> Tensor:
    """From cosines, to about 1 for the task's own and 0 for what is unrelated.

    A blood cell alone could be a jellyfish, so its view counts as much as it does.
    """
    return (of_objects / usual.usual_object + of_views / usual.usual_view) / 2


class TaskVerifier:
    """A task's statistics, and how far it trusts them."""

    def __init__(self, calibration: Calibration, statistics: Statistics, scenes: Scenes) -> None:
        self.calibration, self.statistics, self.scenes = calibration, statistics, scenes
        self._discriminant = statistics.discriminant(calibration.shrinkage)
        self._class_tokens = statistics.centres[:-1, 0]

    @classmethod
    def stored(cls, calibration: Calibration, classes: int, shape: tuple[int, int], values: Values) -> Self:
        """`shape` is a description's. Raises ValueError if the values are not those of such a verifier."""
        statistics = Statistics.stored(values, classes + 1, *shape)
        refuse_unused(values, ("counts", "means", "covariance", "scenes", "scene_counts"))
        try:
            return cls(calibration, statistics, Scenes.stored(values, shape[1]))
        except torch.linalg.LinAlgError:
            raise ValueError("its verifier's covariance is not one.") from None

    def values(self) -> dict[str, np.ndarray]:
        return self.statistics.values() | self.scenes.values()

    def best_case(self, scores: Tensor) -> Tensor:
        """(n, C) to (n,): the highest score that any crop could give each candidate."""
        return assumed(scores, self.calibration.trust.true_margin, self.calibration.trust).sum(dim=1)

    def familiarity(self, descriptions: Tensor, view: Tensor) -> Tensor:
        """(n, P, D) and their view's (1, P, D), to (n,): how far each is above the task's limit."""
        usual = self.calibration.familiarity
        found = cosines(descriptions, self._class_tokens), cosines(view, self.scenes.means)
        return familiarity(*found, usual) - usual.limit

    def __call__(self, scores: Tensor, descriptions: Tensor, view: Tensor) -> Tensor:
        """The proposer's scores (n, C), after a look at the candidates and at their view."""
        verified = Evidence.of(scores, self._discriminant(descriptions)).trusted(self.calibration.trust)
        return verified * (self.familiarity(descriptions, view).clamp(max=0) / FALLOFF).exp()[:, None]
