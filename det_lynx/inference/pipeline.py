"""From a view to detections: propose, merge, verify, NMS. Predicting, scoring and export all come here."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import torch
from torch import Tensor

from det_lynx.backbones.trunk import Features
from det_lynx.data.records import Objects
from det_lynx.data.tiles import Window, answers_for
from det_lynx.inference import domain_check
from det_lynx.inference.merge import merged
from det_lynx.inference.suppression import Detections, detections_of, unsuppressed
from det_lynx.inference.tasks import Size, Task
from det_lynx.inference.verification import Verification
from det_lynx.proposers.protocol import Proposals


class Look(Protocol):
    """The networks' answers on one view, which may be computed, remembered or traced."""

    @property
    def features(self) -> Features: ...

    def proposals(self, task: Task) -> Proposals: ...

    def describe(self, boxes: Tensor) -> Tensor:
        """Boxes (n, 4) in fractions of the view, to the verifier's descriptions of them."""


class Pipeline:
    """Tasks that run together. With no `threshold`, each class has its own."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks = list(tasks)
        self.needs = frozenset().union(*(task.tail.needs for task in tasks))
        self.classes = list(dict.fromkeys(name for task in tasks for name in task.classes))
        number_of = {name: number for number, name in enumerate(self.classes)}
        self._numbers = {task: torch.tensor([number_of[name] for name in task.classes]) for task in tasks}
        self._thresholds = {task: torch.tensor(list(task.thresholds.values())) for task in tasks}
        self._least = {task: min(task.thresholds.values()) for task in tasks}
        self._domains = {task: task.domain for task in tasks if task.domain}
        self._verification = Verification(tasks)

    def tasks_by_window(self, size: Size) -> dict[Window, list[Task]]:
        wanted: dict[Window, list[Task]] = {}
        for task in self.tasks:
            for window in task.windows(size):
                wanted.setdefault(window, []).append(task)
        return wanted

    @torch.no_grad()
    def view(self, look: Look, tasks: Sequence[Task], threshold: float | None) -> dict[Task, Detections]:
        """What each of `tasks` finds in one view, in its fractions. Classes are places in `classes`."""
        # The base's own answers to prompts stay as they are published, to be a fair baseline.
        found = {
            task: merged(look.proposals(task)) if task.is_learned else look.proposals(task) for task in tasks
        }
        least = min([*self._least.values()] if threshold is None else [threshold, *self._least.values()])
        found = self._verification(found, look.describe, least)
        if self._domains and len(self.tasks) > 1:
            claims = [(found[task].scores >= self._thresholds[task]).any() for task in tasks if task.verifier]
            claimed = torch.stack([torch.tensor(False), *claims]).any()
            found = domain_check.checked(found, self._domains, look.features, claimed)
        detections = {}
        for task, candidates in found.items():
            own = self._thresholds[task]
            boxes, scores, classes = detections_of(
                candidates, own if threshold is None else torch.tensor(threshold), own
            )
            detections[task] = Detections(boxes, scores, self._numbers[task][classes])
        return detections

    def image(self, views: Mapping[Window, Mapping[Task, Detections]], size: Size) -> Objects:
        """One image's objects in its pixels, best first, from the detections in each of its windows."""
        parts, extent = [], Window(0, 0, *size).extent
        for window, found in views.items():
            for task, (boxes, scores, classes) in found.items():
                in_pixels = boxes.numpy() * window.extent + window.origin
                own = torch.from_numpy(answers_for(in_pixels, window, *size, task.tiling))
                parts.append(Detections(torch.from_numpy(in_pixels / extent), scores, classes).take(own))
        boxes, scores, classes = fused(parts)
        labels = [self.classes[number] for number in classes.tolist()]
        return Objects.of(boxes.numpy() * extent, labels, scores=scores.numpy())


def fused(parts: Sequence[Detections]) -> Detections:
    """Best first. Only boxes of one class suppress each other, so a "worker" does not erase a "person"."""
    every = Detections(*map(torch.cat, zip(*parts, strict=True)))
    return every.take(unsuppressed(*every))
