"""The frozen part of a network, which runs once for each view."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import batched
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from det_lynx.backbones.engines import Engine, open_engine
from det_lynx.backbones.identity import BaseIdentity, Pixels
from det_lynx.hardware import Runtime

Features = dict[str, Tensor]  # a trunk's outputs for one view, with no batch axis


class FeatureSource(Protocol):
    """What the feature cache asks of a detector or a classifier's backbone."""

    identity: BaseIdentity
    runtime: Runtime
    trunk_key: str  # changes whenever the same pixels could give other features

    def trunk(self, views: Sequence[Pixels], needs: Collection[str]) -> list[Features]: ...


class Sight(Protocol):
    """One view, as the networks see it."""

    def pixels(self, size: int) -> Tensor:
        """Bytes (size, size, 3)."""

    def features(self, source: FeatureSource) -> Features: ...


class Trunk:
    """A frozen tower on the runtime's engine. `version` changes with anything else that alters its output."""

    def __init__(
        self,
        tower: Callable[[], nn.Module],
        identity: BaseIdentity,
        version: object,
        runtime: Runtime,
        *,
        batch_size: int | None = None,
    ) -> None:
        self._tower, self._size, self._runtime = tower, identity.preprocessing.size, runtime
        self._batch_size = batch_size or runtime.batch_size
        self.key = f"{version} {identity.fingerprint} {identity.preprocessing} {runtime} {runtime.versions}"
        self._engine: Engine | None = None
        self._opening = threading.Lock()

    def __call__(self, views: Iterable[Pixels]) -> Iterator[Sequence[Tensor]]:
        """Each view's outputs. They may be the engine's own buffers, which the next batch overwrites."""
        for batch in batched(views, self._batch_size):
            yield from zip(*self.run(torch.from_numpy(np.stack(batch))), strict=True)

    def run(self, pixels: Tensor) -> Sequence[Tensor]:
        """One batch of bytes (B, S, S, 3)."""
        with self._opening:
            self._engine = self._engine or open_engine(
                self._tower, self._size, self.key, self._runtime, any_batch=self._batch_size > 1
            )
        return self._engine(pixels)
