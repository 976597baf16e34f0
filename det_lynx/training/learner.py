"""Learning one task from labelled images. `learn` and `train` both come here."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np
import torch

from det_lynx.config import LearnConfig, TrainSettings, prompt_for
from det_lynx.data.augment import View
from det_lynx.data.records import Sample
from det_lynx.data.tiles import choose_tiling, objects_in, windows
from det_lynx.detectors.protocol import Detector, Example, Target
from det_lynx.errors import LynxError
from det_lynx.evaluation.ap import mean_ap
from det_lynx.inference.tasks import Task
from det_lynx.progress import log
from det_lynx.randomness import Seeded, seed_of
from det_lynx.store.task_file import TaskFile, TaskInfo
from det_lynx.training import loop
from det_lynx.training.feature_cache import FeatureCache
from det_lynx.training.learnable import check_learnable, count_boxes
from det_lynx.training.processes import Processes
from det_lynx.training.scoring import Scorer
from det_lynx.training.thresholds import USUAL, choose_threshold

# Augmented views cost a trunk pass each, and pay where classes are new to the base and have few boxes.
AUGMENTED_FROM_NOVELTY, WANTED_BOXES, MOST_VARIANTS, MOST_VIEWS = 0.5, 900, 8, 600
EPOCHS, FEWEST_STEPS, MOST_STEPS = 10, 500, 6000  # for classes that the base knows nothing of
LEAST_NOVELTY = 0.1
BASE_WORTH_VIEWS = 60  # what the base knows of a familiar class weighs as much as this many images
STATISTICS_VIEWS = 500  # more would not change a mean or a covariance


class Examples:
    """A task's training views, each read from the cache when it is asked for."""

    def __init__(self, views: Sequence[View], classes: Sequence[str], cache: FeatureCache) -> None:
        self._views, self._cache = views, cache
        self._index_of = {name: index for index, name in enumerate(classes)}

    def drawn(self, indices: Sequence[int], *seeds: int) -> list[Example]:
        return [self[at]._replace(seed=seed_of(at, seeds)) for at in indices]

    def __getitem__(self, index: int) -> Example:
        features, objects = self._cache[self._views[index]]
        # The one gate between labels and the loss: every other class's objects are background.
        objects = objects.only(self._index_of)
        classes = torch.tensor([self._index_of[label] for label in objects.labels], dtype=torch.long)
        parts = (objects.boxes, classes, objects.ignored, objects.crowd)
        device = next(iter(features.values())).device
        return Example(features, Target(*(torch.as_tensor(part, device=device) for part in parts)))


