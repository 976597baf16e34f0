"""The Python interface: one object with the command line's verbs.

Methods import what they need, so that `check` and `convert` never wait for PyTorch.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import replace as replace_fields
from functools import partial
from operator import attrgetter
from os import PathLike
from pathlib import Path
from threading import Event, Lock
from typing import TYPE_CHECKING, Any, TextIO

from det_lynx.backbones.folders import with_folders
from det_lynx.classifier_config import ClassifyConfig
from det_lynx.config import LearnConfig, RunConfig
from det_lynx.config_files import Overrides, load_config
from det_lynx.data.formats.opening import open_dataset
from det_lynx.data.formats.writers import check_writable
from det_lynx.data.media.sources import Input, Source, camera_among, open_source
from det_lynx.data.paths import absolute
from det_lynx.data.records import Objects, Repair
from det_lynx.errors import LynxError
from det_lynx.progress import OnProgress, watched
from det_lynx.proposers.base_file import find_base_file
from det_lynx.store.editing import check_threshold, edited
from det_lynx.store.model_folder import ModelFolder
from det_lynx.store.run_folder import RESULT_FILES
from det_lynx.store.task_file import ClassifierInfo, TaskFile, TaskInfo
from det_lynx.training.learnable import check_updatable
from det_lynx.workflows import datasets
from det_lynx.workflows.findings import Find, Found, findings
from det_lynx.workflows.outputs import Output
from det_lynx.workflows.result import Result

if TYPE_CHECKING:
    from det_lynx.workflows.lesson import Lesson
    from det_lynx.workflows.loaded_classifier import LoadedClassifier
    from det_lynx.workflows.loaded_detector import LoadedDetector

Names = str | Sequence[str]
LARGEST_SIDE = 16_384  # of the images that an exported graph takes


class Model:
    """A model folder, which need not exist until `learn` or `add_task` is called.

    `settings` are config keys, such as {"runtime.device": "cpu"}. The base loads on first use and stays.
    Any number of threads may share a model.
    """

    def __init__(self, path: Path | str, settings: Overrides = ()) -> None:
        self.path = absolute(path)
        self._folder = ModelFolder(self.path)
        self._config = load_config(LearnConfig, settings)
        self._detector: LoadedDetector | None = None
        self._classifier: LoadedClassifier | None = None
        self._loading = Lock()

    def learn(
        self,
        data: Path | str | Sequence[Path | str],
        *,
        name: str,
        val: Path | str | None = None,
        hold_out: bool = True,
        classes: Names | None = None,
        settings: Overrides = (),
        replace: bool = False,
        update: bool = False,
        force: bool = False,
        fast: bool = False,
        unlabelled: Path | str | None = None,
        progress: OnProgress | None = None,
        cancel: Event | None = None,
    ) -> Lesson:
        """Learn the classes of one or more labelled data sets as a new task. Other tasks do not change.

        The task is scored on `val`, whose images never train, or else on the data's own or held-out images.
        Without `hold_out`, data that has no validation split all trains, and gives no score.
        `update` continues the task `name` from these images alone. If that scores clearly worse, it is
        not saved unless `force` is set, and the lesson's `applied` is False.
        `fast` learns a dense head alone. `unlabelled` is a folder of images or videos that it also learns
        from, model-labelled by the base's tail.
        `progress` is called after each small step. Setting `cancel` raises `Cancelled`, and saves nothing.
        """
        config = load_config(LearnConfig, settings, start=self._config)
        shared = attrgetter("base", "network", "verifier.base", "runtime")
        if shared(config) != shared(self._config):
            raise LynxError("base, network, verifier.base and runtime are the model's: give them to Model().")
        if update and (replace or unlabelled is not None):
            raise LynxError(
                f"--update continues a task, so it takes no --{'replace' if replace else 'unlabelled'}."
            )
        if force and not update:
            raise LynxError("--force saves an update that scores worse, so it goes with --update.")
        self._folder.check_name(name, replace=replace or update)
        if old := self._detector_task(name) if update else None:
            name = old.info.name
            check_updatable(old, config, fast=fast)
        footage = () if unlabelled is None else datasets.unlabelled_files(absolute(_path(unlabelled)))
        check_writable([self._folder.task_path(name)], overwrite=True)
        with watched(progress, cancel):
            material = datasets.read_material(
                _paths(data),
                None if classes is None else _listed(classes),
                val=None if val is None else _path(val),
                hold_out=hold_out,
                update_of=old.info.classes if old else None,
            )
            if strays := config.prompts.keys() - self._config.prompts.keys() - set(material.classes):
                raise LynxError(
                    f"prompts.{min(strays)} names none of the classes: {', '.join(material.classes)}."
                )
            from det_lynx.workflows.lesson import Request

            return self._loaded.learn(material, Request(name, config, replace, old, force, fast, footage))

    def predict(self, source: Input | Sequence[Input], **options: Any) -> list[Result]:
        """All the results of `stream`, which lists the options."""
        if camera := camera_among(source):
            raise LynxError(f"{camera.name} never ends, so its results fit no list. Loop over `stream`.")
        return list(self.stream(source, **options))

    def stream(
        self,
        source: Input | Sequence[Input],
        *,
        tasks: Names = (),
        prompts: Names = (),
        threshold: float | None = None,
        fast: bool = False,
        track: bool = False,
        format: str | None = None,
        out: Path | str | TextIO | None = None,
        overwrite: bool = False,
    ) -> Generator[Result]:
        """Yield a result for each image or video frame, in constant memory, and write them if asked.

        `source` is an image (a file, its bytes, a PIL image or an RGB array), a folder, a video, or a list of
        these; or one camera, by its number or its RTSP address.
        All tasks run unless `tasks` names some. Each of `prompts` is a further class for the base to find.
        With no `threshold`, each class has its own. `track` gives a video's objects ids, and counts them.
        `fast` runs each task's dense head alone, and never loads OWL-ViT.
        """
        find, frames = self._finder(tasks, prompts, threshold, fast), open_source(source)
        output = Output(frames, format, out, overwrite=overwrite)
        return output.save(*findings(frames, find, track=track or output.format == "mot"))

    def visualize(
        self,
        source: Input | Sequence[Input],
        *,
        out: Path | str,
        truth: Path | str | None = None,
        tasks: Names = (),
        prompts: Names = (),
        threshold: float | None = None,
        fast: bool = False,
        track: bool = False,
        overwrite: bool = False,
    ) -> list[Result]:
        """Draw the boxes, with those of the data set `truth` dashed.

        `out` is a folder or, for one image or video, may be a file such as boxes.jpg or boxes.mp4.
        Returns only the results of files that could not be read, so that memory stays constant.
        """
        find, frames = self._finder(tasks, prompts, threshold, fast), open_source(source)
        from det_lynx.workflows.overlays import Overlays

        overlays = Overlays(frames, absolute(out), overwrite=overwrite)
        truths: dict[Path, Objects] = {}
        if truth is not None:
            splits = open_dataset(Path(truth)).splits.values()
            truths = {sample.path.resolve(): sample.objects for split in splits for sample in split}
            if not any(path.resolve() in truths for path in frames.files):
                raise LynxError(f"None of these images is in the data set {truth}.")
        found, _ = findings(frames, find, track=track)
        return overlays.save(found, truths)

    def evaluate(
        self,
        data: Path | str,
        *,
        out: Path | str,
        split: str = "val",
        fast: bool = False,
        overwrite: bool = False,
    ) -> dict[str, Any]:
        """Score every task on a data set. Writes a report into `out`, and returns its `metrics.json`."""
        out = absolute(out)
        check_writable([out / name for name in RESULT_FILES], overwrite=overwrite)
        learned = [task.sketch for task in self.tasks() if isinstance(task, TaskInfo)]
        dataset = datasets.open_with_validation(Path(data), learned)
        samples = datasets.verified_split(dataset, split)
        return self._loaded.evaluate(dataset, split, samples, out, fast=fast)

    def export(
        self,
        out: Path | str,
        *,
        tasks: Names = (),
        prompts: Names = (),
        threshold: float | None = None,
        fast: bool = False,
        image_size: tuple[int, int] | None = None,
        overwrite: bool = False,
    ) -> list[str]:
        """Write one ONNX file that gives the boxes of `predict`. Returns the classes, as it numbers them.

        With an `image_size`, as width and height, the graph takes such images and resizes them itself.
        """
        out = absolute(out)
        if out.suffix.lower() != ".onnx":
            raise LynxError(
                f"Export writes one ONNX file, so give it a name such as model.onnx, not {out.name}."
            )
        check_writable([out], overwrite=overwrite)
        if threshold is not None:
            check_threshold(threshold)
        chosen = self._folder.chosen(_listed(tasks))
        size = _size(image_size)
        return self._loaded.export(out, chosen, _listed(prompts), threshold, fast=fast, size=size)

    def tasks(self) -> list[TaskInfo | ClassifierInfo]:
        """Each task's facts. A damaged file is left out, with a warning that names it."""
        return [task.info for task in self._folder.readable()]

    def add_task(self, file: Path | str, *, name: str | None = None, replace: bool = False) -> TaskInfo:
        """Copy a task file into the model, under its own name unless `name` gives another.

        A base file that the task needs is copied too, from beside the task file or from its model's folder.
        """
        path = absolute(file)
        task = TaskFile.read(path)
        task = replace_fields(task, info=with_folders(task.info, path.parent.parent))
        self._folder.refuse_other_base(task.info.base, str(file))
        if isinstance(task.info, ClassifierInfo) and task.info.settings.is_cumulative:
            raise LynxError(
                f"Tasks of {task.info.settings.method} build on each other, so share the whole model."
            )
        info = task.info.model_copy(update={"name": task.info.name if name is None else name})
        base_file = find_base_file(info.base, [path.parent, path.parent.parent, self.path])
        self._folder.add(replace_fields(task, info=info), base_file, replace=replace)
        return info

    def remove_task(self, name: str) -> None:
        """Take a task out of the model. `undo_task` brings it back."""
        self._folder.remove(name)

    def edit_task(
        self,
        name: str,
        *,
        rename: Mapping[str, str] | None = None,
        drop: Names = (),
        thresholds: Mapping[str, float] | None = None,
    ) -> TaskInfo:
        """Rename or drop classes, or set their thresholds, with no training. Two of one name become one."""
        old = self._detector_task(name)
        if not all(isinstance(one, Mapping | None) for one in (rename, thresholds)):
            raise LynxError('rename and thresholds are maps, such as {"cat": "kitten"} and {"cat": 0.5}.')
        info = edited(old.info, rename=rename or {}, drop=_listed(drop), thresholds=thresholds or {})
        self._folder.add(replace_fields(old, info=info), replace=True, based_on=old)
        return info

    def undo_task(self, name: str) -> TaskInfo | ClassifierInfo:
        """Restore the task as it was before its last update, replacement, edit or removal."""
        info: TaskInfo | ClassifierInfo = self._folder.undo(name).info
        return info

    @staticmethod
    def fetch(bases: Names = (), *, model: Path | str | None = None) -> dict[str, Path]:
        """Download `bases` and those of a model's tasks, or else the default ones. Returns their folders."""
        from det_lynx.workflows.fetching import fetch

        return fetch(_listed(bases), None if model is None else absolute(model))

    @staticmethod
    def check(data: Path | str) -> datasets.Checked:
        """Read a data set and its images as `learn` would, and count what it holds."""
        return datasets.check(Path(data))

    @staticmethod
    def convert(
        data: Path | str, *, format: str, out: Path | str, split: str | None = None, overwrite: bool = False
    ) -> list[Repair]:
        """Write a data set in another format. Returns what was repaired or could not be kept."""
        from det_lynx.data.formats.convert import convert_dataset

        dataset = open_dataset(Path(data))
        return dataset.repairs + convert_dataset(
            dataset, format, absolute(out), split=split, overwrite=overwrite
        )

    @staticmethod
    def train(config: Path | str, settings: Overrides = (), *, overwrite: bool = False) -> dict[str, Any]:
        """Run or resume a benchmark from a config file. Returns its `metrics.json`."""
        resolved = load_config(RunConfig, settings, file=config)
        from det_lynx.workflows.incremental import train

        return train(resolved, overwrite=overwrite)

    @staticmethod
    def classify(config: Path | str, settings: Overrides = (), *, overwrite: bool = False) -> dict[str, Any]:
        """Run or resume a classification benchmark from a config file. Returns its `metrics.json`."""
        resolved = load_config(ClassifyConfig, settings, file=config)
        from det_lynx.workflows.classification import classify

        return classify(resolved, overwrite=overwrite)

    @staticmethod
    def register_with_detectron2(
        data: Path | str, *, name: str, tasks: str | list[list[str]] = "5-5-5-5"
    ) -> list[str]:
        """Put a benchmark's splits in Detectron2's `DatasetCatalog`, and return their names there."""
        from det_lynx.workflows.catalog import register_tasks

        return register_tasks(Path(data), name, tasks)

    @property
    def _loaded(self) -> LoadedDetector:
        from det_lynx.workflows.loaded_detector import LoadedDetector

        with self._loading:
            self._detector = self._detector or LoadedDetector(self._folder, self._config)
            return self._detector

    def _detector_task(self, name: str) -> TaskFile:
        if self._folder.classifier():
            raise LynxError(f"{self.path} is a classifier, whose tasks cannot be updated or edited.")
        return self._folder.read(name)

    def _finder(self, tasks: Names, prompts: Names, threshold: float | None, fast: bool) -> Find:
        if threshold is not None:
            check_threshold(threshold)
        chosen = self._folder.chosen(_listed(tasks))
        return partial(self._find, chosen=chosen, prompts=_listed(prompts), threshold=threshold, fast=fast)

    def _find(
        self, frames: Source, chosen: list[str], prompts: list[str], threshold: float | None, fast: bool
    ) -> tuple[Found, list[str]]:
        if not (settings := self._folder.classifier()):
            return self._loaded.find(frames, chosen, prompts, threshold, fast=fast)
        if fast:
            raise LynxError(f"{self.path} is a classifier, which has no --fast.")
        from det_lynx.workflows.loaded_classifier import LoadedClassifier

        with self._loading:
            self._classifier = self._classifier or LoadedClassifier(self._folder, settings, self._config)
        return self._classifier.find(frames, chosen, prompts, threshold)


def _size(size: object) -> tuple[int, int] | None:
    match size:
        case None:
            return None
        case (int(width), int(height)) if min(width, height) > 0 and max(width, height) <= LARGEST_SIDE:
            return width, height
    raise LynxError(f"An image size is a width and a height, each from 1 to {LARGEST_SIDE} px, not {size!r}.")


def _paths(data: Path | str | Iterable[Path | str]) -> list[Path]:
    return list(map(_path, data if isinstance(data, Iterable) and not isinstance(data, str) else [data]))


def _path(data: object) -> Path:
    if not isinstance(data, str | PathLike):
        raise LynxError(f"A data set is given by its path, not as {type(data).__name__}.")
    return Path(data)


def _listed(names: Names | None) -> list[str]:
    if names is None:
        return []
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if strays := [one for one in listed if not isinstance(one, str)]:
        raise LynxError(f"Tasks, classes and prompts are given as text, not as {type(strays[0]).__name__}.")
    return listed
