"""Running tasks over labelled images through the feature cache."""

from collections.abc import Sequence

import numpy as np

from det_lynx.data.augment import View
from det_lynx.data.boxes import Doubles
from det_lynx.data.records import Objects, Sample
from det_lynx.data.tiles import Window, answers_for
from det_lynx.evaluation.ap import Curve, class_curves
from det_lynx.evaluation.localisation import match_localisation
from det_lynx.evaluation.results import Stage
from det_lynx.inference.looks import Look
from det_lynx.inference.pipeline import Pipeline, needs_of
from det_lynx.inference.suppression import Detections
from det_lynx.inference.tasks import Task
from det_lynx.progress import track
from det_lynx.training.cached_look import CachedLook, Memory
from det_lynx.training.feature_cache import Caches
from det_lynx.training.processes import Processes


class Scorer:
    """With `remember`, no `Task` object is run twice on a view, and no crop is described twice."""

    def __init__(
        self,
        samples: Sequence[Sample],
        caches: Caches,
        processes: Processes,
        *,
        remember: bool = False,
    ) -> None:
        self.samples, self._caches, self._processes = samples, caches, processes
        self._memories: dict[View, Memory] | None = {} if remember else None

    def score(self, tasks: Sequence[Task], description: str, *, each_alone: bool = True) -> Stage:
        """What `predict --threshold 0` gives for all the tasks together and, if asked, for each alone."""
        together = Pipeline(tasks)
        alone = [Pipeline([task]) for task in tasks] if each_alone and len(tasks) > 1 else []
        own = self._processes.share(self.samples)
        readers = {
            View(sample, window): needs_of(present)
            for sample in own
            for window, present in together.tasks_by_window(sample.size).items()
        }
        for source, needs in together.needs.items():
            views = [view for view, sources in readers.items() if source in sources]
            self._caches.of(source, needs).fill(views, f"{description}: trunk")
        rows = self._processes.gather(
            [self._run(sample, together, alone) for sample in track(own, description)]
        )
        return Stage(
            task_free=[fused for fused, _, _ in rows],
            task_aware={
                task.name: [found[at] for _, found, _ in rows] for at, task in enumerate(tasks) if each_alone
            },
            localisation={
                task.name: np.vstack([np.empty((0, 3)), *(matched[at] for _, _, matched in rows)])
                for at, task in enumerate(tasks)
            },
        )

    def curves(self, stage: Stage, classes: Sequence[str]) -> dict[str, Curve]:
        truths, unlabelled = [one.objects for one in self.samples], [one.unlabelled for one in self.samples]
        return class_curves(truths, stage.task_free, classes, unlabelled)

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
                raw[task].append(_unfiltered(task, look, window, sample))
        fused, *apart = (pipeline.image(views, sample.size) for pipeline, views in found.items())
        matched = [
            match_localisation(sample.objects.only(task.classes), Objects.join(raw[task])) for task in raw
        ]
        return fused, apart or [fused], matched

    def _look(self, view: View, tasks: Sequence[Task]) -> CachedLook:
        memory = Memory() if self._memories is None else self._memories.setdefault(view, Memory())
        for stale in memory.proposals.keys() - {branch for task in tasks for branch in task.branches}:
            del memory.proposals[stale]
        return CachedLook(view, self._caches, memory)


def _unfiltered(task: Task, look: Look, window: Window, sample: Sample) -> Objects:
    """Every proposed box in the image's pixels, with its best class."""
    proposals = look.proposals(task.branches[0]) if len(task.branches) == 1 else task.candidates(look)
    (scores, classes), names = task.by_class(proposals.scores).max(dim=1), task.classes
    boxes = proposals.boxes.numpy() * window.extent + window.origin
    found = Objects.of(boxes, [names[index] for index in classes.tolist()], scores=scores.numpy())
    return found.take(answers_for(boxes, window, *sample.size, task.tiling))
