"""Giving a task its own view of a frozen module."""

import copy
from collections.abc import Callable

import torch
from torch import nn

from det_lynx.adapters.factors import Factors, factorise
from det_lynx.adapters.layers import FullLinear, LowRankLinear, SpectralConv, SpectralLinear
from det_lynx.config import AdapterSettings, TrainSettings


def is_wide_linear(layer: nn.Module) -> bool:
    """The layers that give a shift, a scale or a box have too few singular values to be worth adapting."""
    return isinstance(layer, nn.Linear) and layer.out_features > 4


def adapter_rates(settings: TrainSettings) -> dict[str, float]:
    """The peak rate of each parameter that an adapter can have, by the last part of its name."""
    return {
        "gains": settings.spectral_rate,
        "mixing": settings.mixing_rate,
        "down": settings.lora_rate,
        "up": settings.lora_rate,
        "change": settings.full_rate,
    }


def with_layers[Module: nn.Module](
    module: Module, replacement: Callable[[nn.Module], nn.Module | None]
) -> Module:
    """A module like `module`, with a layer replaced wherever `replacement` gives one.

    It shares every other tensor and changes none, so tasks cannot affect each other, and switching between
    them is calling another module.
    """
    changed = copy.copy(module)
    changed._modules = {
        name: with_layers(child, replacement) if (new := replacement(child)) is None else new
        for name, child in module.named_children()
    }
    return changed


def merged[Module: nn.Module](module: Module) -> Module:
    """With plain layers in place of the spectral linear ones: faster, but each has a weight of its own."""
    return with_layers(module, lambda layer: layer.as_linear() if type(layer) is SpectralLinear else None)


class Adapters:
    """Adapts the modules of one frozen network, and holds the factors that all its tasks share."""

    def __init__(self, dtype: torch.dtype = torch.float32, *, normalise: bool = True) -> None:
        self._dtype = dtype  # of the singular vectors, so that autocast need not convert them on each call
        self._normalise = normalise
        self._factors: dict[nn.Module, Factors] = {}

    def adapt[Module: nn.Module](
        self, module: Module, settings: AdapterSettings, wanted: Callable[[nn.Module], bool] = is_wide_linear
    ) -> Module:
        """A module like `module`, with new adapters on the `wanted` layers."""
        return with_layers(module, lambda layer: self._layer(layer, settings) if wanted(layer) else None)

    def _layer(self, frozen: nn.Module, settings: AdapterSettings) -> nn.Module | None:
        match frozen, settings.kind:
            case nn.Linear() as linear, "spectral":
                return SpectralLinear(self._factors_of(linear), linear.bias, settings.mixing, self._normalise)
            case nn.Conv2d(groups=1) as conv, "spectral":
                return SpectralConv(conv, self._factors_of(conv), settings.mixing, self._normalise)
            case nn.Linear() as linear, "lora":
                return LowRankLinear(linear, settings.rank)
            case nn.Linear() as linear, "full":
                return FullLinear(linear)
        return None

    def _factors_of(self, frozen: nn.Linear | nn.Conv2d) -> Factors:
        if frozen not in self._factors:
            left, values, right = factorise(frozen.weight.flatten(1))
            self._factors[frozen] = Factors(left.to(self._dtype), values, right.to(self._dtype))
        return self._factors[frozen]
