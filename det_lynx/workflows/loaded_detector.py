"""A model folder in memory. The base loads once, and a task again whenever its file changes."""

from collections.abc import Sequence
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING, Any

from det_lynx.config import LearnConfig, RuntimeSettings, as_words, prompt_for
from det_lynx.data.media.sources import Source
from det_lynx.data.records import Dataset, Sample
from det_lynx.detectors.bases import open_detector
from det_lynx.detectors.protocol import Detector
from det_lynx.errors import LynxError
from det_lynx.hardware import Runtime
from det_lynx.inference.ensemble import Ensemble
from det_lynx.inference.stream import detect
from det_lynx.inference.tasks import Task
from det_lynx.progress import log, track
from det_lynx.store.model_folder import ModelFolder
from det_lynx.workflows.datasets import Material
from det_lynx.workflows.outputs import Found

if TYPE_CHECKING:
    from det_lynx.workflows.lesson import Lesson


class LoadedDetector:
    def __init__(self, folder: ModelFolder, config: LearnConfig) -> None:
        self._folder, self._config = folder, config
        self._detector: Detector | None = None
        self._tasks: dict[str, tuple[object, Task]] = {}  # each with its file's version
        self._ensemble: Ensemble | None = None  # the last that ran, since its rules take time to work out
        self._lock = RLock()

    def detector(self) -> Detector:
        folder = self._folder
        if folder.exists() and folder.classifier():
            raise LynxError(f"{folder.path} is a classifier, which can only predict and visualize.")
        with self._lock:
            if self._detector is None:
                name, revision = folder.checkpoint(self._config)
                self._detector = open_detector(
                    self._config.model_copy(update={"base": name}),
                    Runtime.choose(self._config.runtime),
                    revision=revision,
                    learned=folder.base_file() if folder.exists() else None,
                )
        folder.refuse_other_base(self._detector.identity, "The base that was loaded")
        return self._detector

    def task(self, name: str) -> Task:
        with self._lock:
            version = self._folder.version(name)
            if name not in self._tasks or self._tasks[name][0] != version:
                file = self._folder.read(name)
                self._tasks[name] = version, Task.load(self.detector(), file)
            return self._tasks[name][1]

    def ensemble(self, names: Sequence[str], prompts: Sequence[str] = ()) -> Ensemble:
        try:
            wanted = {words: prompt_for(words, {}) for words in map(as_words, prompts)}
        except ValueError as error:
            raise LynxError(str(error)) from None
        with self._lock:
            tasks = list(map(self.task, names))
            if wanted:
                tasks.append(Task.zero_shot(self.detector(), "prompts", wanted, truncate=False))
            if not tasks:
                raise LynxError(
                    f"{self._folder.path} has no tasks. Teach it one with `det-lynx learn`, or give a prompt."
                )
            if self._ensemble is None or self._ensemble.tasks != tasks:
                self._ensemble = Ensemble(tasks)
            return self._ensemble

    def learn(self, material: Material, *, name: str, config: LearnConfig, replace: bool) -> "Lesson":
        from det_lynx.workflows.lesson import teach

        files = self._folder.readable() if self._folder.exists() else []
        earlier = [self.task(one.info.name) for one in files if set(one.info.classes) & set(material.classes)]
        return teach(
            self._folder, self.detector(), earlier, material, name=name, config=config, replace=replace
        )

    def evaluate(self, dataset: Dataset, split: str, samples: Sequence[Sample], out: Path) -> dict[str, Any]:
        from det_lynx.workflows.evaluation import evaluate

        ensemble = self.ensemble(self._folder.chosen(()))
        known = set(ensemble.classes)
        if not known & set(dataset.classes):
            raise LynxError(
                f"The model knows none of the classes in {dataset.root}: {', '.join(dataset.classes)}."
            )
        if unknown := [name for name in dataset.classes if name not in known]:
            log.warning("Not scored, as no task has them: %s.", ", ".join(unknown))
        about = {"data": dataset.root.name, "split": split}
        return evaluate(self.detector(), ensemble.tasks, samples, out, self._config.runtime.cache_gb, about)

    def export(
        self, out: Path, names: Sequence[str], prompts: Sequence[str], threshold: float | None
    ) -> list[str]:
        from det_lynx.inference.export import export

        if (precision := self._config.runtime.precision) == "int8":
            raise LynxError(f"An exported graph is fp32, so leave out runtime.precision={precision}.")
        portable = RuntimeSettings(device="cpu", precision="fp32", engine="torch")
        loaded = LoadedDetector(self._folder, self._config.model_copy(update={"runtime": portable}))
        ensemble = loaded.ensemble(names, prompts)
        export(loaded.detector(), ensemble, out, threshold)
        return ensemble.classes

    def find(
        self, frames: Source, names: Sequence[str], prompts: Sequence[str], threshold: float | None
    ) -> tuple[Found, list[str]]:
        """Each frame's objects, and the classes that they may be."""
        ensemble = self.ensemble(names, prompts)
        found = detect(self.detector(), ensemble, frames, threshold)
        return track(found, "Detecting", frames.total), ensemble.classes
