"""Learning one task from labelled images. `learn` and `train` both come here."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from det_lynx.config import LearnConfig, prompt_for
from det_lynx.data.augment import View
from det_lynx.data.records import Objects, Sample
from det_lynx.data.sketch import sketch
from det_lynx.data.tiles import Tiling, choose_tiling, smallest_class_side
from det_lynx.errors import LynxError
from det_lynx.evaluation.ap import mean_ap
from det_lynx.inference.looks import Branch
from det_lynx.inference.networks import Networks
from det_lynx.inference.tasks import Task
from det_lynx.inference.token_describer import TokenDescriber
from det_lynx.progress import log, stop_if_cancelled
from det_lynx.proposers.dense.detector import Dense
from det_lynx.proposers.protocol import OpenVocabulary
from det_lynx.store.task_file import DenseInfo, Section, TaskFile, TaskInfo, in_section
from det_lynx.training import folds, held_out, schedule
from det_lynx.training.calibration import Calibrated, calibrated
from det_lynx.training.crops import Cropper
from det_lynx.training.feature_cache import Caches
from det_lynx.training.held_out import HeldOut
from det_lynx.training.learnable import check_learnable, count_boxes, say_what_few_boxes_give_away
from det_lynx.training.processes import Processes
from det_lynx.training.schedule import BLENDS
from det_lynx.training.scoring import Scorer
from det_lynx.training.tails import OnStep, Plan, Tails, Trained
from det_lynx.verifier.describer import CropDescriber, Describer

BLEND_GAIN = 0.5  # points of mAP50 that a second trunk's pass has to earn

type Label = Callable[[Task], Sequence[Sample]]  # further images, with the boxes that a teacher finds in them


@dataclass(frozen=True)
class _Job:
    """What all the tails of one task share."""

    name: str
    prompts: Mapping[str, str]  # by class
    samples: Sequence[Sample]
    tiling: Tiling | None
    plain: Sequence[View]
    chosen: Sequence[View]  # those on which everything is chosen
    places: Mapping[Sample, int]
    checkpoint: Path | None
    on_step: OnStep | None

    @property
    def classes(self) -> list[str]:
        return list(self.prompts)


class _Tried(NamedTuple):
    """One proposer's tail, and what its folds proposed."""

    plan: Plan
    plain: Sequence[View]
    whole: Trained
    held_out: list[HeldOut]


