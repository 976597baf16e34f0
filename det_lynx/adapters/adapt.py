"""Giving a task its own view of a frozen module."""

import copy
from collections.abc import Callable
from typing import TypeVar

import torch
from torch import nn

from det_lynx.adapters.factors import Factors, factorise
from det_lynx.adapters.layers import FullLinear, LowRankLinear, SpectralLinear
from det_lynx.config import AdapterSettings, TrainSettings

Module = TypeVar("Module", bound=nn.Module)


def is_wide_linear(layer: nn.Module) -> bool:
    """The layers that give a shift, a scale or a box have too few singular values to be worth adapting."""
    return isinstance(layer, nn.Linear) and layer.out_features > 4


def adapter_rate(name: str, settings: TrainSettings) -> float | None:
    """The peak rate of the parameter with this dotted name, if it is an adapter's."""
    rates = {
        "gains": settings.spectral_rate,
        "mixing": settings.mixing_rate,
        "down": settings.lora_rate,
        "up": settings.lora_rate,
        "change": settings.full_rate,
    }
    return rates.get(name.rpartition(".")[2])


class Adapters:
    """Adapts the modules of one frozen network, and holds the factors that all its tasks share."""

    def __init__(self, dtype: torch.dtype = torch.float32) -> None:
        self._dtype = dtype  # of the singular vectors, so that autocast need not convert them on each call
        self._factors: dict[nn.Linear, Factors] = {}

    def adapt(
        self, module: Module, settings: AdapterSettings, wanted: Callable[[nn.Module], bool] = is_wide_linear
    ) -> Module:
        """A module like `module`, with the `wanted` linear layers adapted.

        It shares every frozen tensor and changes none, so tasks cannot affect each other, and switching
        between them is calling another module.
        """
        adapted = copy.copy(module)
        adapted._modules = {
            name: self._layer(child, settings)
            if isinstance(child, nn.Linear) and wanted(child)
            else self.adapt(child, settings, wanted)
            for name, child in module.named_children()
        }
        return adapted

    def _layer(self, frozen: nn.Linear, settings: AdapterSettings) -> nn.Module:
        match settings.kind:
            case "spectral":
                if frozen not in self._factors:
                    left, values, right = factorise(frozen.weight)
                    self._factors[frozen] = Factors(left.to(self._dtype), values, right.to(self._dtype))
                return SpectralLinear(self._factors[frozen], frozen.bias, settings.mixing)
            case "lora":
                return LowRankLinear(frozen, settings.rank)
            case "full":
                return FullLinear(frozen)
            case "none":
                return frozen
