"""Trainable stand-ins for a frozen linear layer. Each starts as that layer, or close to it."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from det_lynx.adapters.factors import Factors


class SpectralLinear(nn.Module):
    """LYNX: `U diag(σ ⊙ ŝ) Vᵀ`, where `ŝ` is a sigmoid of `gains`, scaled to keep the sum of `σ`.

    With `mixing` = k, a k × k matrix, in units of `sqrt(σᵢ σⱼ)`, is added to the diagonal's top corner.
    The factors are applied one after another. So no task has a weight matrix of its own, and training
    never forms a weight gradient just to project it onto the singular directions.
    """

    def __init__(self, factors: Factors, bias: Tensor | None, mixing: int = 0) -> None:
        super().__init__()
        self._factors, self._bias = factors, None if bias is None else bias.detach()
        rank, device = len(factors.values), factors.values.device
        self.gains = nn.Parameter(0.1 * torch.randn(rank).to(device))
        size = min(mixing, rank)
        self.mixing = nn.Parameter(torch.zeros(size, size, device=device)) if size else None

    def singular_values(self) -> Tensor:
        scaled = self.gains.sigmoid() * self._factors.values
        return scaled * self._factors.values.sum() / (scaled.sum() + 1e-8)

    def forward(self, inputs: Tensor) -> Tensor:
        left, values, right = self._factors
        components = F.linear(inputs, right)
        scaled = components * self.singular_values()
        if self.mixing is not None:
            size = len(self.mixing)
            roots = values[:size].sqrt()
            mixed = F.linear(components[..., :size], roots[:, None] * self.mixing * roots)
            scaled = scaled + F.pad(mixed, (0, len(values) - size))
        return F.linear(scaled, left, self._bias)


class LowRankLinear(nn.Module):
    """LoRA: `W + up @ down`."""

    def __init__(self, frozen: nn.Linear, rank: int) -> None:
        super().__init__()
        self.frozen = frozen
        rows, columns = frozen.weight.shape
        self.down = nn.Parameter(torch.randn(rank, columns).to(frozen.weight.device) / columns**0.5)
        self.up = nn.Parameter(torch.zeros(rows, rank, device=frozen.weight.device))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.frozen(inputs) + F.linear(F.linear(inputs, self.down), self.up)


class FullLinear(nn.Module):
    """Plain fine-tuning, stored as the change to the weight."""

    def __init__(self, frozen: nn.Linear) -> None:
        super().__init__()
        self.frozen = frozen
        self.change = nn.Parameter(torch.zeros_like(frozen.weight))

    def forward(self, inputs: Tensor) -> Tensor:
        return F.linear(inputs, self.frozen.weight + self.change, self.frozen.bias)