class Learner:
    """Trains each proposer's tail on all the images, and without each fold, on which the rest is chosen."""

    def __init__(self, networks: Networks, config: LearnConfig, caches: Caches, processes: Processes) -> None:
        self._networks, self._config, self._caches, self._processes = networks, config, caches, processes
        self._tails = Tails(config, caches, processes)

    def learn(
        self,
        name: str,
        classes: Sequence[str],
        samples: Sequence[Sample],
        *,
        fast: bool = False,
        label: Label | None = None,
        sizes_in_use: Collection[int] = (),
        start: TaskFile | None = None,
        checkpoint: Path | None = None,
        on_step: OnStep | None = None,
    ) -> TaskFile:
        """Learn `classes` from all of `samples`. The adapters begin neutral, or as those of `start`.

        With `fast`, the task is a dense head alone. With `label`, that head learns from the base's tail too.
        """
        check_learnable(classes, samples)
        config = self._config
        if (fast or label) and not config.dense.enabled:
            raise LynxError("--fast and --unlabelled train the dense head, so leave out dense.enabled=false.")
        if config.verifier.enabled:
            self._networks.vit()  # if it cannot be had, no work is wasted
            say_what_few_boxes_give_away(classes, samples)
        job = self._job(name, classes, samples, checkpoint, on_step)
        # Faster R-CNN reads the same kind of ViT as a dense head, so a second proposer would add little.
        has_dense = (
            fast or label or (config.dense.enabled and isinstance(self._networks.proposer, OpenVocabulary))
        )
        size = self._dense_size(job, sizes_in_use) if has_dense else None
        base = self._on_base(job, start) if label or not fast else None
        alone = self._calibrated(job, base.plan, base.held_out, self._crops()) if base and label else None
        taught = label(self._teacher(job, base, alone)) if base and alone and label else ()
        dense = self._on_dense(job, size, taught) if size else None

        share = 1 if fast else self._share(job, base, dense) if base and dense else 0
        tensors: dict[str, np.ndarray] = {}
        dense_info, verified = None, None
        if base and share < 1:
            tensors |= self._finished(base, None, "curvature")
        if dense and size:
            describer = TokenDescriber(size) if config.verifier.enabled else None
            verified = self._calibrated(job, dense.plan, dense.held_out, describer)
            tensors |= self._finished(dense, "dense", "dense_curvature") | _values(verified, "dense_verifier")
            dense_info = DenseInfo(
                vit=size.vit.identity,
                size=size.identity.preprocessing.size,
                share=share,
                thresholds=verified.thresholds,
                verifier=verified.verifier.calibration if verified.verifier else None,
            )
        if base and not fast:
            found = held_out.blend(base.held_out, dense.held_out if dense else (), share, classes)
            verified = (
                alone if alone and not share else self._calibrated(job, base.plan, found, self._crops())
            )
            tensors |= _values(verified, "verifier")
        assert verified
        stop_if_cancelled()
        info = TaskInfo(
            adapter=config.adapter,
            head=config.head,
            name=name,
            base=None if fast else self._networks.proposer.identity,
            classes=tuple(classes),
            prompts=tuple(job.prompts.values()),
            thresholds=verified.thresholds,
            tiling=job.tiling,
            verifier=verified.verifier.calibration if verified.verifier and not fast else None,
            dense=dense_info,
            novelty=base.plan.pace if base else 1,
            image_size=Counter(one.size for one in samples).most_common(1)[0][0] if job.tiling else None,
            sketch=sketch(samples),
        )
        return TaskFile(info, tensors)

    def _job(
        self,
        name: str,
        classes: Sequence[str],
        samples: Sequence[Sample],
        checkpoint: Path | None,
        on_step: OnStep | None,
    ) -> _Job:
        tiling = (
            choose_tiling([sample.only(classes) for sample in samples]) if self._config.train.tiles else None
        )
        if tiling:
            log.info("%s: the objects are small or many, so it works on tiles of %d px.", name, tiling.size)
        groups = folds.by_rarest_class(samples, classes)
        prompts = {label: prompt_for(label, self._config.prompts) for label in classes}
        plain, chosen = folds.views_of(samples, tiling), folds.views_of(folds.in_turn(groups), tiling)
        places = folds.places(groups)
        return _Job(
            name, prompts, samples, tiling, plain, folds.enough(chosen, classes), places, checkpoint, on_step
        )

    def _on_base(self, job: _Job, start: TaskFile | None) -> _Tried:
        settings, proposer = self._config.train, self._networks.proposer
        self._tails.fill(proposer, self._config, job.plain, f"{job.name}: trunk")
        novelty = 1 if settings.novelty == "auto" else settings.novelty
        if settings.novelty == "auto" and isinstance(proposer, OpenVocabulary):
            # Where the base is already good, the gradient is mostly noise, and following it far does harm.
            base = replace(Task.zero_shot(proposer, job.name, job.prompts), tiling=job.tiling)
            scorer = Scorer(job.samples, self._caches, self._processes)
            known = mean_ap(scorer.curves(scorer.score([base], f"{job.name}: zero-shot"), job.classes)) or 0
            novelty = max(1 - known / 100, schedule.LEAST_NOVELTY)
        counts = count_boxes(job.samples)
        plan = Plan(
            job.name,
            proposer,
            self._config,
            job.classes,
            list(job.prompts.values()),
            variants=schedule.variants(
                len(job.plain), fmean(counts[name] for name in job.classes), settings, novelty
            ),
            steps=schedule.steps(len(job.plain), settings, novelty),
            mirror=settings.mirror,
            pace=novelty,
            start=start.adapters if start else None,
        )
        return self._tried(job, plan, job.plain, job.checkpoint, job.on_step)

    def _dense_size(self, job: _Job, in_use: Collection[int]) -> Dense:
        if (size := self._config.dense.size) != "auto":
            return self._networks.dense(size)
        by_view = [folds.objects_of(view, job.classes) for view in job.plain]
        sides = np.repeat(
            [np.sqrt(view.window.extent[:2].prod()) for view in job.plain], list(map(len, by_view))
        )
        objects, patch = Objects.join(by_view), self._networks.vit().patch
        side = smallest_class_side(objects.take(~objects.ignored), sides[~objects.ignored])
        size = patch * schedule.dense_grid(side, [size // patch for size in in_use])
        log.info(
            "%s: the smallest class's boxes span %.0f%% of a view, so the dense head looks at %d px%s.",
            job.name,
            100 * side,
            size,
            ", in one pass with other tasks" if size in in_use else "",
        )
        return self._networks.dense(size)

    def _on_dense(self, job: _Job, dense: Dense, taught: Sequence[Sample]) -> _Tried:
        settings, plain = self._config.train, [*job.plain, *folds.views_of(taught, job.tiling)]
        plan = Plan(
            f"{job.name}, dense head",
            dense,
            self._config,
            job.classes,
            job.classes,
            variants=schedule.dense_variants(len(plain), dense.grid, settings),
            steps=schedule.dense_steps(len(plain), settings),
            mirror=settings.mirror,
        )
        return self._tried(job, plan, plain, job.checkpoint and job.checkpoint.with_suffix(".head"), None)

    def _tried(
        self, job: _Job, plan: Plan, plain: Sequence[View], checkpoint: Path | None, on_step: OnStep | None
    ) -> _Tried:
        whole = self._tails.train(plan, plain, checkpoint=checkpoint, on_step=on_step)
        return _Tried(
            plan, plain, whole, self._tails.cross_validate(plan, plain, job.chosen, job.places, whole)
        )

    def _share(self, job: _Job, base: _Tried, dense: _Tried) -> float:
        """The dense head's, beside the base's tail."""
        if (share := self._config.dense.share) != "auto":
            return share
        scores = {
            share: held_out.map50(
                held_out.blend(base.held_out, dense.held_out, share, job.classes), job.classes
            )
            for share in (1, 0, *BLENDS)
        }
        # A fold has half of the images, which costs a head that starts from nothing far more than the tail.
        # So the folds cannot rule the head out. Only a base that knows the classes can.
        offered = (1, *BLENDS) if base.plan.pace >= schedule.NOVEL else scores
        best = max(offered, key=lambda share: scores[share] - BLEND_GAIN * (share in BLENDS))
        log.info(
            "%s: on held-out training images, mAP50 is %.1f from the base's tail, %.1f from the dense head "
            "and %.1f from both. It runs %s%s.",
            job.name,
            scores[0],
            scores[1],
            max(scores[share] for share in BLENDS),
            "both" if best in BLENDS else "the dense head" if best else "the tail",
            ", since a dense head is far better from all of the images" * (scores[0] > scores[best]),
        )
        return best

    def _crops(self) -> Describer | None:
        if not self._config.verifier.enabled:
            return None
        return CropDescriber(self._networks.describer(), self._networks.proposer.identity.preprocessing.size)

    def _calibrated(
        self, job: _Job, plan: Plan, found: Sequence[HeldOut], describer: Describer | None
    ) -> Calibrated:
        cropper = Cropper(describer, plan, job.places, self._caches, self._processes) if describer else None
        return calibrated(found, job.classes, cropper)

    def _teacher(self, job: _Job, base: _Tried, alone: Calibrated) -> Task:
        thresholds = dict(zip(job.classes, alone.thresholds, strict=True))
        branch = Branch(base.plan.proposer, base.whole.trainer.tail)
        return Task(
            job.name,
            job.prompts,
            thresholds,
            [branch],
            job.classes,
            job.tiling,
            alone.verifier,
            self._crops(),
        )

    def _finished(
        self, tried: _Tried, section: Section | None, for_curvature: Section
    ) -> dict[str, np.ndarray]:
        plan = tried.plan
        values = plan.proposer.finish(tried.whole.trainer, len(plan.classes), plan.settings)
        curvature = self._tails.curvature(plan, values, tried.plain)
        return in_section(section, values) | in_section(for_curvature, curvature)


def _values(chosen: Calibrated, section: Section) -> dict[str, np.ndarray]:
    return in_section(section, chosen.verifier.values() if chosen.verifier else {})
