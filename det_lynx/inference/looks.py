"""The networks' answers on one view, which may be computed, remembered or traced."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from det_lynx.backbones.trunk import Features, FeatureSource
from det_lynx.proposers.protocol import Proposals, Proposer, Tail
from det_lynx.verifier.describer import Describer


@dataclass(frozen=True, eq=False)
class Branch:
    """One of a task's tails, with the trunk that it reads and its weight beside the task's other."""

    source: Proposer
    tail: Tail
    share: float = 1


class Look(ABC):
    """The pipeline's way to one view's pixels, features, proposals and descriptions."""

    @abstractmethod
    def pixels(self, size: int) -> Tensor:
        """Bytes (size, size, 3)."""

    @abstractmethod
    def features(self, source: FeatureSource) -> Features: ...

    @torch.no_grad()
    def proposals(self, branch: Branch) -> Proposals:
        boxes, scores = branch.tail.propose(self.features(branch.source))
        return Proposals(boxes.cpu().clamp(0, 1), scores.cpu())

    def describe(self, describer: Describer, boxes: Tensor) -> Tensor:
        return describer(self, boxes)


class FreshLook(Look):
    """A view whose pixels and features are put in by whoever computes them."""

    def __init__(self, pixels: Mapping[int, Tensor]) -> None:
        self._pixels = pixels
        self.computed: dict[FeatureSource, Features] = {}

    def pixels(self, size: int) -> Tensor:
        return self._pixels[size]

    def features(self, source: FeatureSource) -> Features:
        return self.computed[source]
