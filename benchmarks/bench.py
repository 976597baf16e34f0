"""Learning and scoring single tasks on chosen images, for the benchmarks of updates and of the teacher."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from common import map50, timed

from det_lynx.config import LearnConfig
from det_lynx.config_files import load_config
from det_lynx.data.records import Objects, Sample
from det_lynx.evaluation.mistakes import confident, tally
from det_lynx.store.model_folder import ModelFolder
from det_lynx.training.feature_cache import Caches
from det_lynx.training.processes import Processes
from det_lynx.training.scoring import Scorer
from det_lynx.workflows.datasets import Material
from det_lynx.workflows.lesson import Request
from det_lynx.workflows.loaded_detector import LoadedDetector

type Figures = dict[str, float]  # by mode: "default" or "fast"


class Bench:
    """A model whose tasks are run one at a time."""

    def __init__(self, path: Path, settings: Sequence[str], *, fast: bool) -> None:
        self.folder, self.config, self._fast = ModelFolder(path), load_config(LearnConfig, settings), fast
        self._loaded, self._caches = (
            LoadedDetector(self.folder, self.config),
            Caches(self.config.runtime.cache_gb),
        )
        self.modes = ["fast"] if fast else ["default", "fast"][: 1 + self.config.dense.enabled]

    def learn(
        self,
        name: str,
        samples: Sequence[Sample],
        classes: Sequence[str],
        *,
        after: str = "",
        unlabelled: Sequence[Path] = (),
    ) -> float:
        """The seconds that it takes. With `after`, it is an update of a copy of that task."""
        old = None
        if after:
            file = self.folder.read(after)
            self.folder.add(replace(file, info=file.info.model_copy(update={"name": name})), replace=True)
            old = self.folder.read(name)
        known = old.info.classes if old else ()
        labelled = [one for one in classes if one in known or any(one in sample.shown for sample in samples)]
        samples = [
            replace(one.only(labelled), unlabelled=frozenset(known) - set(labelled)) for one in samples
        ]
        request = Request(
            name, self.config, replace=True, update_of=old, fast=self._fast, unlabelled=unlabelled
        )
        return timed(self._loaded.learn, Material(labelled, samples, []), request)[0]

    def map50(self, name: str, samples: Sequence[Sample], classes: Sequence[str]) -> Figures:
        return {mode: map50(samples, found, classes) for mode, found, _ in self._found(name, samples)}

    def mistakes(self, name: str, samples: Sequence[Sample]) -> Figures:
        """Missed objects and false boxes, at the task's thresholds."""
        return {
            mode: sum(
                tally(sample.objects.only(thresholds), confident(one, thresholds)).mistakes
                for sample, one in zip(samples, found, strict=True)
            )
            for mode, found, thresholds in self._found(name, samples)
        }

    def kilobytes(self, name: str) -> float:
        return self.folder.task_path(name).stat().st_size / 1000

    def _found(
        self, name: str, samples: Sequence[Sample]
    ) -> Iterator[tuple[str, Sequence[Objects], dict[str, float]]]:
        scorer = Scorer(samples, self._caches, Processes(self._loaded.networks().runtime))
        for mode in self.modes:
            task = self._loaded.task(name, fast=mode == "fast")
            yield mode, scorer.score([task], "Scoring").task_free, dict(task.thresholds)
