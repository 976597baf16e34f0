"""A model folder in memory. The base loads once, and a task again whenever its file changes."""

from collections.abc import Sequence

from det_lynx.config import LearnConfig, prompt_for
from det_lynx.data.media.sources import Source
from det_lynx.detectors.bases import open_detector
from det_lynx.detectors.protocol import Detector
from det_lynx.errors import LynxError
from det_lynx.hardware import Runtime
from det_lynx.inference.ensemble import Ensemble
from det_lynx.inference.stream import detect
from det_lynx.inference.tasks import Task
from det_lynx.progress import track
from det_lynx.store.model_folder import ModelFolder
from det_lynx.workflows.outputs import Found


class LoadedDetector:
    def __init__(self, folder: ModelFolder, config: LearnConfig) -> None:
        self._folder, self._config = folder, config
        self._detector: Detector | None = None
        self._tasks: dict[str, tuple[object, Task]] = {}  # each with its file's version
        self._ensemble: Ensemble | None = None  # the last that ran, since its rules take time to work out

    def detector(self) -> Detector:
        folder = self._folder
        if folder.exists() and folder.classifier():
            raise LynxError(f"{folder.path} is a classifier, which can only predict and visualize.")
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
        version = self._folder.version(name)
        if name not in self._tasks or self._tasks[name][0] != version:
            file = self._folder.read(name)
            self._tasks[name] = version, Task.load(self.detector(), file)
        return self._tasks[name][1]

    def ensemble(self, names: Sequence[str], prompts: Sequence[str] = ()) -> Ensemble:
        tasks = list(map(self.task, names))
        if wanted := {text.strip(): prompt_for(text, {}) for text in prompts}:
            if "" in wanted:
                raise LynxError("A prompt cannot be blank.")
            tasks.append(Task.zero_shot(self.detector(), "prompts", wanted, truncate=False))
        if not tasks:
            raise LynxError(
                f"{self._folder.path} has no tasks. Teach it one with `det-lynx learn`, or give a prompt."
            )
        if self._ensemble is None or self._ensemble.tasks != tasks:
            self._ensemble = Ensemble(tasks)
        return self._ensemble

    def find(
        self, frames: Source, names: Sequence[str], prompts: Sequence[str], threshold: float | None
    ) -> tuple[Found, list[str]]:
        """Each frame's objects, and the classes that they may be."""
        ensemble = self.ensemble(names, prompts)
        found = detect(self.detector(), ensemble, frames, threshold)
        return track(found, "Detecting", frames.total), ensemble.classes
