"""Keeping a task quiet on images that belong to another.

A task alone cannot tell a foreign image from its own under a new camera: both are far from what it saw.
So a task gives way only where a patch is unusual for it *and* another task knows that patch much better.
Everywhere else its scores are untouched, bit for bit. Nor does a class give way to a task with a class of a
kindred name: on a building site, "person" and "worker" are both right.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from det_lynx.detectors.protocol import Features, Prediction
from det_lynx.inference.tasks import Task

# From no effect to silence, in a task's distance over the nearest task's, and over its own typical one.
FURTHER_THAN_ANOTHER = (1.1, 1.35)
FURTHER_THAN_USUAL = (1.25, 1.45)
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
        doubts = torch.minimum(
            _ramp(distances / nearest, *FURTHER_THAN_ANOTHER),
            _ramp(distances / typical[:, None], *FURTHER_THAN_USUAL),
        )
        for task, doubt in zip(self._domains, doubts, strict=True):
            if task in predictions:
                boxes, scores, patches = predictions[task]
                trust = 1 - doubt[patches, None] * self._yields[task][owners[patches]]
                gated[task] = Prediction(boxes, scores * trust, patches)
        return gated


def _ramp(values: Tensor, low: float, high: float) -> Tensor:
    return ((values - low) / (high - low)).clamp(0, 1)
