"""The earlier versions of a model's tasks, as the files that they were. Callers hold the model's lock."""

import re
from pathlib import Path
from typing import NamedTuple

from det_lynx.data.paths import folded
from det_lynx.files import PARTIAL_PREFIX, write_atomically

MOST_STEPS = 10  # of each task
MOST_BYTES = 200 * 10**6  # of the whole model, but the latest step stays whatever its size
_FILE_NAME = re.compile(r"([0-9]+)-(.+)\.safetensors")


class Earlier(NamedTuple):
    """One kept version."""

    number: int  # counts the changes to all of the model's tasks
    name: str
    path: Path


class History:
    """The files that `undo` restores.

    Each one's name holds its place in the order, so there is no list that a crash could leave wrong.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        self.undone = path / "undone.safetensors"  # what the last undo took away

    def latest(self, name: str) -> Earlier | None:
        return next(iter(self._of(name)), None)

    def copy_in(self, task: Path) -> None:
        """Keep a task's file that is about to be replaced."""
        write_atomically(self._next_path(task), task.read_bytes())

    def move_in(self, task: Path) -> None:
        """Remove a task and keep its file, in one step."""
        self._path.mkdir(exist_ok=True)
        task.replace(self._next_path(task))

    def restore(self, earlier: Earlier, task: Path) -> None:
        if task.exists():
            write_atomically(self.undone, task.read_bytes())
        task.parent.mkdir(exist_ok=True)
        earlier.path.replace(task)

    def tidy(self, task: Path) -> None:
        """Delete what is past the bounds, and the copy from a change that did not finish or did nothing."""
        for partial in self._path.glob(f"{PARTIAL_PREFIX}*"):
            partial.unlink()
        if (last := self.latest(task.stem)) and task.exists() and last.path.read_bytes() == task.read_bytes():
            last.path.unlink()
        for old in self._of(task.stem)[MOST_STEPS:]:
            old.path.unlink()
        room = MOST_BYTES
        for place, one in enumerate(self._newest_first()):
            room -= one.path.stat().st_size
            if room < 0 and place:
                one.path.unlink()

    def _of(self, name: str) -> list[Earlier]:
        return [one for one in self._newest_first() if folded(one.name) == folded(name)]

    def _newest_first(self) -> list[Earlier]:
        matches = ((_FILE_NAME.fullmatch(path.name), path) for path in self._path.glob("*"))
        return sorted(
            (Earlier(int(found[1]), found[2], path) for found, path in matches if found), reverse=True
        )

    def _next_path(self, task: Path) -> Path:
        number = 1 + max((one.number for one in self._newest_first()), default=0)
        return self._path / f"{number:04}-{task.name}"
