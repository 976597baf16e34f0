"""Classifiers that need only sums over one fixed feature space: ridge regression, and class means.

The sums of all tasks are those of their images taken together, so the order of learning costs nothing. If
there is an adapter, the first task trains it and it is then fixed, or the sums would not add up.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from det_lynx.adapters.adapt import merged
from det_lynx.classification.backbone import Backbone, Encoder
from det_lynx.classification.lesson import Lesson
from det_lynx.classification.method import CPU, Branch, File, stored_encoder
from det_lynx.tensors import as_stored, stored_tensor

PENALTIES = torch.logspace(-2, 2, 33, dtype=torch.float64)  # in units of the Gram matrix's mean eigenvalue
HEAD_SCALE = 12


@dataclass(frozen=True)
class Sums:
    """All that is kept of some images' unit-length vectors."""

    gram: Tensor  # (D, D): the sum of each vector's outer product with itself
    classes: Tensor  # (C, D): the sum of each class's vectors
    count: Tensor  # (): of images

    @classmethod
    def of(cls, vectors: Tensor, labels: Tensor, classes: int) -> Self:
        vectors = F.normalize(vectors.double())
        members = F.one_hot(labels, classes).double()
        return cls(vectors.T @ vectors, members.T @ vectors, members.sum())

    @classmethod
    def join(cls, parts: Iterable[Self]) -> Self:
        """Of tasks with different classes. They are taken one at a time, as each has a large matrix."""
        return reduce(
            lambda a, b: cls(a.gram + b.gram, torch.cat([a.classes, b.classes]), a.count + b.count), parts
        )

    def ridge(self) -> Callable[[Tensor], Tensor]:
        """Generalised cross-validation chooses the penalty, from the sums alone."""
        values, axes = torch.linalg.eigh(self.gram, UPLO="U")
        values, targets = values.clamp(min=0), self.classes @ axes
        inverses = 1 / (values + PENALTIES[:, None] * values.mean())
        errors = self.count - (2 * inverses - values * inverses.square()) @ targets.square().sum(dim=0)
        best = (errors / (self.count - inverses @ values).square()).argmin()
        weights = (targets * inverses[best] @ axes.T).float()
        return lambda vectors: F.normalize(vectors) @ weights.T

    def class_means(self, width: int | None = None) -> Callable[[Tensor], Tensor]:
        """The nearest mean, in the first `width` dimensions."""
        means = F.normalize(self.classes[:, :width]).float()
        return lambda vectors: F.normalize(vectors[:, :width]) @ means.T


class _CosineHead(nn.Module):
    """Starts at the class means, so that from the first step the adapter is pulled the right way."""

    def __init__(self, vectors: Tensor, labels: Tensor, classes: int) -> None:
        super().__init__()
        self.centre = nn.Buffer(vectors.mean(dim=0))
        self.means = nn.Parameter(
            F.normalize(Sums.of(vectors - self.centre, labels, classes).classes.float())
        )

    def forward(self, vectors: Tensor) -> Tensor:
        return (
            HEAD_SCALE * F.normalize(vectors[:, : len(self.centre)] - self.centre) @ F.normalize(self.means).T
        )


class RunningSums:
    """Each task stores its `Sums`, and the classifier is solved from their total."""

    def __init__(self, backbone: Backbone, *, ridge: bool) -> None:
        self._backbone, self._ridge = backbone, ridge
        self._adapts = backbone.settings.adapter.kind != "none"
        self._width = backbone.network.vector_width
        self._upper = tuple(torch.triu_indices(self._width, self._width))

    def trainable(self) -> Encoder:
        return self._backbone.encoder()

    def learn(self, lesson: Lesson, earlier: Sequence[File]) -> dict[str, np.ndarray]:
        labels, classes = lesson.labels(lesson.samples), len(lesson.classes)
        adapter = {}
        if self._adapts and not earlier:
            frozen = lesson.vectors(None)[:, : self._backbone.network.width]  # without the mean patch
            encoder, head = self.trainable(), _CosineHead(frozen, labels, classes)
            lesson.fit(encoder, head.to(self._backbone.runtime.device))
            adapter = as_stored(encoder.learned())
        vectors = lesson.vectors(self._encoder(earlier[0].tensors if earlier else adapter))
        sums = Sums.of(vectors, labels, classes)
        tensors = {"sums.classes": sums.classes, "sums.count": sums.count}
        if self._ridge:
            tensors["sums.gram"] = sums.gram[self._upper]
        return adapter | {name: one.float().numpy() for name, one in tensors.items()}

    def branches(self, files: Sequence[File]) -> list[Branch]:
        sums = Sums.join(map(self._stored, files))
        score = sums.ridge() if self._ridge else sums.class_means()
        return [Branch(files[:1], self._encoder(files[0].tensors), score)]

    def _encoder(self, values: dict[str, np.ndarray]) -> Encoder | None:
        if not self._adapts:
            return None
        # One adapter serves all tasks, so its weights are worth forming: the pass then costs a frozen one.
        return Encoder(self._backbone, merged(stored_encoder(self._backbone, values).stages))

    def _stored(self, file: File) -> Sums:
        def read(name: str, *shape: int) -> Tensor:
            return stored_tensor(file.tensors, f"sums.{name}", shape, CPU).double()

        gram = torch.zeros(self._width, self._width, dtype=torch.float64)
        if self._ridge:
            gram[self._upper] = read("gram", len(self._upper[0]))
        return Sums(gram, read("classes", len(file.info.classes), self._width), read("count"))
