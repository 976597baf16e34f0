"""Keeping a task quiet on images that belong to another.

A task alone cannot tell a foreign image from its own under a new camera: both are far from what it saw.
So a task gives way only where a patch is unusual for it *and* another task knows that patch much better.
Everywhere else its scores are untouched, bit for bit. Nor does a class give way to a task with a class of a
kindred name: on a building site, "person" and "worker" are both right.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from det_lynx.backbones.trunk import Features
from det_lynx.detectors.protocol import Prediction
from det_lynx.inference.tasks import Task

# From no effect to silence, in a task's distance over the nearest task's, and over its own typical one.
FURTHER_THAN_ANOTHER = (1.1, 1.35)
FURTHER_THAN_USUAL = (1.25, 1.45)
FOREIGN_VIEW = (0.3, 0.8)  # a view's mean doubt: the higher, the less evidence is asked of a patch
KINDRED = 0.4  # a cosine of names: "worker" and "person" have 0.54, "jellyfish" and "platelets" 0.14


class Gate:
    def __init__(self, tasks: Sequence[Task]) -> None:
        self._domains = {task: task.tail.domain for task in tasks if task.tail.domain}
        others = self._domains.values()
        # For each task (T, C): whether its classes give way to each task.
        self._yields = {
            task: torch.stack([(own.names @ other.names.T).amax(dim=1) for other in others]).cpu() < KINDRED
            for task, own in self._domains.items()
        }

    def __call__(self, predictions: Mapping[Task, Prediction], features: Features) -> dict[Task, Prediction]:
        """One view's predictions, which need not be those of all the tasks."""
        gated = dict(predictions)
        if len(self._domains) < 2:
            return gated
        embeddings = features["embeddings"].float()
        distances = torch.stack([domain.distances(embeddings) for domain in self._domains.values()]).cpu()
        nearest, owners = distances.min(dim=0)
        typical = torch.stack([domain.typical for domain in self._domains.values()]).cpu()
        than_another, than_usual = distances / nearest, distances / typical[:, None]
        foreign = _ramp(_doubt(than_another, than_usual).mean(dim=1, keepdim=True), *FOREIGN_VIEW)
        # A patch that the task knows best has a ratio of 1, and keeps it however foreign the rest is.
        doubts = _doubt(1 + (than_another - 1) * (1 + 3 * foreign), than_usual + 0.2 * foreign)
        for task, doubt in zip(self._domains, doubts, strict=True):
            if task in predictions:
                boxes, scores, patches = predictions[task]
                assert patches is not None
                trust = 1 - doubt[patches, None] * self._yields[task][owners[patches]]
                gated[task] = Prediction(boxes, scores * trust, patches)
        return gated


def _doubt(than_another: Tensor, than_usual: Tensor) -> Tensor:
    return torch.minimum(_ramp(than_another, *FURTHER_THAN_ANOTHER), _ramp(than_usual, *FURTHER_THAN_USUAL))


def _ramp(values: Tensor, low: float, high: float) -> Tensor:
    return ((values - low) / (high - low)).clamp(0, 1)
