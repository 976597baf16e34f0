"""Classes of different tasks compete for a patch, as they would had they been learned in one softmax.

Only classes that exclude each other do so. Each task stores a prototype of each class, its mean patch. If
either of two classes takes the other's prototype for its own, as "person" does a worker's, both can be
right, and neither lowers the other.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from det_lynx.backbones.trunk import Features
from det_lynx.detectors.protocol import Prediction
from det_lynx.inference.tasks import Task

# In logits below both even odds and the class's own prototype. Chairs and sofas are just past it.
EXCLUSIVE_MARGIN = 1.5
WEIGHT = 0.5  # of another task's odds, which were learned with no sight of this class and so run high


class Contest:
    @torch.no_grad()
    def __init__(self, tasks: Sequence[Task]) -> None:
        prototypes = {task: task.tail.prototypes for task in tasks if task.tail.prototypes is not None}
        self._columns: dict[Task, slice] = {}
        if len(prototypes) < 2:
            return
        everyone = torch.cat(list(prototypes.values()))
        logits = torch.cat([task.tail.recognise(everyone) for task in prototypes], dim=1).cpu()
        rejects = logits < logits.diagonal().clamp(max=0) - EXCLUSIVE_MARGIN
        numbers: dict[str, int] = {}
        names = torch.tensor(
            [numbers.setdefault(name, len(numbers)) for one in prototypes for name in one.classes]
        )
        self._weights = WEIGHT * (rejects & rejects.T & (names[:, None] != names))
        start = 0
        for task in prototypes:
            self._columns[task] = own = slice(start, start := start + len(task.classes))
            self._weights[own, own] = 0  # a task's own classes were trained against each other

    def __call__(self, predictions: Mapping[Task, Prediction], features: Features) -> dict[Task, Prediction]:
        """One view's predictions, which need not be those of all the tasks."""
        settled = dict(predictions)
        present = {task: predictions[task] for task in self._columns if task in predictions}
        if len(present) < 2:
            return settled
        patch_count = len(features["embeddings"])
        odds = torch.cat([_odds(task, present.get(task), patch_count) for task in self._columns], dim=1)
        for task, (boxes, scores, patches) in present.items():
            assert patches is not None
            against = odds[patches] @ self._weights[:, self._columns[task]]
            settled[task] = Prediction(boxes, scores / (1 + _background(scores) * against), patches)
        return settled


def _background(scores: Tensor) -> Tensor:
    """(K, C) to (K, 1): the chance that no class is right."""
    return (1 - scores).prod(dim=1, keepdim=True).clamp(min=1e-4)


def _odds(task: Task, prediction: Prediction | None, patch_count: int) -> Tensor:
    """(P, C): each class against the background, and 0 on the patches that the task passed over."""
    odds = torch.zeros(patch_count, len(task.classes))
    if prediction is not None:
        odds[prediction.patches] = prediction.scores / _background(prediction.scores)
    return odds
