"""A model folder in memory. The base loads once, and a task again whenever its file changes."""

from collections.abc import Sequence
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING, Any

from det_lynx.config import LearnConfig, RuntimeSettings, as_words, prompt_for
from det_lynx.data.media.sources import Source
from det_lynx.data.records import Dataset, Sample
from det_lynx.errors import LynxError
from det_lynx.hardware import Runtime
from det_lynx.inference.networks import Networks
from det_lynx.inference.pipeline import Pipeline
from det_lynx.inference.stream import detect
from det_lynx.inference.tasks import Task
from det_lynx.progress import log, track
from det_lynx.proposers.bases import open_proposer
from det_lynx.store.model_folder import ModelFolder
from det_lynx.workflows.datasets import Material
from det_lynx.workflows.findings import Found

if TYPE_CHECKING:
    from det_lynx.workflows.lesson import Lesson

REMEMBERED_PIPELINES = 8


class LoadedDetector:
    """Any number of threads may share it."""

    def __init__(self, folder: ModelFolder, config: LearnConfig) -> None:
        self._folder, self._config = folder, config
        self._networks: Networks | None = None
        self._tasks: dict[str, tuple[object, Task]] = {}  # each with its file's version
        self._pipelines: dict[object, Pipeline] = {}  # the last that ran, since pooling statistics takes time
        self._lock = RLock()

    def networks(self) -> Networks:
        folder = self._folder
        if folder.exists() and folder.classifier():
            raise LynxError(f"{folder.path} is a classifier, which can only predict and visualize.")
        with self._lock:
            if self._networks is None:
                name, revision = folder.checkpoint(self._config)
                proposer = open_proposer(
                    self._config.model_copy(update={"base": name}),
                    Runtime.choose(self._config.runtime),
                    revision=revision,
                    learned=folder.base_file() if folder.exists() else None,
                )
                self._networks = Networks(proposer, self._config.verifier)
        folder.refuse_other_base(self._networks.proposer.identity, "The base that was loaded")
        return self._networks

    def task(self, name: str) -> Task:
        with self._lock:
            version = self._folder.version(name)
            if name not in self._tasks or self._tasks[name][0] != version:
                file = self._folder.read(name)
                self._tasks[name] = version, Task.load(self.networks(), file)
            return self._tasks[name][1]

    def pipeline(self, names: Sequence[str], prompts: Sequence[str] = ()) -> Pipeline:
        try:
            wanted = {words: prompt_for(words, {}) for words in map(as_words, prompts)}
        except ValueError as error:
            raise LynxError(str(error)) from None
        with self._lock:
            self._tasks = {name: self._tasks[name] for name in self._folder.names() if name in self._tasks}
            key = tuple(map(self.task, names)), tuple(wanted)
            if not any(key):
                raise LynxError(
                    f"{self._folder.path} has no tasks. Teach it one with `det-lynx learn`, or give a prompt."
                )
            if (pipeline := self._pipelines.pop(key, None)) is None:
                asked = (
                    [Task.zero_shot(self.networks().proposer, "prompts", wanted, truncate=False)]
                    if wanted
                    else []
                )
                pipeline = Pipeline([*key[0], *asked])
            self._pipelines = dict(list(self._pipelines.items())[1 - REMEMBERED_PIPELINES :]) | {
                key: pipeline
            }
            return pipeline

    def learn(self, material: Material, *, name: str, config: LearnConfig, replace: bool) -> "Lesson":
        from det_lynx.workflows.lesson import teach

        self.networks()  # refuses a classifier
        files = self._folder.readable() if self._folder.exists() else []
        # Tasks can only be compared by one network's descriptions, so a model keeps its first.
        if used := next((one.info.verifier for one in files if one.info.verifier), None):
            self.networks().describer(used.base)
        earlier = [self.task(one.info.name) for one in files if set(one.info.classes) & set(material.classes)]
        return teach(
            self._folder, self.networks(), earlier, material, name=name, config=config, replace=replace
        )

    def evaluate(self, dataset: Dataset, split: str, samples: Sequence[Sample], out: Path) -> dict[str, Any]:
        from det_lynx.workflows.evaluation import evaluate

        pipeline = self.pipeline(self._folder.chosen(()))
        known = set(pipeline.classes)
        if not known & set(dataset.classes):
            raise LynxError(
                f"The model knows none of the classes in {dataset.root}: {', '.join(dataset.classes)}."
            )
        if unknown := [name for name in dataset.classes if name not in known]:
            log.warning("Not scored, as no task has them: %s.", ", ".join(unknown))
        about = {"data": dataset.root.name, "split": split}
        return evaluate(self.networks(), pipeline.tasks, samples, out, self._config.runtime.cache_gb, about)

    def export(
        self, out: Path, names: Sequence[str], prompts: Sequence[str], threshold: float | None
    ) -> list[str]:
        from det_lynx.inference.export import export

        if (precision := self._config.runtime.precision) == "int8":
            raise LynxError(f"An exported graph is fp32, so leave out runtime.precision={precision}.")
        portable = RuntimeSettings(device="cpu", precision="fp32", engine="torch")
        loaded = LoadedDetector(self._folder, self._config.model_copy(update={"runtime": portable}))
        pipeline = loaded.pipeline(names, prompts)
        export(loaded.networks(), pipeline, out, threshold)
        return pipeline.classes

    def find(
        self, frames: Source, names: Sequence[str], prompts: Sequence[str], threshold: float | None
    ) -> tuple[Found, list[str]]:
        """Each frame's objects, and the classes that they may be."""
        pipeline = self.pipeline(names, prompts)
        found = detect(self.networks(), pipeline, frames, threshold)
        return track(found, "Detecting", frames.total), pipeline.classes
