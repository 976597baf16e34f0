"""From boxes to descriptions at next to no cost, by pooling the tokens that the dense heads read.

Shapes: n boxes, G patches a side, D the ViT's width.
"""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from det_lynx.backbones.identity import BaseIdentity
from det_lynx.backbones.trunk import Sight
from det_lynx.proposers.dense.detector import CLASS_TOKEN, DEPTHS, Dense
from det_lynx.proposers.dense.head import PATCHES
from det_lynx.verifier.describer import WHOLE_VIEW

WIDEST_PART = 128  # a task file holds each part's covariance. Part of the stored format.


@dataclass(frozen=True)
class TokenDescriber:
    """The mean and the deviation of the patches under a box, at each depth."""

    dense: Dense

    @property
    def identity(self) -> BaseIdentity:
        return self.dense.vit.identity

    @property
    def shape(self) -> tuple[int, int]:
        width = math.gcd(self.dense.vit.width, WIDEST_PART)
        return 2 * len(DEPTHS) * self.dense.vit.width // width, width

    @property
    def size(self) -> int:
        return self.dense.identity.preprocessing.size

    def __call__(self, sight: Sight, boxes: Tensor) -> Tensor:
        features, width = sight.features(self.dense), self.dense.vit.width
        patches = features[PATCHES].flatten(0, 1).float()
        weights = _coverage(boxes, self.dense.grid).to(patches.device)
        means = weights @ patches
        deviations = ((weights @ patches.square() - means.square()).clamp(min=0) + 1e-2).sqrt()
        # The first part tells what is familiar, and for a whole view the class token tells that best.
        is_view = (boxes == WHOLE_VIEW).all(dim=1, keepdim=True).to(patches.device)
        last = features[CLASS_TOKEN].float().where(is_view, means[:, -width:])
        parts = torch.cat([last, means[:, :-width], deviations], dim=1).unflatten(1, self.shape)
        return F.rms_norm(parts, parts.shape[-1:], eps=1e-12).cpu()


def _coverage(boxes: Tensor, grid: int) -> Tensor:
    """(n, 4) to (n, G²): the share of each box that lies on each patch."""
    starts = torch.arange(grid)
    lengths = (grid * boxes[:, 2:, None]).minimum(starts + 1) - (grid * boxes[:, :2, None]).maximum(starts)
    across, down = F.normalize(lengths.clamp(min=0), p=1, dim=2).unbind(1)
    return (down[:, :, None] * across[:, None]).flatten(1)
