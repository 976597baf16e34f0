"""A model's tasks as the studio needs them: the model may not exist yet, and files come as uploads."""

import re
import tempfile
from pathlib import Path

from det_lynx.api import Model
from det_lynx.data.paths import folded
from det_lynx.errors import LynxError
from det_lynx.server.served_model import retried
from det_lynx.store.model_folder import ModelFolder
from det_lynx.store.task_file import TaskInfo


class Tasks:
    """Lists, adds and hands out a detector's tasks."""

    def __init__(self, model: Model) -> None:
        self._model, self._folder = model, ModelFolder(model.path)
        self._listed: tuple[object, list[TaskInfo]] = None, []
        if self._folder.exists() and self._folder.classifier():
            raise LynxError(f"{model.path} is a classifier, and the studio teaches detectors.")
        if model.path.exists() and not model.path.is_dir():
            raise LynxError(f"{model.path} is a file. Give a model's folder, or a name for a new one.")

    def all(self) -> list[TaskInfo]:
        """Read again only when a file has changed, since the page asks every few seconds."""
        versions = retried(lambda: [(name, self._folder.version(name)) for name in self._folder.names()])
        if versions != self._listed[0]:
            tasks = retried(self._model.tasks) if versions else []
            self._listed = versions, [task for task in tasks if isinstance(task, TaskInfo)]
        return self._listed[1]

    def find(self, name: str) -> TaskInfo | None:
        return next((task for task in self.all() if folded(task.name) == folded(name)), None)

    def check_name(self, name: str) -> None:
        self._folder.check_name(name, replace=True)

    def content(self, name: str) -> bytes:
        return self._folder.task_path(self._folder.require(name)).read_bytes()

    def add(self, content: bytes) -> str:
        """Returns the task's name."""
        with tempfile.TemporaryDirectory(prefix="det-lynx-") as folder:
            file = Path(folder, "upload", "task.safetensors")  # `add_task` looks for files two folders up
            file.parent.mkdir()
            file.write_bytes(content)
            try:
                return self._model.add_task(file).name
            except LynxError as error:
                cause = str(error).replace(f"The task file {file}", "The file").replace(str(file), "The file")
                raise LynxError(re.sub("Pick another name.*", "Remove it first.", cause)) from None