class Learner:
    def __init__(
        self, detector: Detector, config: LearnConfig, cache: FeatureCache, processes: Processes
    ) -> None:
        self._detector, self._config, self._cache, self._processes = detector, config, cache, processes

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
        config, settings = self._config, self._config.train
        tiling = choose_tiling([sample.only(classes) for sample in samples]) if settings.tiles else None
        if tiling:
            log.info("%s: the objects are small or many, so it works on tiles of %d px.", name, tiling.size)
        plain = [
            View(sample, window, tiling) for sample in samples for window in windows(*sample.size, tiling)
        ]
        self._fill(plain, f"{name}: trunk")
        prompts = {label: prompt_for(label, config.prompts) for label in classes}
        scorer = Scorer(samples, self._cache, self._processes)
        novelty = settings.novelty
        if novelty == "auto" and not self._detector.knows_words:
            novelty = 1
        elif novelty == "auto":
            # Where the base is already good, the gradient is mostly noise, and following it far does harm.
            base = replace(
                Task.zero_shot(self._detector, name, prompts), tiling=tiling, vote=config.head.vote
            )
            known = mean_ap(scorer.curves(scorer.score([base], f"{name}: zero-shot"), classes)) or 0
            novelty = max(1 - known / 100, LEAST_NOVELTY)
        counts = count_boxes(samples)
        variants = _variants(len(plain), fmean(counts[label] for label in classes), settings, novelty)
        views = [
            replace(view, variant=variant, mirror=settings.mirror and variant > 0)
            for view in plain
            for variant in range(variants)
        ]
        self._fill(views, f"{name}: trunk, augmented")
        examples = Examples(views, classes, self._cache)
        # A few images that all show the class teach "the main thing in the picture". The base knows better.
        pull = (1 - novelty) * BASE_WORTH_VIEWS / (BASE_WORTH_VIEWS + len(plain))
        novelty = max(novelty * (1 - pull), min(novelty, LEAST_NOVELTY))

        # Seeded by the classes, so that a task does not depend on what was learned before it.
        seed = seed_of(config.seed, list(classes))
        with Seeded(seed):
            tail = self._detector.new_tail(list(prompts.values()), config)
        if start:
            tail.load_adapters(start.tensors)
        representatives = [index * variants for index in _representatives(plain, classes)]
        tail.prepare((examples[index] for index in representatives), novelty)

        objects_a_view = fmean(
            len(objects_in(view.sample.only(classes), view.window, tiling)) for view in views
        )
        # A constant divisor: one that followed each batch would weigh the objects of sparse images most.
        objects_a_batch = settings.batch_size * max(1, objects_a_view)
        loop.train(
            groups=[(members, rate * novelty) for members, rate in tail.parameter_groups(settings)],
            loss_of=lambda batch, step: (
                tail.loss(examples.drawn(batch, seed, step), settings) / objects_a_batch
            ),
            batch_order=loop.shuffled_batches(len(views), settings.batch_size, seed),
            steps=_steps(len(plain), settings, novelty),
            processes=self._processes,
            description=f"{name}: training",
            checkpoint=checkpoint,
            on_step=on_step,
        )
        tail.conclude((examples[index] for index in representatives), pull)
        refuse_infinities(tail.values(), name)
        values = self._detector.finish(tail, len(classes), config)
        info = TaskInfo(
            adapter=config.adapter,
            head=config.head,
            name=name,
            base=self._detector.identity,
            classes=tuple(classes),
            prompts=tuple(prompts.values()),
            thresholds=(USUAL,) * len(classes),
            tiling=tiling,
        )
        return self._with_thresholds(TaskFile(info, values), scorer)

    def _fill(self, views: Sequence[View], description: str) -> None:
        self._cache.fill(self._processes.share(views), description)
        self._processes.gather([])  # on one machine, the others' features are now in the cache too

    def _with_thresholds(self, file: TaskFile, scorer: Scorer) -> TaskFile:
        """Chosen for the task as it is stored, since storing rounds its values."""
        task = Task.load(self._detector, file)
        curves = scorer.curves(scorer.score([task], f"{task.name}: thresholds"), task.classes)
        thresholds = tuple(choose_threshold(curves[name]) for name in task.classes)
        return replace(file, info=file.info.model_copy(update={"thresholds": thresholds}))


def _variants(plain_views: int, boxes_a_class: float, settings: TrainSettings, novelty: float) -> int:
    if settings.views != "auto":
        return settings.views
    if novelty < AUGMENTED_FROM_NOVELTY:
        return 1
    return max(1, min(math.ceil(WANTED_BOXES / boxes_a_class), MOST_VARIANTS, MOST_VIEWS // plain_views))


def _representatives(views: Sequence[View], classes: Sequence[str]) -> list[int]:
    """The indices of enough views for the task's statistics, with every class among them."""
    first: dict[str, int] = {}
    for index, view in enumerate(views):
        for label in view.sample.objects.labels:
            first.setdefault(label, index)
    spread = range(0, len(views), math.ceil(len(views) / STATISTICS_VIEWS))
    return sorted({*spread, *(first[label] for label in classes)})


def _steps(plain_views: int, settings: TrainSettings, novelty: float) -> int:
    if settings.steps != "auto":
        return settings.steps
    steps = min(max(EPOCHS * plain_views / settings.batch_size, FEWEST_STEPS), MOST_STEPS)
    return round(steps * math.sqrt(novelty))


def refuse_infinities(values: dict[str, np.ndarray], name: str) -> None:
    if not all(np.isfinite(value).all() for value in values.values()):
        raise LynxError(f"{name}: the learned values are not finite. Lower the rates under train.")
