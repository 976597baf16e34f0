"""Naming an object among the classes of several tasks, as if they had been learned together.

Tasks that could take each other's objects for their own pool their statistics into one discriminant. Only
classes that exclude each other are compared: a "rider" is a "person" too.

Shapes: G objects, C the classes of all the tasks, T tasks, P parts of a description, D a part's width.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor

from det_lynx.verifier.scoring import FALLOFF, LEAST_SCORE, TaskVerifier
from det_lynx.verifier.statistics import Statistics

# docs/how-it-works.md says how each of these was chosen.
SHARPNESS = 40  # of the pooled logits
RELATED = -4 * FALLOFF  # a task that finds another's objects less familiar than this gives them 2% of a score
NESTING_SHRINKAGE = 0.2
LEAST_ACCEPTANCE = 0.5  # halfway from a tie with the task's other answers to the class's own mean
ACCEPTANCE_BY_SEPARATION = 0.15, 1 / 150  # means that lie far apart need more: an intercept and a slope


class Member(NamedTuple):
    """A task, as far as naming goes."""

    classes: Sequence[str | None]  # None for one that was dropped
    verifier: TaskVerifier


def related(verifiers: Sequence[TaskVerifier]) -> list[list[int]]:
    """The groups of two or more tasks whose objects and views are familiar to each other."""

    def knows(one: TaskVerifier, other: TaskVerifier) -> bool:
        return bool(
            one.familiarity(other.statistics.centres[:-1], other.scenes.means[None, :1]).max() > RELATED
        )

    known = torch.tensor([[knows(one, other) for other in verifiers] for one in verifiers])
    linked = ((known & known.T) | torch.eye(len(known), dtype=torch.bool)).float()
    for _ in range(len(known).bit_length()):  # the transitive closure: SciPy's takes a second to import
        linked = (linked @ linked).clamp(max=1)
    groups = dict.fromkeys(tuple(row.nonzero()[:, 0].tolist()) for row in linked)
    return [list(group) for group in groups if len(group) > 1]


class Naming:
    """Shares each object among the exclusive classes of one group of related tasks."""

    def __init__(self, members: Sequence[Member]) -> None:
        verifiers = [member.verifier for member in members]
        pooled = Statistics.side_by_side([one.statistics for one in verifiers])
        is_class = torch.cat([torch.arange(len(one.classes) + 1) < len(one.classes) for one in members])
        whole = pooled.discriminant(fmean(one.calibration.shrinkage for one in verifiers))
        self._discriminant = whole._replace(weights=whole.weights[is_class], biases=whole.biases[is_class])
        self._proposers = fmean(one.calibration.trust.proposer for one in verifiers)

        self._task_of = torch.cat([torch.full([len(one.classes)], at) for at, one in enumerate(members)])
        self._in_task = (self._task_of[:, None] == torch.arange(len(members))).float()  # (C, T)
        numbers: dict[str | None, int] = {}
        names = torch.tensor(
            [numbers.setdefault(name, len(numbers)) for one in members for name in one.classes]
        )
        acceptance = torch.cat([_acceptance(one.statistics, pooled.centres[is_class]) for one in verifiers])
        separations = pooled.separations(NESTING_SHRINKAGE)[is_class][:, is_class]
        intercept, slope = ACCEPTANCE_BY_SEPARATION
        needed = (intercept + slope * separations).clamp(min=LEAST_ACCEPTANCE)
        nested = acceptance.maximum(acceptance.T) > needed
        apart = (self._task_of[:, None] != self._task_of) & (names[:, None] != names)
        is_kept = names != numbers.get(None, -1)
        self.exclusive = (apart & ~nested & is_kept & is_kept[:, None]).float()  # (C, C)

    def __call__(self, proposed: Tensor, verified: Tensor, descriptions: Tensor) -> Tensor:
        """From each class's score (G, C) before and after its own task's verifier, to a factor (G, C) on it.

        The chance of an object is that of the surest task. The tasks share it by their odds.
        """
        logits = (
            SHARPNESS * self._discriminant(descriptions) + self._proposers * (proposed + LEAST_SCORE).log()
        )
        odds = (logits - logits.amax(dim=1, keepdim=True)).clamp(min=-60).exp()
        own_odds, own_chance = ((part @ self._in_task)[:, self._task_of] for part in (odds, verified))
        others = ((verified[:, None] * self._in_task.T) @ self.exclusive).amax(dim=1)
        chance = own_chance.maximum(others).clamp(max=1)
        return chance / own_chance.clamp(min=1e-12) * own_odds / (own_odds + odds @ self.exclusive)


def _acceptance(task: Statistics, means: Tensor) -> Tensor:
    """(c, C): how firmly a task takes each of the means (C, P, D) for each of its c classes.

    It is that class's lead over the task's other answers: 1 for its own mean, and below 0 if it trails.
    """
    classes = task.counts.shape[1] - 1
    logits = task.discriminant(NESTING_SHRINKAGE)(torch.cat([task.centres[:-1], means]))
    best, second = logits.topk(2, dim=1).values.chunk(2, dim=1)
    leads = (logits - second.where(logits == best, best))[:, :-1]
    return leads[classes:].T / leads[:classes].diagonal()[:, None].clamp(min=1e-6)
