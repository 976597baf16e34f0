"""The Learn button: which images teach a task, and whether it is learned afresh or updated."""

import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from threading import Event

from pydantic import BaseModel, ValidationError

from det_lynx.api import Model
from det_lynx.data.splits import VALIDATION_SHARE
from det_lynx.errors import LynxError
from det_lynx.evaluation.intervals import FEWEST_SCENES
from det_lynx.evaluation.mistakes import Confusion
from det_lynx.files import write_atomically
from det_lynx.progress import OnProgress, track, watched
from det_lynx.store.task_file import TaskInfo
from det_lynx.studio.label_store import Entry, LabelStore, count_boxes
from det_lynx.studio.outcome import Action, ClassChange, Outcome, confusion_of
from det_lynx.studio.suggester import Search, Suggester, version_of
from det_lynx.studio.tasks import Tasks

MOST_CHECKED = 16  # images, which add a few seconds to a lesson


class _Record(BaseModel):
    """What one version of a task has learned from this folder."""

    revisions: dict[str, str] = {}  # by image
    knows_more: bool = True  # it also learned from images that are not here

    def new_among(self, done: dict[str, Entry]) -> dict[str, Entry]:
        return {name: entry for name, entry in done.items() if self.revisions.get(name) != entry.revision}


class Teacher:
    """A task that came from this folder alone is learned afresh, so that it forgets a label once mended.

    Any other is updated, so that it keeps what it learned elsewhere.
    """

    def __init__(self, model: Model, tasks: Tasks, store: LabelStore, suggester: Suggester) -> None:
        self._model, self._tasks, self._store, self._suggester = model, tasks, store, suggester
        self.outcome: Outcome | None = None
        self._version = ""  # of the task that `outcome` speaks of

    def unlearned(self, task: TaskInfo | None) -> int:
        """How many images were marked done, changed or reopened since the task last learned."""
        record, done = self._record(task), self._store.done()
        reopened = 0 if record.knows_more else len(record.revisions.keys() - done.keys())
        return len(record.new_among(done)) + reopened

    def learn(self, name: str, progress: OnProgress, cancel: Event, *, force: bool = False) -> None:
        task, done = self._tasks.find(name), self._store.done()
        record = self._record(task)
        new, is_update = record.new_among(done), task is not None and record.knows_more
        entries = new if is_update else done
        classes = _spoken_of(task, new, done) if task and is_update else list(count_boxes(done.values()))
        if not (entries and classes):
            raise LynxError("There is nothing to learn from. Draw some boxes, and mark their images as done.")
        if "train" not in map(self._store.split_of, entries):
            raise LynxError(
                "The images to learn from are all in the folder's validation or test split, "
                "which only scores a lesson. Mark a training image as done."
            )
        checked = _spread(new or done)
        with watched(progress, cancel):
            before = self._check(checked, task, () if self._suggester.fast else classes)  # names need OWL-ViT
        with tempfile.TemporaryDirectory(prefix="det-lynx-") as data:
            self._store.write_dataset(entries, Path(data))
            lesson = self._model.learn(
                data,
                name=name,
                hold_out=VALIDATION_SHARE * len(entries) >= FEWEST_SCENES,  # fewer would give no score
                classes=classes if is_update else None,
                update=is_update,
                force=force and is_update,
                replace=task is not None and not is_update,
                fast=self._suggester.fast,
                progress=progress,
                cancel=cancel,
            )
        action: Action = "declined"
        if lesson.applied and (learned := self._tasks.find(name)):
            action = "updated" if is_update else "relearned" if task else "created"
            task, self._version = learned, version_of(learned)
            record = _Record(revisions={image: done[image].revision for image in done}, knows_more=is_update)
            write_atomically(self._record_file(learned), record.model_dump_json())
        with watched(progress, None):  # it is too late to cancel
            after = self._check(checked, task, ()) if lesson.applied else before
        boxes = count_boxes(checked.values())
        self.outcome = Outcome(
            task=name,
            action=action,
            images=lesson.training_images,
            scored_images=lesson.validation_images,
            checked_images=len(checked),
            classes=[
                ClassChange.of(one, boxes[one.name], before, after)
                for one in lesson.classes
                if one.name in classes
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

    def _check(self, entries: dict[str, Entry], task: TaskInfo | None, names: Sequence[str]) -> Confusion:
        """Held-out images give no score until there are many, and these counts need none."""
        search, path = Search.of([task] if task else [], names), self._store.images.path
        return confusion_of(
            (entry.labels.objects(), self._suggester.submit(path(name), search).result())
            for name, entry in track(entries.items(), "Checking")
        )

    def _record(self, task: TaskInfo | None) -> _Record:
        try:
            return _Record.model_validate_json(self._record_file(task).read_bytes()) if task else _Record()
        except (FileNotFoundError, ValidationError):
            return _Record()

    def _record_file(self, task: TaskInfo) -> Path:
        return self._store.folder / ".lessons" / f"{version_of(task)}.json"


def _spread(entries: dict[str, Entry]) -> dict[str, Entry]:
    return dict(list(entries.items())[:: math.ceil(len(entries) / MOST_CHECKED)])


def _spoken_of(task: TaskInfo, new: dict[str, Entry], done: dict[str, Entry]) -> list[str]:
    """An update's classes. One that the user has neither drawn nor rejected may be there with no box."""
    answered = {box.label for one in done.values() for box in (*one.labels.boxes, *one.labels.rejected)}
    known = [label for label in task.classes if label in answered]
    return list(dict.fromkeys([*known, *count_boxes(new.values())])) or list(task.classes)
