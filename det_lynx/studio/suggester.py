"""What the model suggests for an image. One thread runs it, and its answers are remembered."""

import hashlib
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

from pydantic import BaseModel

from det_lynx.api import Model
from det_lynx.data.records import Objects
from det_lynx.errors import LynxError
from det_lynx.server.batching import Batcher
from det_lynx.server.limits import MAX_PROMPTS
from det_lynx.store.task_file import TaskInfo
from det_lynx.studio.labels import Box, Corners
from det_lynx.workflows.review import one_name_each

FLOOR = 0.03  # the slider's low end
REMEMBERED_IMAGES = 2048


class Suggestion(BaseModel):
    """A box that the user has yet to accept. Unless the slider is moved, it shows from `threshold` up."""

    label: str
    corners: Corners
    score: float
    threshold: float


class Suggested(NamedTuple):
    """An image's objects from the slider's low end up, and each class's threshold."""

    objects: Objects
    thresholds: Mapping[str, float]

    def listed(self) -> list[Suggestion]:
        found = self.objects
        return [
            Suggestion(label=label, corners=corners, score=score, threshold=self.thresholds[label])
            for label, corners, score in zip(
                found.labels, found.boxes.tolist(), found.scores.tolist(), strict=True
            )
        ]


def version_of(task: TaskInfo) -> str:
    return hashlib.sha256(task.model_dump_json().encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Search:
    """Tasks to run, and classes to look for by name. Equal searches give equal answers."""

    tasks: Sequence[TaskInfo] = field(compare=False)
    versions: tuple[str, ...]
    names: tuple[str, ...]

    @classmethod
    def of(cls, tasks: Sequence[TaskInfo], classes: Sequence[str] = ()) -> Self:
        learned = {label for task in tasks for label in task.classes}
        names = [name for name in classes if name not in learned][-MAX_PROMPTS:]
        return cls(tasks, tuple(map(version_of, tasks)), tuple(sorted(names)))

    @property
    def key(self) -> str:
        """Empty if there is nothing to look for."""
        parts = self.versions, self.names
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16] if any(parts) else ""


class Suggester:
    """The page asks ahead for the next images, and jobs ask for one at a time, so no one waits long."""

    def __init__(self, model: Model, *, fast: bool) -> None:
        self._model, self.fast = model, fast
        self._remembered = lru_cache(REMEMBERED_IMAGES)(lambda image, search, _: self._find(image, search))
        self._batcher = Batcher[Search, Path | bytes, Suggested](
            lambda images, search: (self._recall(image, search) for image in images)
        )

    def submit(self, image: Path | bytes, search: Search) -> Future[Suggested]:
        return self._batcher.submit(image, search)

    def look_alikes(self, image: Path, example: Box) -> Suggested:
        from det_lynx.workflows.untaught import look_alikes

        drawn = Objects.of([example.corners], [example.label])
        found, threshold = look_alikes(self._model._loaded, image, drawn)
        return Suggested(found.take(found.scores >= FLOOR), {example.label: threshold})

    def close(self) -> None:
        self._batcher.close()

    def _recall(self, image: Path | bytes, search: Search) -> Suggested:
        if isinstance(image, bytes):
            return self._find(image, search)
        return self._remembered(image, search, image.stat().st_mtime_ns)

    def _find(self, image: Path | bytes, search: Search) -> Suggested:
        parts, thresholds, group_of = [], dict[str, float](), dict[str, str]()
        if search.tasks:
            names = [task.name for task in search.tasks]
            [result] = self._model.predict(image, tasks=names, threshold=FLOOR, fast=self.fast)
            if result.error:
                raise LynxError(result.error)
            for task in search.tasks:
                own = task.dense if self.fast and task.dense else task
                for label, threshold in zip(task.classes, own.thresholds, strict=True):
                    thresholds[label], group_of[label] = min(threshold, thresholds.get(label, 1)), task.name
            parts.append(result.objects.only(thresholds))  # a task may have gained a class meanwhile
        if search.names:
            from det_lynx.workflows.untaught import by_name

            named, threshold = by_name(self._model._loaded, image, search.names, FLOOR)
            parts.append(named)
            thresholds |= dict.fromkeys(search.names, threshold)
            group_of |= dict.fromkeys(search.names, "")
        return Suggested(one_name_each(Objects.join(parts), thresholds, group_of), thresholds)
