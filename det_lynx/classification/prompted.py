"""What L2P and DualPrompt share: the frozen network's vector of an image is a query for prompts' keys."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from det_lynx.classification.backbone import FROZEN, INPUTS, Backbone, Encoder

FIRST_RANGE = 0.01  # prompts and keys start uniform between 0 and this, as in the authors' code


class Prompted(Encoder):
    """The frozen end, with learned tokens that each image chooses. Subclasses take (inputs, queries)."""

    needs = (INPUTS, FROZEN)

    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone, backbone.end(lambda stage: stage))

    def new_vectors(self, *shape: int) -> nn.Parameter:
        """(*shape, D)."""
        values = FIRST_RANGE * torch.rand(*shape, self._backbone.network.width)
        return nn.Parameter(values.to(self._backbone.runtime.device))


def cosines(queries: Tensor, keys: Tensor) -> Tensor:
    """(B, D) and (n, D) to (B, n)."""
    return F.normalize(queries) @ F.normalize(keys).T
