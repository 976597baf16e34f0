"""Running tasks over labelled images through the feature cache, for thresholds and for evaluation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from det_lynx.data.augment import View
from det_lynx.data.boxes import Doubles
from det_lynx.data.records import Objects, Sample
from det_lynx.data.tiles import Window
from det_lynx.detectors.protocol import Prediction
from det_lynx.evaluation.ap import Curve, class_curves
from det_lynx.evaluation.localisation import match_localisation
from det_lynx.evaluation.results import Stage
from det_lynx.inference.ensemble import Ensemble
from det_lynx.inference.tasks import Task
from det_lynx.progress import track
from det_lynx.training.feature_cache import FeatureCache
from det_lynx.training.processes import Processes


class _Alone(NamedTuple):
    """What one task makes of one sample when no other task is there."""

    predictions: dict[Window, Prediction]
    detections: Objects
    localisation: Doubles


class Scorer:
    """With `remember`, a `Task` object that is scored again is not run again."""

    def __init__(
        self, samples: Sequence[Sample], cache: FeatureCache, processes: Processes, *, remember: bool = False
    ) -> None:
        self.samples, self._cache, self._processes, self._remember = samples, cache, processes, remember
        self._alone: dict[tuple[Task, Sample], _Alone] = {}

    def score(self, tasks: Sequence[Task], description: str) -> Stage:
        """What `predict --threshold 0` gives for all the tasks together, and for each alone."""
        self._alone = {key: alone for key, alone in self._alone.items() if key[0] in tasks}
        ensemble = Ensemble(tasks)
        own = {
            sample: ensemble.tasks_by_window(sample.size) for sample in self._processes.share(self.samples)
        }
        self._cache.fill(
            [View(sample, window) for sample in own for window in own[sample]], f"{description}: trunk"
        )
        rows = self._processes.gather(
            [self._run(ensemble, sample, own[sample]) for sample in track(own, description)]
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
        self, ensemble: Ensemble, sample: Sample, wanted: dict[Window, list[Task]]
    ) -> tuple[Objects, list[Objects], list[Doubles]]:
        tasks = ensemble.tasks
        known = {task: self._alone.get((task, sample)) for task in tasks}
        plain: dict[Task, dict[Window, Prediction]] = {task: {} for task in tasks}
        gated: dict[Task, dict[Window, Prediction]] = {task: {} for task in tasks}
        for window, its_tasks in wanted.items():
            features, _ = self._cache[View(sample, window)]
            for task in its_tasks:
                plain[task][window] = (
                    earlier.predictions[window] if (earlier := known[task]) else task.run(features)
                )
            reconciled = ensemble.reconcile({task: plain[task][window] for task in its_tasks}, features)
            for task, prediction in reconciled.items():
                gated[task][window] = prediction

        alone = {task: known[task] or _run_alone(task, sample, plain[task]) for task in tasks}
        if self._remember:
            self._alone |= {(task, sample): one for task, one in alone.items()}
        together = {
            task: one.detections
            if all(gated[task][window] is plain[task][window] for window in plain[task])
            else task.detections(gated[task], sample.size)
            for task, one in alone.items()
        }
        results = alone.values()
        return (
            ensemble.fuse(together, sample.size, 0),
            [one.detections for one in results],
            [one.localisation for one in results],
        )


def _run_alone(task: Task, sample: Sample, predictions: dict[Window, Prediction]) -> _Alone:
    matched = match_localisation(sample.objects.only(task.classes), task.unfiltered(predictions, sample.size))
    return _Alone(predictions, task.detections(predictions, sample.size), matched)
