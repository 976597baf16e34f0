"""Training one proposer's tail for a task, and trying it on images that it has not seen."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch

from det_lynx.config import LearnConfig, TailSettings
from det_lynx.data.augment import View
from det_lynx.data.records import Sample
from det_lynx.errors import LynxError
from det_lynx.inference.merge import merged
from det_lynx.progress import track
from det_lynx.proposers.dense.detector import Dense
from det_lynx.proposers.protocol import OpenVocabulary, Proposals, Proposer, Trainer
from det_lynx.randomness import Seeded, seed_of
from det_lynx.tensors import Values, as_stored
from det_lynx.training import folds, loop
from det_lynx.training.curvature import Curvature
from det_lynx.training.examples import Examples
from det_lynx.training.feature_cache import Caches, FeatureCache
from det_lynx.training.held_out import HeldOut, map50
from det_lynx.training.interpolation import SHARES, Interpolation
from det_lynx.training.processes import Processes

VIEWS_AT_ONCE = 4  # with every block adapted, a view holds 0.7 GB until its backward pass
STATISTICS_VIEWS = 500  # more would not change a mean or a covariance
INTERPOLATION_VIEWS = 120  # for time: each share is tried on them
CURVATURE_VIEWS = 120  # likewise: each is a pass there and back
# OWL-ViT's tail refines few patches, so its curvature shows little of what a change does to the others.
SPARSE_HOLD = 50
DENSE_HOLD = 4  # a head is surer of the images that it fitted than of others, so they understate it too
WEIGHT_DECAY = 1.5  # new layers must forget their random start. An update has no decay.
GOLDEN = (5**0.5 - 1) / 2

type OnStep = Callable[[Mapping[str, float]], None]


@dataclass(frozen=True)
class Plan:
    """How a task's tails on one proposer are trained."""

    name: str  # for progress
    proposer: Proposer
    settings: TailSettings
    classes: Sequence[str]
    prompts: Sequence[str]
    variants: int
    steps: int
    mirror: bool
    pace: float = 1  # a factor on every rate
    start: Values | None = None  # tensors to begin from
    curvature: Values | None = None  # of the loss that gave those, if they are to be held
    firmness: float = 1  # a factor on that hold

    def augmented(self, plain: Sequence[View]) -> list[View]:
        wide = isinstance(self.proposer, Dense)
        return [
            replace(view, variant=variant, mirror=self.mirror, wide=wide) if variant else view
            for view in plain
            for variant in range(self.variants)
        ]


class Trained(NamedTuple):
    """A tail, and its way back to where it began."""

    trainer: Trainer
    interpolation: Interpolation


