"""Tasks that run together, and what passes between them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

import torch

from det_lynx.backbones.trunk import Features
from det_lynx.data.records import Objects
from det_lynx.data.tiles import Window
from det_lynx.detectors.protocol import Prediction
from det_lynx.evaluation.mistakes import confident
from det_lynx.inference.contest import Contest
from det_lynx.inference.gate import Gate
from det_lynx.inference.tasks import Size, Task, merged


class Ensemble:
    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks = list(tasks)
        self.needs = frozenset().union(*(task.tail.needs for task in tasks))
        finders = Counter(name for task in tasks for name in task.classes)
        self.classes = list(finders)
        self.shared_classes = [name for name, count in finders.items() if count > 1]

    def tasks_by_window(self, size: Size) -> dict[Window, list[Task]]:
        wanted: dict[Window, list[Task]] = {}
        for task in self.tasks:
            for window in task.windows(size):
                wanted.setdefault(window, []).append(task)
        return wanted

    @torch.no_grad()
    def reconcile(self, predictions: Mapping[Task, Prediction], features: Features) -> dict[Task, Prediction]:
        """One view's predictions among all the tasks. One that nothing acts on stays the same object."""
        gate, contest = self.rules
        return contest(gate(predictions, features), features)

    def fuse(self, found: Mapping[Task, Objects], size: Size, threshold: float | None) -> Objects:
        """One image's boxes from all tasks, best first. With no `threshold`, each class has its own.

        Only boxes of one class suppress each other, so a "worker" does not erase the "person" under it.
        """
        parts = [confident(objects, task.floors(threshold)) for task, objects in found.items()]
        return merged(Objects.join(parts), size, self.shared_classes)

    @cached_property
    def rules(self) -> tuple[Gate, Contest]:
        return Gate(self.tasks), Contest(self.tasks)
