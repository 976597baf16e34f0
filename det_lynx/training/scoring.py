"""Running tasks over labelled images through the feature cache."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from det_lynx.backbones.trunk import Features
from det_lynx.data.augment import View
from det_lynx.data.boxes import Doubles
from det_lynx.data.records import Objects, Sample
from det_lynx.data.tiles import Window, answers_for
from det_lynx.evaluation.ap import Curve, class_curves
from det_lynx.evaluation.localisation import match_localisation
from det_lynx.evaluation.results import Stage
from det_lynx.inference.networks import Networks
from det_lynx.inference.pipeline import Pipeline
from det_lynx.inference.suppression import Detections
from det_lynx.inference.tasks import Task
from det_lynx.progress import track
from det_lynx.proposers.protocol import Proposals
from det_lynx.training.feature_cache import FeatureCache
from det_lynx.training.processes import Processes


class _Memory(NamedTuple):
    """The answers that were given on one view."""

    proposals: dict[Task, Proposals]
    descriptions: dict[bytes, Tensor]  # by box


class _RememberingLook:
    def __init__(self, view: View, cache: FeatureCache, networks: Networks, memory: _Memory) -> None:
        self._view, self._cache, self._networks, self._memory = view, cache, networks, memory

    @cached_property
    def features(self) -> Features:
        return self._cache[self._view][0]

    @cached_property
    def _pixels(self) -> Tensor:
        return torch.from_numpy(self._cache.pixels(self._view))

    def proposals(self, task: Task) -> Proposals:
        if task not in self._memory.proposals:
            self._memory.proposals[task] = task.propose(self.features)
        return self._memory.proposals[task]

    def describe(self, boxes: Tensor) -> Tensor:
        known, keys = self._memory.descriptions, [box.tobytes() for box in boxes.numpy()]
        if new := [at for at, key in enumerate(keys) if key not in known]:
            described = self._networks.describe(self._pixels, boxes[new])
            known.update(zip((keys[at] for at in new), described, strict=True))
        return torch.stack([known[key] for key in keys])


class Scorer:
    """With `remember`, no `Task` object is run twice on a view, and no crop is described twice."""

    def __init__(
        self,
        samples: Sequence[Sample],
        networks: Networks,
        cache: FeatureCache,
        processes: Processes,
        *,
        remember: bool = False,
    ) -> None:
        self.samples, self._networks, self._cache, self._processes = samples, networks, cache, processes
        self._memories: dict[View, _Memory] | None = {} if remember else None

    def score(self, tasks: Sequence[Task], description: str) -> Stage:
        """What `predict --threshold 0` gives for all the tasks together, and for each alone."""
        together = Pipeline(tasks)
        alone = [Pipeline([task]) for task in tasks] if len(tasks) > 1 else []
        own = self._processes.share(self.samples)
        views = [View(sample, window) for sample in own for window in together.tasks_by_window(sample.size)]
        self._cache.fill(views, f"{description}: trunk")
        rows = self._processes.gather(
            [self._run(sample, together, alone) for sample in track(own, description)]
        )
        return Stage(
            task_free=[fused for fused, _, _ in rows],
            task_aware={task.name: [found[at] for _, found, _ in rows] for at, task in enumerate(tasks)},
            localisation={
                task.name: np.vstack([np.empty((0, 3)), *(matched[at] for _, _, matched in rows)])
                for at, task in enumerate(tasks)
            },
        )

    def curves(self, stage: Stage, classes: Sequence[str]) -> dict[str, Curve]:
        return class_curves([sample.objects for sample in self.samples], stage.task_free, classes)

    def _run(
        self, sample: Sample, together: Pipeline, alone: Sequence[Pipeline]
    ) -> tuple[Objects, list[Objects], list[Doubles]]:
        found: dict[Pipeline, dict[Window, dict[Task, Detections]]] = {
            pipeline: {} for pipeline in (together, *alone)
        }
        raw: dict[Task, list[Objects]] = {task: [] for task in together.tasks}
        for window, tasks in together.tasks_by_window(sample.size).items():
            look = self._look(View(sample, window), tasks)
            for pipeline, views in found.items():
                if present := [task for task in pipeline.tasks if task in tasks]:
                    views[window] = pipeline.view(look, present, 0)
            for task in tasks:
                raw[task].append(_unfiltered(task, look.proposals(task), window, sample))
        fused, *apart = (pipeline.image(views, sample.size) for pipeline, views in found.items())
        matched = [
            match_localisation(sample.objects.only(task.classes), Objects.join(raw[task])) for task in raw
        ]
        return fused, apart or [fused], matched

    def _look(self, view: View, tasks: Sequence[Task]) -> _RememberingLook:
        memory = (
            _Memory({}, {}) if self._memories is None else self._memories.setdefault(view, _Memory({}, {}))
        )
        for stale in memory.proposals.keys() - set(tasks):
            del memory.proposals[stale]
        return _RememberingLook(view, self._cache, self._networks, memory)


def _unfiltered(task: Task, proposals: Proposals, window: Window, sample: Sample) -> Objects:
    """Every proposed box in the image's pixels, with its best class."""
    (scores, classes), names = proposals.scores.max(dim=1), task.classes
    boxes = proposals.boxes.numpy() * window.extent + window.origin
    found = Objects.of(boxes, [names[index] for index in classes.tolist()], scores=scores.numpy())
    return found.take(answers_for(boxes, window, *sample.size, task.tiling))
