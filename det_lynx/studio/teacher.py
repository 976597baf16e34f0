"""The Learn button: which images teach a task, and whether it is learned afresh or updated."""

import tempfile
from pathlib import Path
from threading import Event
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from det_lynx.api import Model
from det_lynx.errors import LynxError
from det_lynx.files import write_atomically
from det_lynx.progress import OnProgress
from det_lynx.store.task_file import TaskInfo
from det_lynx.studio.label_store import Entry, LabelStore, count_boxes
from det_lynx.studio.suggester import version_of
from det_lynx.studio.tasks import Tasks


class _Record(BaseModel):
    """What one version of a task has learned from this folder."""

    revisions: dict[str, str] = {}  # by image
    knows_more: bool = True  # it also learned from images that are not here


class ClassChange(BaseModel):
    """A class's AP in percent before and after, where enough images were held out to tell."""

    name: str
    boxes: int
    has_too_few_boxes: bool
    before: float | None
    after: float | None


class Outcome(BaseModel):
    """What the last press of Learn did."""

    task: str
    action: Literal["created", "relearned", "updated", "declined", "undone"]
    images: int
    scored_images: int
    classes: list[ClassChange]


class Teacher:
    """A task that came from this folder alone is learned afresh, so that it forgets a label once mended.

    Any other is updated, so that it keeps what it learned elsewhere.
    """

    def __init__(self, model: Model, tasks: Tasks, store: LabelStore, *, fast: bool) -> None:
        self._model, self._tasks, self._store = model, tasks, store
        self._options: dict[str, Any] = {"fast": True} if fast else {}
        self.outcome: Outcome | None = None
        self._version = ""  # of the task that `outcome` speaks of

    def unlearned(self, task: TaskInfo | None) -> int:
        """How many images were marked done, changed or reopened since the task last learned."""
        record, done = self._record(task), self._store.done()
        reopened = 0 if record.knows_more else len(record.revisions.keys() - done.keys())
        return len(_new(done, record)) + reopened

    def learn(self, name: str, progress: OnProgress, cancel: Event, *, force: bool = False) -> None:
        self.outcome = None
        task, done = self._tasks.find(name), self._store.done()
        record = self._record(task)
        is_update = task is not None and record.knows_more
        entries = _new(done, record) if is_update else done
        if not (boxed := list(count_boxes(done.values()))):
            raise LynxError("No image that is marked done has a box, so there is nothing to learn from.")
        if not entries:
            raise LynxError(f"The task {name!r} has learned from every image that is done.")
        if task and is_update:
            taught = count_boxes(entries.values())
            classes = [label for label in boxed if label in taught or label in task.classes]
            how: dict[str, Any] = {"update": True, "force": force, "classes": classes}
        else:
            how = {"replace": task is not None}
        with tempfile.TemporaryDirectory(prefix="det-lynx-") as data:
            self._store.write_dataset(entries, Path(data))
            lesson = self._model.learn(
                data, name=name, progress=progress, cancel=cancel, **how, **self._options
            )
        applied = getattr(lesson, "applied", True)
        if applied and (learned := self._tasks.find(name)):
            self._version = version_of(learned)
            revisions = {image: entry.revision for image, entry in done.items()}
            record = _Record(revisions=revisions, knows_more=is_update)
            write_atomically(self._record_file(learned), record.model_dump_json())
        self.outcome = Outcome(
            task=name,
            action="created"
            if not task
            else "relearned"
            if not is_update
            else "updated"
            if applied
            else "declined",
            images=lesson.training_images,
            scored_images=lesson.validation_images,
            classes=[
                ClassChange(
                    name=one.name,
                    boxes=one.training_boxes,
                    has_too_few_boxes=one.has_too_few_boxes,
                    before=one.ap_before,
                    after=one.ap_after,
                )
                for one in lesson.classes
            ],
        )

    def undo(self) -> None:
        outcome = self.outcome
        if not outcome or outcome.action in ("declined", "undone"):
            raise LynxError("There is no lesson to undo.")
        if not (task := self._tasks.find(outcome.task)) or version_of(task) != self._version:
            raise LynxError(f"The task {outcome.task!r} has changed since, so this lesson cannot be undone.")
        (self._model.remove_task if outcome.action == "created" else self._model.undo_task)(outcome.task)
        outcome.action = "undone"

    def _record(self, task: TaskInfo | None) -> _Record:
        try:
            return _Record.model_validate_json(self._record_file(task).read_bytes()) if task else _Record()
        except (FileNotFoundError, ValidationError):
            return _Record()

    def _record_file(self, task: TaskInfo) -> Path:
        return self._store.folder / ".lessons" / f"{version_of(task)}.json"


def _new(done: dict[str, Entry], record: _Record) -> dict[str, Entry]:
    return {name: entry for name, entry in done.items() if record.revisions.get(name) != entry.revision}
