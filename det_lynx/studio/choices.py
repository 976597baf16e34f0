"""What the user has chosen for a folder, which is kept beside its labels."""

from pathlib import Path
from threading import Lock
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from det_lynx.errors import LynxError
from det_lynx.files import write_atomically
from det_lynx.server.limits import MAX_PROMPT_LENGTH
from det_lynx.studio.labels import ClassName


class Choices(BaseModel):
    """The task that Learn teaches, the classes that were typed, and the tasks that make no suggestions."""

    task: str | None = None
    classes: list[str] = []
    switched_off: list[str] = []


class Change(BaseModel):
    """An edit to `Choices`, sent in place of the whole so that two tabs do not undo each other."""

    task: str | None = None
    add_class: Annotated[ClassName, Field(max_length=MAX_PROMPT_LENGTH)] | None = None
    remove_class: str | None = None
    switch_off: str | None = None
    switch_on: str | None = None


class ChoicesFile:
    """Keeps `Choices` on disk. Its `value` changes only once the file has."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, Lock()
        self.value = Choices()
        if path.exists():
            try:
                self.value = Choices.model_validate_json(path.read_bytes())
            except ValidationError:
                raise LynxError(f"{path} is damaged. It holds no labels, so it is safe to delete.") from None

    def apply(self, change: Change) -> None:
        with self._lock:
            changed = Choices(
                task=change.task or self.value.task,
                classes=_edited(self.value.classes, change.add_class, change.remove_class),
                switched_off=_edited(self.value.switched_off, change.switch_off, change.switch_on),
            )
            write_atomically(self._path, changed.model_dump_json(indent=1))
            self.value = changed


def _edited(names: list[str], added: str | None, removed: str | None) -> list[str]:
    return [name for name in dict.fromkeys([*names, added]) if name is not None and name != removed]
