"""The domain check that Faster R-CNN's tasks of format version 1 stored. Newer tasks have the verifier."""

import torch.nn.functional as F
from torch import Tensor

from det_lynx.backbones.trunk import Features
from det_lynx.proposers.faster_rcnn.network import CELL, mean_tokens
from det_lynx.proposers.faster_rcnn.tail import FasterRcnnTail
from det_lynx.proposers.protocol import Proposals

SLOPE, MARGIN = 10, 0.2  # part of that format: a score is halved where the cosine is this far below the usual


class WithLikeness:
    """A tail whose scores fall as a box's mean token gets less like those of the class's objects."""

    def __init__(self, tail: FasterRcnnTail, likeness: Tensor) -> None:
        """`likeness` (C, D + 1) is each class's mean token, then its objects' usual cosine to that."""
        self.needs = tail.needs | {"embeddings"}
        self._tail, self._means, self._usual = tail, likeness[:, :-1], likeness[:, -1]

    def propose(self, features: Features) -> Proposals:
        (boxes, scores), side = self._tail.propose(features), self._tail.side
        patches = features["embeddings"].float().unflatten(0, (side // CELL, -1))
        cosines = F.normalize(mean_tokens(patches, boxes.clamp(0, 1) * side)) @ self._means.T
        return Proposals(boxes, scores * (SLOPE * (cosines - self._usual + MARGIN)).sigmoid())
