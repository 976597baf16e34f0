"""From a view to detections: propose, merge, verify, NMS. Predicting, scoring and export all come here."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import torch

from det_lynx.data.records import Objects
from det_lynx.data.tiles import Window, answers_for
from det_lynx.inference import domain_check
from det_lynx.inference.looks import Look
from det_lynx.inference.suppression import MOST_PAIRS, Detections, detections_of, unsuppressed
from det_lynx.inference.tasks import Size, Task
from det_lynx.inference.verification import Verification
from det_lynx.overlaps import promise
from det_lynx.proposers.protocol import Proposals, Proposer


def needs_of(tasks: Iterable[Task]) -> dict[Proposer, frozenset[str]]:
    """The trunks that these tasks read, and which of their features."""
    needs: dict[Proposer, frozenset[str]] = {}
    for branch in (branch for task in tasks for branch in task.branches):
        needs[branch.source] = needs.get(branch.source, frozenset()) | branch.tail.needs
    return needs


class Pipeline:
    """Tasks that run together. With no `threshold`, each class has its own."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.tasks, self.needs = list(tasks), needs_of(tasks)
        self.classes = list(dict.fromkeys(name for task in tasks for name in task.classes))
        number_of = {name: number for number, name in enumerate(self.classes)}
        self._numbers = {task: torch.tensor([number_of[name] for name in task.classes]) for task in tasks}
        self._thresholds = {task: torch.tensor(list(task.thresholds.values())) for task in tasks}
        self._least = min(min(task.thresholds.values()) for task in tasks)
        self._domains = {task: task.domain for task in tasks if task.domain}
        self._verifications = {
            describer: Verification([task for task in tasks if task.describer == describer])
            for describer in dict.fromkeys(task.describer for task in tasks if task.describer)
        }

    def tasks_by_window(self, size: Size) -> dict[Window, list[Task]]:
        wanted: dict[Window, list[Task]] = {}
        for task in self.tasks:
            for window in task.windows(size):
                wanted.setdefault(window, []).append(task)
        return wanted

    @torch.no_grad()
    def view(self, look: Look, tasks: Sequence[Task], threshold: float | None) -> dict[Task, Detections]:
        """What each of `tasks` finds in one view, in its fractions. Classes are places in `classes`."""
        found = {task: task.candidates(look) for task in tasks}
        least = self._least if threshold is None else min(threshold, self._least)
        for describer, verification in self._verifications.items():
            found = verification(found, partial(look.describe, describer), least)
        if len(self.tasks) > 1 and (checked := next((task for task in tasks if task.domain), None)):
            claims = [
                (task.by_class(found[task].scores) >= self._thresholds[task]).any()
                for task in tasks
                if task.verifier
            ]
            claimed = torch.stack([torch.tensor(False), *claims]).any()
            features = look.features(checked.branches[0].source)
            found = domain_check.checked(found, self._domains, features, claimed)
        detections = {}
        for task, (boxes, scores) in found.items():
            own, candidates = self._thresholds[task], Proposals(boxes, task.by_class(scores))
            boxes, scores, classes = detections_of(
                candidates, own if threshold is None else torch.tensor(threshold), own
            )
            detections[task] = Detections(boxes, scores, self._numbers[task][classes])
        return detections

    def whole(self, views: Mapping[Window, Mapping[Task, Detections]], size: Size) -> Detections:
        """One image's detections in its fractions, best first, from those in each of its windows."""
        parts, extent = [], torch.tensor(size * 2)
        for window, found in views.items():
            for task, own in found.items():
                if task.tiling:
                    in_pixels = own.boxes * torch.tensor(window.size * 2) + torch.tensor(window[:2] * 2)
                    answers = answers_for(in_pixels, window, *size, task.tiling).nonzero()[:, 0]
                    promise(answers.shape[0] <= MOST_PAIRS)
                    own = own._replace(boxes=in_pixels / extent).take(answers)
                parts.append(own)
        return fused(parts)

    def image(self, views: Mapping[Window, Mapping[Task, Detections]], size: Size) -> Objects:
        """The same in its pixels, with the classes by name."""
        boxes, scores, classes = self.whole(views, size)
        labels = [self.classes[number] for number in classes.tolist()]
        return Objects.of(boxes.numpy() * Window(0, 0, *size).extent, labels, scores=scores.numpy())


def fused(parts: Sequence[Detections]) -> Detections:
    """Best first. Only boxes of one class suppress each other, so a "worker" does not erase a "person"."""
    every = Detections(*map(torch.cat, zip(*parts, strict=True)))
    return every.take(unsuppressed(*every))
