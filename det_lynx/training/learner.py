"""Learning one task from labelled images. `learn` and `train` both come here."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch

from det_lynx.config import LearnConfig, prompt_for
from det_lynx.data.augment import View
from det_lynx.data.records import Sample
from det_lynx.data.sketch import sketch
from det_lynx.data.tiles import choose_tiling
from det_lynx.errors import LynxError
from det_lynx.evaluation.ap import mean_ap
from det_lynx.inference.merge import merged
from det_lynx.inference.networks import Networks
from det_lynx.inference.tasks import Task
from det_lynx.progress import log, stop_if_cancelled, track
from det_lynx.proposers.protocol import OpenVocabulary, Proposals, Trainer
from det_lynx.randomness import Seeded, seed_of
from det_lynx.store.task_file import TaskFile, TaskInfo
from det_lynx.training import calibration, folds, loop, schedule
from det_lynx.training.calibration import HeldOut
from det_lynx.training.examples import Examples
from det_lynx.training.feature_cache import FeatureCache
from det_lynx.training.interpolation import SHARES, Interpolation
from det_lynx.training.learnable import check_learnable, count_boxes, say_what_few_boxes_give_away
from det_lynx.training.processes import Processes
from det_lynx.training.scoring import Scorer
from det_lynx.training.thresholds import choose_threshold

STATISTICS_VIEWS = 500  # more would not change a mean or a covariance
INTERPOLATION_VIEWS = 120  # for time: each share is tried on them


@dataclass(frozen=True)
class _Job:
    """What all the tails of one task share."""

    name: str
    classes: Sequence[str]
    prompts: Sequence[str]
    novelty: float
    variants: int
    steps: int
    start: TaskFile | None


class _Trained(NamedTuple):
    trainer: Trainer
    interpolation: Interpolation


class Learner:
    """Trains a tail on all the images, and one without each fold, on whose proposals the rest is chosen."""

    def __init__(
        self, networks: Networks, config: LearnConfig, cache: FeatureCache, processes: Processes
    ) -> None:
        self._networks, self._config, self._cache, self._processes = networks, config, cache, processes

    def learn(
        self,
        name: str,
        classes: Sequence[str],
        samples: Sequence[Sample],
        *,
        start: TaskFile | None = None,
        checkpoint: Path | None = None,
        on_step: Callable[[Mapping[str, float]], None] | None = None,
    ) -> TaskFile:
        """Learn `classes` from all of `samples`. The adapters begin neutral, or as those of `start`."""
        check_learnable(classes, samples)
        config, proposer = self._config, self._networks.proposer
        describer = self._networks.describer() if config.verifier.enabled else None
        tiling = choose_tiling([sample.only(classes) for sample in samples]) if config.train.tiles else None
        if tiling:
            log.info("%s: the objects are small or many, so it works on tiles of %d px.", name, tiling.size)
        groups = folds.by_rarest_class(samples, classes)
        plain, places = folds.views_of(samples, tiling), folds.places(groups)
        self._fill(plain, f"{name}: trunk")
        job = self._plan(name, classes, samples, plain, start)
        self._fill(self._augmented(plain, job), f"{name}: trunk, augmented")

        whole = self._train(job, plain, job.steps, "training", checkpoint, on_step)
        chosen = folds.enough(folds.views_of(folds.in_turn(groups), tiling), classes)
        held_out = self._cross_validate(job, plain, chosen, places, whole)
        verifier, scores = None, [one.candidates.scores for one in held_out]
        if describer:
            say_what_few_boxes_give_away(classes, samples)
            verifier, scores = calibration.verified(
                held_out,
                classes,
                places=places,
                describer=describer,
                cache=self._cache,
                processes=self._processes,
                description=f"{name}: verifier",
            )
        curves = calibration.curves(held_out, scores, classes)
        stop_if_cancelled()
        values = proposer.finish(whole.trainer, len(classes), config) | (
            verifier.values() if verifier else {}
        )
        info = TaskInfo(
            adapter=config.adapter,
            head=config.head,
            name=name,
            base=proposer.identity,
            classes=tuple(classes),
            prompts=tuple(job.prompts),
            thresholds=tuple(choose_threshold(curves[label]) for label in classes),
            tiling=tiling,
            sketch=sketch(samples),
            verifier=verifier.calibration if verifier else None,
        )
        return TaskFile(info, values)

    def _plan(
        self,
        name: str,
        classes: Sequence[str],
        samples: Sequence[Sample],
        plain: Sequence[View],
        start: TaskFile | None,
    ) -> _Job:
        settings, proposer = self._config.train, self._networks.proposer
        prompts = {label: prompt_for(label, self._config.prompts) for label in classes}
        novelty = 1 if settings.novelty == "auto" else settings.novelty
        if settings.novelty == "auto" and isinstance(proposer, OpenVocabulary):
            # Where the base is already good, the gradient is mostly noise, and following it far does harm.
            base = replace(Task.zero_shot(proposer, name, prompts), tiling=plain[0].tiling)
            scorer = Scorer(samples, self._networks, self._cache, self._processes)
            known = mean_ap(scorer.curves(scorer.score([base], f"{name}: zero-shot"), classes)) or 0
            novelty = max(1 - known / 100, schedule.LEAST_NOVELTY)
        counts = count_boxes(samples)
        variants = schedule.variants(len(plain), fmean(counts[label] for label in classes), settings, novelty)
        steps = schedule.steps(len(plain), settings, novelty)
        return _Job(name, classes, list(prompts.values()), novelty, variants, steps, start)

    def _augmented(self, plain: Sequence[View], job: _Job) -> list[View]:
        return [
            replace(view, variant=variant, mirror=self._config.train.mirror and variant > 0)
            for view in plain
            for variant in range(job.variants)
        ]

    def _fill(self, views: Sequence[View], description: str) -> None:
        self._cache.fill(self._processes.share(views), description)
        self._processes.gather([])  # on one machine, the others' features are now in the cache too

    def _train(
        self,
        job: _Job,
        plain: Sequence[View],
        steps: int,
        stage: str,
        checkpoint: Path | None = None,
        on_step: Callable[[Mapping[str, float]], None] | None = None,
    ) -> _Trained:
        settings, views, examples = (
            self._config.train,
            self._augmented(plain, job),
            Examples(job.classes, self._cache),
        )
        # Seeded by the classes, so that a task does not depend on what was learned before it.
        seed = seed_of(self._config.seed, list(job.classes))
        with Seeded(seed):
            trainer = self._networks.proposer.trainer(job.prompts, self._config)
        if job.start:
            trainer.load_adapters(job.start.tensors)
        trainer.prepare(examples.each(plain[:: math.ceil(len(plain) / STATISTICS_VIEWS)]))
        # A constant divisor: one that followed each batch would weigh the objects of sparse images most.
        objects_a_batch = settings.batch_size * max(
            1, fmean(len(folds.objects_of(view, job.classes)) for view in plain)
        )
        groups = [(members, rate * job.novelty) for members, rate in trainer.parameter_groups(settings)]
        interpolation = Interpolation([parameter for members, _ in groups for parameter in members])
        loop.train(
            groups=groups,
            loss_of=lambda batch, step: (
                trainer.loss(examples.drawn(views, batch, seed, step), settings) / objects_a_batch
            ),
            batch_order=loop.shuffled_batches(len(views), settings.batch_size, seed),
            steps=steps,
            processes=self._processes,
            description=f"{job.name}: {stage}",
            checkpoint=checkpoint,
            on_step=on_step,
        )
        refuse_infinities(trainer.values(), job.name)
        return _Trained(trainer, interpolation)

    def _cross_validate(
        self,
        job: _Job,
        plain: Sequence[View],
        chosen: Sequence[View],
        places: Mapping[Sample, int],
        whole: _Trained,
    ) -> list[HeldOut]:
        """Choose how far all the tails go back to the base, and give their candidates in the `chosen` views.

        With one fold nothing is chosen, and the candidates are those of the tail that saw the views.
        """
        count, trained = min(self._config.train.folds, len(places)), []
        for fold in range(count):
            rest = [view for view in plain if places[view.sample] % count != fold]
            steps = round(job.steps * len(rest) / len(plain))
            trained.append(self._train(job, rest, steps, f"fold {fold + 1} of {count}") if rest else whole)

        def held_out(views: Sequence[View], share: float) -> list[HeldOut]:
            for one in (whole, *trained):
                one.interpolation.go_back(share)
            own = track(self._processes.share(views), f"{job.name}: proposing")
            found = [self._proposed(trained[places[view.sample] % count], view, job.classes) for view in own]
            # A view that came from another process is a copy, which neither the cache nor `places` knows.
            return [
                one._replace(view=view)
                for one, view in zip(self._processes.gather(found), views, strict=True)
            ]

        def map50(share: float) -> float:
            found = held_out(chosen[:INTERPOLATION_VIEWS], share)
            return (
                mean_ap(calibration.curves(found, [one.candidates.scores for one in found], job.classes)) or 0
            )

        has_choice = count > 1 and isinstance(self._networks.proposer, OpenVocabulary)
        return held_out(chosen, max(SHARES, key=map50) if has_choice else 0)

    @torch.no_grad()
    def _proposed(self, trained: _Trained, view: View, classes: Sequence[str]) -> HeldOut:
        features, truth = self._cache[view]
        proposals = Proposals(*(part.cpu() for part in trained.trainer.tail.propose(features)))
        return HeldOut.of(view, merged(proposals), truth, classes)


def refuse_infinities(values: dict[str, np.ndarray], name: str) -> None:
    if not all(np.isfinite(value).all() for value in values.values()):
        raise LynxError(f"{name}: the learned values are not finite. Lower the rates under train.")
