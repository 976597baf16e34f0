"""A model on disk: `model.json` names the base, and each file in `tasks/` is a task.

No list of tasks is kept, so every change is one atomic rename, and a crash cannot leave two
files that disagree.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel

from det_lynx.backbones.folders import remember_folders, with_folders
from det_lynx.backbones.hub import same_base
from det_lynx.backbones.identity import BaseIdentity
from det_lynx.classifier_config import ClassifierSettings
from det_lynx.config import LearnConfig
from det_lynx.data.paths import folded
from det_lynx.errors import LynxError
from det_lynx.files import PARTIAL_PREFIX, replacing, write_atomically
from det_lynx.progress import log
from det_lynx.proposers.base_file import BaseFile, find_base_file
from det_lynx.store.history import History
from det_lynx.store.task_file import FORMAT_VERSION, ClassifierInfo, TaskFile, TaskInfo, refuse_newer_format

SUFFIX = ".safetensors"
TASK_NAME = re.compile(r"\w([\w .+-]{0,48}\w)?")


class _Manifest(BaseModel):
    format_version: int
    base: BaseIdentity | None  # None while every task was learned with `fast`
    classifier: ClassifierSettings | None = None


class ModelFolder:
    """Reads and changes a model's tasks. Without `keeps_history`, a task that is replaced is gone."""

    def __init__(self, path: Path, *, keeps_history: bool = True) -> None:
        self.path = path
        self._history, self._keeps_history = History(path / "history"), keeps_history
        self._manifest = path / "model.json"

    def exists(self) -> bool:
        return self._manifest.is_file()

    def base(self) -> BaseIdentity | None:
        return with_folders(self._read_manifest(), self.path).base

    def classifier(self) -> ClassifierSettings | None:
        """None for a detector."""
        return self._read_manifest().classifier

    def _read_manifest(self) -> _Manifest:
        if not self.exists():
            hint = f" Did you mean {self.path / 'model'}?" if (self.path / "model").is_dir() else ""
            raise LynxError(f"{self.path} is not a model folder: it has no model.json.{hint}")
        try:
            manifest = json.loads(self._manifest.read_bytes())
            refuse_newer_format(manifest["format_version"], self._manifest)
            return _Manifest.model_validate(manifest)
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            raise LynxError(
                f"{self._manifest} is damaged, or is not det-lynx's. The files in tasks/ stand alone: "
                "`det-lynx tasks add` puts them in a new model."
            ) from error

    def base_file(self) -> BaseFile | None:
        """The part of the base that this model keeps itself, if it has one."""
        return find_base_file(self.base(), [self.path]) if self.exists() else None

    def checkpoint(self, config: LearnConfig) -> tuple[str, str | None]:
        """The name and hub revision of the pretrained network: the model's own, unless `config` names one."""
        if "base" in config.model_fields_set or not (self.exists() and (base := self.base())):
            return config.base, None
        published = learned.info.backbone if (learned := self.base_file()) else base
        return published.name, published.revision

    def prepare_for(self, info: TaskInfo | ClassifierInfo, base_file: BaseFile | None) -> None:
        """Create the model for this task if it is missing, and refuse the task if it does not fit."""
        classifier = _classifier_of(info)
        self.path.mkdir(parents=True, exist_ok=True)
        with self._lock:
            self._refuse_misfit(info)
            remember_folders(info, self.path)
            if base_file:
                remember_folders(base_file.info, self.path)
            if base_file and not (self.path / base_file.identity.name).exists():
                write_atomically(self.path / base_file.identity.name, base_file.content)
            if not self.exists() or (info.base and not self.base()):
                manifest = _Manifest(format_version=FORMAT_VERSION, base=info.base, classifier=classifier)
                text = manifest.model_dump_json(indent=2, exclude=None if classifier else {"classifier"})
                write_atomically(self._manifest, text + "\n")

    def _refuse_misfit(self, info: TaskInfo | ClassifierInfo) -> None:
        self.refuse_other_base(info.base, f"The task {info.name!r}")
        if self.exists() and self.classifier() != _classifier_of(info):
            raise LynxError(f"The task {info.name!r} has another method or adapter than {self.path}.")
        self._refuse_other_verifier(info)

    def _refuse_other_verifier(self, info: TaskInfo | ClassifierInfo) -> None:
        if not (isinstance(info, TaskInfo) and info.vit):
            return
        for name in set(self.names()) - {self._find(info.name)}:
            try:
                own = self.read(name).info.vit
            except LynxError:  # a damaged task needs nothing
                continue
            if own and not same_base(own, info.vit):
                raise LynxError(
                    f"The task {info.name!r} needs the verifier {info.vit}, but {self.path} has {own}."
                )
            if own:
                return

    def task_path(self, name: str) -> Path:
        return self.path / "tasks" / f"{name}{SUFFIX}"

    def version(self, name: str) -> object:
        """Changes whenever the task's file does."""
        status = self.task_path(name).stat()
        return status.st_ino, status.st_mtime_ns, status.st_size

    def names(self) -> list[str]:
        return sorted(path.stem for path in (self.path / "tasks").glob(f"[!.]*{SUFFIX}"))

    def chosen(self, names: Sequence[str]) -> list[str]:
        """These tasks, once each and as the model spells them, or all if there are no names."""
        self.base()
        return list(dict.fromkeys(map(self.require, names))) or self.names()

    def read(self, name: str) -> TaskFile[Any]:
        name = self.require(name)
        task = TaskFile.read(self.task_path(name))
        self.refuse_other_base(task.info.base, str(self.task_path(name)))
        # A file that was renamed or copied in by hand goes by its file name.
        return replace(task, info=with_folders(task.info, self.path).model_copy(update={"name": name}))

    def readable(self) -> list[TaskFile[Any]]:
        """Every task that opens, with a notice for each that does not."""
        tasks = []
        for name in self.chosen(()):
            try:
                tasks.append(self.read(name))
            except LynxError as error:
                log.warning("%s Replace it with --replace, or delete it with `det-lynx tasks remove`.", error)
        return tasks

    def refuse_other_base(self, base: BaseIdentity | None, what: str) -> None:
        if base and self.exists() and (own := self.base()) and not same_base(own, base):
            raise LynxError(f"{what} needs the base {base}, but {self.path} is built on {own}.")

    def check_name(self, name: str, *, replace: bool) -> None:
        """Refuse a name that cannot be added. Called before learning too, so that no work is wasted."""
        if not (isinstance(name, str) and TASK_NAME.fullmatch(name)):
            raise LynxError(
                f"{name!r} cannot name a task. Use up to 50 letters, digits and underscores, "
                "with spaces, dots, + or - between them."
            )
        if not replace and (taken := self._find(name)):
            raise LynxError(
                f"{self.path} already has a task {taken!r}. Pick another name, or use --update or --replace."
            )

    def add(
        self,
        task: TaskFile[Any],
        base_file: BaseFile | None = None,
        *,
        replace: bool = False,
        based_on: TaskFile[Any] | None = None,
    ) -> Path:
        """Store a task, creating the model if it is missing. The version that it replaces is kept for `undo`.

        With `based_on`, as `read` gave it, the task is refused unless that is still the stored version.
        """
        name = task.info.name
        self.check_name(name, replace=replace)
        self.prepare_for(task.info, base_file)
        with self._lock:
            self.check_name(name, replace=replace)
            if based_on and not (self._find(name) and self.read(name).to_bytes() == based_on.to_bytes()):
                raise LynxError(
                    f"Another command changed or removed the task {name!r} meanwhile, so nothing was saved. "
                    "Run this one again."
                )
            with self._changing(self._find(name) or name) as path, replacing(path) as partial:
                partial.write_bytes(task.to_bytes())
                if self._keeps_history and path.exists():
                    self._history.copy_in(path)
        return path

    def remove(self, name: str) -> None:
        """The task's file is kept for `undo`."""
        if (classifier := self.classifier()) and classifier.is_cumulative:
            raise LynxError(
                f"Tasks of the method {classifier.method} build on each other, so none can be removed."
            )
        self.require(name)  # before the lock's file is made
        with self._lock, self._changing(self.require(name)) as path:
            self._history.move_in(path)

    def undo(self, name: str) -> TaskFile[Any]:
        """Bring back the file that the task had before its last change or its removal."""
        self.base()
        if not self._history.latest(name):
            raise self._nothing_to_undo(name)
        with self._lock:
            if present := self._find(name):
                self._history.tidy(self.task_path(present))
            if not (earlier := self._history.latest(name)):
                raise self._nothing_to_undo(name)
            name = present or earlier.name
            try:
                info = TaskFile.read(earlier.path).info.model_copy(update={"name": name})
            except LynxError as error:
                raise LynxError(f"{error} To go back past that version, delete its file.") from error
            self._refuse_misfit(info)
            self._history.restore(earlier, self.task_path(name))
            return self.read(name)

    def _nothing_to_undo(self, name: str) -> LynxError:
        return LynxError(
            f"{self.path} keeps no earlier version of the task {self.require(name)!r}. "
            "To delete the task, use `det-lynx tasks remove`."
        )

    @contextmanager
    def _changing(self, name: str) -> Iterator[Path]:
        """Yield the task's file, with nothing left of an earlier crash, and then bound the history."""
        path = self.task_path(name)
        for left_by_a_crash in path.parent.glob(f"{PARTIAL_PREFIX}*"):
            left_by_a_crash.unlink()
        self._history.tidy(path)
        yield path
        self._history.tidy(path)

    @property
    def _lock(self) -> FileLock:
        return FileLock(self.path / ".lock")

    def _find(self, name: str) -> str | None:
        """Names that macOS or Windows would take for one file count as one name everywhere."""
        names = self.names()
        return name if name in names else next((own for own in names if folded(own) == folded(name)), None)

    def require(self, name: str) -> str:
        self.base()
        if found := self._find(name):
            return found
        raise LynxError(f"{self.path} has no task {name!r}. Its tasks: {', '.join(self.names()) or 'none'}.")


def _classifier_of(info: TaskInfo | ClassifierInfo) -> ClassifierSettings | None:
    return info.settings if isinstance(info, ClassifierInfo) else None
