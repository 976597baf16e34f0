"""A model folder in memory. The base loads once, and a task again whenever its file changes."""

from collections.abc import Sequence
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING, Any

from det_lynx.config import LearnConfig, RuntimeSettings, as_words, prompt_for
from det_lynx.data.media.sources import Source
from det_lynx.data.paths import folded
from det_lynx.data.records import Dataset, Sample
from det_lynx.errors import LynxError
from det_lynx.hardware import Runtime
from det_lynx.inference.networks import Networks
from det_lynx.inference.pipeline import Pipeline
from det_lynx.inference.stream import detect
from det_lynx.inference.tasks import Size, Task
from det_lynx.progress import log, track
from det_lynx.proposers.protocol import Proposer
from det_lynx.store.model_folder import ModelFolder
from det_lynx.workflows.datasets import Material
from det_lynx.workflows.findings import Found

if TYPE_CHECKING:
    from det_lynx.workflows.lesson import Lesson, Request

REMEMBERED_PIPELINES = 8


class LoadedDetector:
    """Does the API's work for a detector, on networks that stay loaded. Threads may share it."""

    def __init__(self, folder: ModelFolder, config: LearnConfig) -> None:
        self._folder, self._config = folder, config
        self._networks: Networks | None = None
        self._tasks: dict[tuple[str, bool], tuple[object, Task]] = {}  # each with its file's version
        self._pipelines: dict[object, Pipeline] = {}  # the last that ran, since pooling statistics takes time
        self._lock = RLock()

    def networks(self) -> Networks:
        folder = self._folder
        if folder.exists() and folder.classifier():
            raise LynxError(f"{folder.path} is a classifier, which can only predict and visualize.")
        with self._lock:
            if self._networks is None:
                runtime = Runtime.choose(self._config.runtime)
                self._networks = Networks(lambda: self._open_base(runtime), self._config.verifier, runtime)
        if base := self._networks.loaded_base:
            folder.refuse_other_base(base.identity, "The base that was loaded")
        return self._networks

    def _open_base(self, runtime: Runtime) -> Proposer:
        from det_lynx.proposers.bases import open_proposer

        name, revision = self._folder.checkpoint(self._config)
        config = self._config.model_copy(update={"base": name})
        base = open_proposer(config, runtime, revision=revision, learned=self._folder.base_file())
        self._folder.refuse_other_base(base.identity, "The base that was loaded")
        return base

    def task(self, name: str, *, fast: bool = False) -> Task:
        with self._lock:
            version, key = self._folder.version(name), (name, fast)
            if key not in self._tasks or self._tasks[key][0] != version:
                file = self._folder.read(name)
                self._tasks[key] = version, Task.load(self.networks(), file, fast=fast)
            return self._tasks[key][1]

    def pipeline(self, names: Sequence[str], prompts: Sequence[str] = (), *, fast: bool = False) -> Pipeline:
        try:
            wanted = {words: prompt_for(words, {}) for words in map(as_words, prompts)}
        except ValueError as error:
            raise LynxError(str(error)) from None
        if wanted and fast:
            raise LynxError("A prompt needs OWL-ViT, which --fast never loads. Leave out one of the two.")
        with self._lock:
            present = set(self._folder.names())
            self._tasks = {key: one for key, one in self._tasks.items() if key[0] in present}
            key = tuple(self.task(name, fast=fast) for name in names), tuple(wanted)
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

    def learn(self, material: Material, request: "Request") -> "Lesson":
        from det_lynx.workflows.lesson import teach

        networks, old = self.networks(), request.update_of  # refuses a classifier
        infos = [one.info for one in self._folder.readable()] if self._folder.exists() else []
        # Tasks can only be compared by one network's descriptions, so a model keeps its first.
        if used := next((info.vit for info in infos if info.vit), None):
            networks.vit(used)
        classes = {*material.classes, *(old.info.classes if old else ())}
        earlier = [
            self.task(info.name, fast=request.fast)
            for info in infos
            if classes.intersection(info.classes) and (info.dense or not request.fast)
        ]
        sizes = {
            info.dense.size for info in infos if info.dense and folded(info.name) != folded(request.name)
        }
        return teach(self._folder, networks, earlier, material, request, sizes)

    def evaluate(
        self, dataset: Dataset, split: str, samples: Sequence[Sample], out: Path, *, fast: bool
    ) -> dict[str, Any]:
        from det_lynx.workflows.evaluation import evaluate

        pipeline = self.pipeline(self._folder.chosen(()), fast=fast)
        known = set(pipeline.classes)
        if not known & set(dataset.classes):
            raise LynxError(
                f"The model knows none of the classes in {dataset.root}: {', '.join(dataset.classes)}."
            )
        if unknown := [name for name in dataset.classes if name not in known]:
            log.warning("Not scored, as no task has them: %s.", ", ".join(unknown))
        about = {"data": dataset.root.name, "split": split}
        return evaluate(
            self.networks(),
            pipeline.tasks,
            samples,
            out,
            self._config.runtime.cache_gb,
            about,
            fast=fast or not self._folder.base(),
        )

    def export(
        self,
        out: Path,
        names: Sequence[str],
        prompts: Sequence[str],
        threshold: float | None,
        *,
        fast: bool,
        size: Size | None,
    ) -> list[str]:
        from det_lynx.inference.export import export

        if (precision := self._config.runtime.precision) == "int8":
            raise LynxError(f"An exported graph is fp32, so leave out runtime.precision={precision}.")
        portable = RuntimeSettings(device="cpu", precision="fp32", engine="torch")
        loaded = LoadedDetector(self._folder, self._config.model_copy(update={"runtime": portable}))
        pipeline = loaded.pipeline(names, prompts, fast=fast)
        learned_on = (self._folder.read(name).info.image_size for name in names)
        width, height = export(pipeline, out, threshold, size or next(filter(None, learned_on), None))
        log.info("The graph takes images of %d × %d px.", width, height)
        return pipeline.classes

    def find(
        self,
        frames: Source,
        names: Sequence[str],
        prompts: Sequence[str],
        threshold: float | None,
        *,
        fast: bool = False,
    ) -> tuple[Found, list[str]]:
        """Each frame's objects, and the classes that they may be."""
        pipeline = self.pipeline(names, prompts, fast=fast)
        self.networks()  # the folder may now hold a model on another base
        found = detect(pipeline, frames, threshold)
        return track(found, "Detecting", frames.total), pipeline.classes
