"""One model and one folder of images, with all that the studio keeps about them."""

import re
import shutil
import tempfile
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from det_lynx.api import Model
from det_lynx.errors import LynxError
from det_lynx.studio.choices import Change, ChoicesFile
from det_lynx.studio.images import ImageFolder
from det_lynx.studio.jobs import Job, JobState
from det_lynx.studio.label_store import LabelStore, count_boxes
from det_lynx.studio.outcome import Outcome
from det_lynx.studio.reviewer import Reviewer
from det_lynx.studio.suggester import Search, Suggester
from det_lynx.studio.tasks import Tasks
from det_lynx.studio.teacher import Teacher


class ImageRow(BaseModel):
    """One line of the list of images."""

    name: str
    status: Literal["new", "started", "done", "damaged"]
    boxes: int


class ClassRow(BaseModel):
    """A class, and its boxes in all the images."""

    name: str
    boxes: int
    removable: bool


class TaskRow(BaseModel):
    """A task, and whether it makes suggestions."""

    name: str
    classes: tuple[str, ...]
    on: bool


class Overview(BaseModel):
    """All that the page shows besides the images."""

    model: str
    folder: str
    labels_folder: str
    notices: list[str]
    classes: list[ClassRow]
    tasks: list[TaskRow]
    task: str  # the one that Learn teaches
    search: str  # changes whenever suggestions may
    unlearned: int
    learning: JobState
    outcome: Outcome | None
    reviewing: JobState


class Workspace:
    """What the routes work on."""

    def __init__(self, model: Model, folder: Path, *, fast: bool) -> None:
        self.model, self.tasks, self.images = model, Tasks(model), ImageFolder(folder)
        self.store = LabelStore(self.images)
        self.choices = ChoicesFile(self.store.folder / ".choices.json")
        self.suggester = Suggester(model, fast=fast)
        self.teacher, self.learning = Teacher(model, self.tasks, self.store, self.suggester), Job("learning")
        self.reviewer, self.reviewing = Reviewer(self.images, self.store, self.suggester), Job("the review")

    def close(self) -> None:
        for part in (self.learning, self.reviewing, self.suggester):
            part.close()

    def image_rows(self) -> list[ImageRow]:
        self.images.scan()
        entries, damaged = self.store.entries.copy(), self.store.damaged.copy()

        def row(name: str) -> ImageRow:
            if not (entry := entries.get(name)):
                return ImageRow(name=name, status="damaged" if name in damaged else "new", boxes=0)
            boxes = len(entry.labels.boxes)
            status: Literal["new", "started", "done"] = "started" if boxes else "new"
            return ImageRow(name=name, status="done" if entry.labels.done else status, boxes=boxes)

        return list(map(row, self.images.names))

    def overview(self) -> Overview:
        # The jobs first: once one is seen to have ended, all that it changed is seen too.
        learning, reviewing = self.learning.state, self.reviewing.state
        chosen, classes, taught = self.choices.value, self._classes(), self._task_name()
        return Overview(
            model=str(self.model.path),
            folder=str(self.images.root),
            labels_folder=str(self.store.folder),
            notices=self._notices(),
            classes=classes,
            tasks=[
                TaskRow(name=task.name, classes=task.classes, on=task.name not in chosen.switched_off)
                for task in self.tasks.all()
            ],
            task=taught,
            search=self._search(classes).key,
            unlearned=self.teacher.unlearned(self.tasks.find(taught)),
            learning=learning,
            outcome=self.teacher.outcome,
            reviewing=reviewing,
        )

    def search(self) -> Search:
        return self._search(self._classes())

    def start_learning(self, *, force: bool) -> None:
        self.store.reload()
        name = self._task_name()
        self.choices.apply(Change(task=name))  # so that later labels cannot turn Learn to another task
        self.learning.start(partial(self.teacher.learn, name, force=force))

    def start_review(self) -> None:
        self.reviewing.start(partial(self.reviewer.run, self.search()))

    def export(self, format: str, folder: Path) -> Path:
        """A zip in `folder` of the images that are done, with their labels."""
        self.store.reload()
        if not count_boxes((done := self.store.done()).values()):
            raise LynxError("No image that is marked done has a box, so there is nothing to export.")
        with tempfile.TemporaryDirectory(dir=folder) as work:
            self.store.write_dataset(done, Path(work, "in"))
            Model.convert(Path(work, "in"), format=format, out=Path(work, "out"))
            return Path(shutil.make_archive(str(folder / format), "zip", Path(work, "out")))

    def _task_name(self) -> str:
        """Unless the user has chosen, the task that these labels correct, or else the folder's name."""
        if chosen := self.choices.value.task:
            return chosen
        labelled = count_boxes(self.store.done().values()).keys()
        corrected = (task.name for task in self.tasks.all() if labelled and labelled <= set(task.classes))
        return next(corrected, re.sub(r"\W+", "-", self.images.root.name)[:50].strip("-") or "task")

    def _classes(self) -> list[ClassRow]:
        boxes = count_boxes(self.store.entries.copy().values())
        task = self.tasks.find(self._task_name())
        listed, learned = self.store.imported_classes, task.classes if task else ()
        fixed = {*listed, *learned, *boxes}
        names = dict.fromkeys([*listed, *self.choices.value.classes, *learned, *sorted(boxes)])
        return [ClassRow(name=name, boxes=boxes[name], removable=name not in fixed) for name in names]

    def _search(self, classes: list[ClassRow]) -> Search:
        tasks, off = self.tasks.all(), self.choices.value.switched_off
        silenced = {label for task in tasks if task.name in off for label in task.classes}
        names = [one.name for one in classes if one.name not in silenced]
        return Search.of([task for task in tasks if task.name not in off], names)

    def _notices(self) -> list[str]:
        notices = []
        if problem := self.store.import_problem:
            notices.append(f"The folder's own labels, if it has any, could not be read. {problem}")
        if count := self.images.left_out:
            notices.append(
                f"Images left out: {count}. They are links to files outside the folder, or their names are "
                "not valid text."
            )
        if count := len(self.store.damaged):
            notices.append(f"Damaged label files: {count}. Their images are marked, and not learned from.")
        return notices
