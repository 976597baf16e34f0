"""SD-LoRA (Wu et al., ICLR 2025): earlier updates keep their directions, and all magnitudes train.

Shapes: a weight is (d, k), r is the rank, and t counts the tasks with the present one.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from det_lynx.adapters.layers import LowRankLinear
from det_lynx.classification.backbone import Encoder
from det_lynx.classification.method import File
from det_lynx.classification.one_model import OneModel
from det_lynx.tensors import stored_tensor

FIRST_MAGNITUDE = 0.8  # in the authors' code, every magnitude starts from this again in every task


class DecoupledLinear(LowRankLinear):
    """`W + Σ magnitude · up @ down`, where each earlier task's `up` and `down` are fixed, with norm 1."""

    def __init__(self, frozen: nn.Linear, rank: int, magnitudes: nn.Parameter) -> None:
        super().__init__(frozen, rank)
        self.magnitudes = magnitudes  # (t,), shared by all layers
        self.earlier_ups: list[Tensor] = []
        self.earlier_downs: list[Tensor] = []

    def forward(self, inputs: Tensor) -> Tensor:
        ups = torch.cat([*self.earlier_ups, self.up], dim=1) * self.magnitudes.repeat_interleave(
            len(self.down)
        )
        return self.frozen(inputs) + F.linear(
            F.linear(inputs, torch.cat([*self.earlier_downs, self.down])), ups
        )


class SdLora(OneModel):
    """A LoRA for each task on the queries and values, whose weight in the sum later tasks may change."""

    def trainable(self, earlier: Sequence[File] = ()) -> Encoder:
        rank, device = self._backbone.settings.adapter.rank, self._backbone.runtime.device
        magnitudes = nn.Parameter(torch.full([len(earlier) + 1], FIRST_MAGNITUDE, device=device))
        encoder = self._backbone.with_projections("qv", lambda one: DecoupledLinear(one, rank, magnitudes))
        encoder.magnitudes = magnitudes  # so that they are stored once, under no layer's name
        for name, layer in encoder.named_modules(prefix="adapted"):
            if isinstance(layer, DecoupledLinear):
                layer.earlier_ups = [_direction(file, f"{name}.up", layer.up) for file in earlier]
                layer.earlier_downs = [_direction(file, f"{name}.down", layer.down) for file in earlier]
        return encoder


def _direction(file: File, name: str, like: Tensor) -> Tensor:
    return F.normalize(stored_tensor(file.tensors, name, like.shape, like.device), dim=(0, 1))
