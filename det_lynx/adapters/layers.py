"""Trainable stand-ins for a frozen layer. Each starts as that layer, or close to it."""

from typing import Any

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

    def __init__(
        self, factors: Factors, bias: Tensor | None, mixing: int = 0, normalise: bool = True
    ) -> None:
        super().__init__()
        self._factors, self._bias = factors, None if bias is None else bias.detach()
        self._normalise = normalise
        rank, device = len(factors.values), factors.values.device
        self.gains = nn.Parameter(0.1 * torch.randn(rank).to(device))
        size = min(mixing, rank)
        self.mixing = nn.Parameter(torch.zeros(size, size, device=device)) if size else None

    def singular_values(self) -> Tensor:
        scaled = self.gains.sigmoid() * self._factors.values
        return scaled * self._factors.values.sum() / (scaled.sum() + 1e-8) if self._normalise else scaled

    def forward(self, inputs: Tensor) -> Tensor:
        return self._from_components(F.linear(inputs, self._factors.right))

    @torch.no_grad()
    def as_linear(self) -> nn.Linear:
        """A frozen layer with the same outputs."""
        right = self._factors.right
        layer = nn.Linear(right.shape[1], len(self._factors.left), bias=False, device="meta")
        rows = self._scaled(right.T.float()) @ self._factors.left.T.float()
        layer.weight = nn.Parameter(rows.T.contiguous().to(right.dtype), requires_grad=False)
        if self._bias is not None:
            layer.bias = nn.Parameter(self._bias, requires_grad=False)
        return layer

    def _from_components(self, components: Tensor) -> Tensor:
        return F.linear(self._scaled(components), self._factors.left, self._bias)

    def _scaled(self, components: Tensor) -> Tensor:
        values = self._factors.values
        scaled = components * self.singular_values()
        if self.mixing is not None:
            size = len(self.mixing)
            roots = values[:size].sqrt()
            mixed = F.linear(components[..., :size], roots[:, None] * self.mixing * roots)
            scaled = scaled + F.pad(mixed, (0, len(values) - size))
        return scaled


class SpectralConv(SpectralLinear):
    """A convolution, factorised as an (out, in · k · k) matrix."""

    def __init__(self, frozen: nn.Conv2d, factors: Factors, mixing: int = 0, normalise: bool = True) -> None:
        super().__init__(factors, frozen.bias, mixing, normalise)
        self._filters = factors.right.unflatten(1, frozen.weight.shape[1:])
        self._geometry: tuple[Any, ...] = frozen.stride, frozen.padding, frozen.dilation

    def forward(self, inputs: Tensor) -> Tensor:
        components = F.conv2d(inputs, self._filters, None, *self._geometry)
        return self._from_components(components.movedim(1, -1)).movedim(-1, 1)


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