@dataclass(frozen=True)
class Tails:
    """Trains and cross-validates tails on cached features."""

    config: LearnConfig
    caches: Caches
    processes: Processes

    def fill(
        self, proposer: Proposer, settings: TailSettings, views: Sequence[View], description: str
    ) -> None:
        self.caches.of(proposer, proposer.needs(settings)).fill(self.processes.share(views), description)
        self.processes.gather([])  # on one machine, the others' features are now in the cache too

    def train(
        self,
        plan: Plan,
        plain: Sequence[View],
        stage: str = "training",
        checkpoint: Path | None = None,
        on_step: OnStep | None = None,
    ) -> Trained:
        settings, views = self.config.train, plan.augmented(plain)
        self.fill(plan.proposer, plan.settings, views, f"{plan.name}: trunk")
        examples, trainer = Examples(plan.classes, self._cache(plan)), self.started(plan)
        anchors = {name: one.detach().clone() for name, one in trainer.tensors().items()}
        curvature = self._curvature(plan, trainer)
        loose = [one for name, one in trainer.tensors().items() if curvature and not curvature.holds(name)]
        sampled = _spread(views if isinstance(plan.proposer, Dense) else plain, STATISTICS_VIEWS)
        with Seeded(seed := self._seed(plan)):
            trainer.prepare(examples.each(sampled), len(sampled))
        # A constant divisor: one that followed each batch would weigh the objects of sparse images most.
        objects = max(1, fmean(float(folds.objects_of(view, plan.classes).scores.sum()) for view in plain))
        groups = [
            (members, rate * plan.pace)
            for members, rate in trainer.parameter_groups(settings)
            if not any(members[0] is one for one in loose)
        ]

        hold = settings.hold * plan.firmness * _hold_factor(plan.proposer)

        def loss_of(batch: Sequence[int], step: int) -> torch.Tensor:
            loss = trainer.loss(examples.drawn(views, batch, seed, step), settings)
            if curvature:
                changes = {name: one - anchors[name] for name, one in trainer.tensors().items()}
                loss = loss + hold * len(batch) / len(plain) * curvature.penalty(changes)
            return loss / (settings.batch_size * objects)

        interpolation = Interpolation([parameter for members, _ in groups for parameter in members])
        loop.train(
            groups=groups,
            loss_of=loss_of,
            batch_order=loop.shuffled_batches(len(views), settings.batch_size, seed),
            steps=plan.steps,
            processes=self.processes,
            description=f"{plan.name}: {stage}",
            at_once=max(VIEWS_AT_ONCE, plan.proposer.runtime.batch_size),
            matrices=trainer.matrices(),
            weight_decay=0 if plan.start else WEIGHT_DECAY,
            checkpoint=checkpoint,
            on_step=on_step,
        )
        refuse_infinities(as_stored(trainer.tensors()), plan.name)
        return Trained(trainer, interpolation)

    def started(self, plan: Plan) -> Trainer:
        """A tail as it is before training."""
        with Seeded(self._seed(plan)):
            trainer = plan.proposer.trainer(plan.prompts, plan.settings)
        if plan.start:
            trainer.load(as_stored(trainer.tensors()) | dict(plan.start))
        return trainer

    def curvature(self, plan: Plan, values: Values, plain: Sequence[View]) -> dict[str, np.ndarray]:
        """Of the finished tail `values` on these views, and of all that the plan started from."""
        if not self.config.train.hold:
            return {}
        trainer, views = (
            self.started(replace(plan, start=values)),
            _spread(plan.augmented(plain), CURVATURE_VIEWS),
        )
        features = (self._cache(plan)[view][0] for view in track(views, f"{plan.name}: curvature"))
        return Curvature.measured(
            trainer, features, len(plain) / len(views), self._curvature(plan, trainer)
        ).values()

    def cross_validate(
        self,
        plan: Plan,
        plain: Sequence[View],
        chosen: Sequence[View],
        places: Mapping[Sample, int],
        whole: Trained,
    ) -> list[HeldOut]:
        """Choose how far all the tails go back to the base, and give their candidates in the `chosen` views.

        With one fold nothing is chosen, and the candidates are those of the tail that saw the views.
        An image that has no place is in no fold.
        """
        count, trained = min(self.config.train.folds, len(places)), []
        for fold in range(count):
            rest = [
                view for view in plain if view.sample not in places or places[view.sample] % count != fold
            ]
            shorter = replace(plan, steps=round(plan.steps * (1 - 1 / count)))
            trained.append(
                self.train(shorter, rest, f"fold {fold + 1} of {count}") if rest and count > 1 else whole
            )

        def held_out(views: Sequence[View], share: float) -> list[HeldOut]:
            for one in (whole, *trained):
                one.interpolation.go_back(share)
            return self.proposed(plan, views, lambda view: trained[places[view.sample] % count].trainer)

        def score(share: float) -> float:
            return map50(held_out(chosen[:INTERPOLATION_VIEWS], share), plan.classes)

        has_choice = count > 1 and isinstance(plan.proposer, OpenVocabulary)
        return held_out(chosen, max(SHARES, key=score) if has_choice else 0)

    @torch.no_grad()
    def proposed(
        self, plan: Plan, views: Sequence[View], trainer_for: Callable[[View], Trainer]
    ) -> list[HeldOut]:
        found = []
        for view in track(self.processes.share(views), f"{plan.name}: proposing"):
            features, truth = self._cache(plan)[view]
            proposals = Proposals(*(part.cpu() for part in trainer_for(view).tail.propose(features)))
            found.append(HeldOut.of(view, merged(proposals), truth, plan.classes))
        # A view that came from another process is a copy, which neither the cache nor `places` knows.
        return [
            one._replace(view=view) for one, view in zip(self.processes.gather(found), views, strict=True)
        ]

    def _curvature(self, plan: Plan, trainer: Trainer) -> Curvature | None:
        if not (plan.curvature and plan.start):
            return None
        try:
            return Curvature.stored(plan.curvature, plan.start, trainer.tensors())
        except ValueError as error:
            raise LynxError(f"{plan.name}: the task is damaged: {error}") from error

    def _cache(self, plan: Plan) -> FeatureCache:
        return self.caches.of(plan.proposer, plan.proposer.needs(plan.settings))

    def _seed(self, plan: Plan) -> int:
        return seed_of(self.config.seed, list(plan.classes))  # not by the task's place, or by other tasks


def _hold_factor(proposer: Proposer) -> float:
    if isinstance(proposer, Dense):
        return DENSE_HOLD
    return SPARSE_HOLD if isinstance(proposer, OpenVocabulary) else 1


def _spread(views: Sequence[View], most: int) -> list[View]:
    """At most so many, evenly. A whole stride could keep meeting one variant or one tile."""
    if len(views) <= most:
        return list(views)
    return [views[int(len(views) * (at * GOLDEN % 1))] for at in range(most)]


def refuse_infinities(values: dict[str, np.ndarray], name: str) -> None:
    if not all(np.isfinite(value).all() for value in values.values()):
        raise LynxError(f"{name}: the learned values are not finite. Lower the rates under train.")
