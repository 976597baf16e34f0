"""Random numbers that repeat from run to run, and leave the caller's own alone."""

import zlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

# By name, since transformers swaps the initialisers for wrappers. An initialiser hides the calls within it.
_DRAWING = {
    "rand",
    "randn",
    "randint",
    "randperm",
    "uniform_",
    "normal_",
    "kaiming_uniform_",
    "trunc_normal_",
}


def seed_of(*parts: object) -> int:
    """The same in every process, which `hash` is not."""
    return zlib.crc32(ascii(parts).encode())


class Seeded(TorchFunctionMode):
    """Within this block, this thread's PyTorch draws from generators of its own.

    Layers and Detectron2's samplers take no generator, and the global one is shared with other threads.
    """

    def __init__(self, seed: int = 0) -> None:
        super().__init__()
        self._seed = seed
        self._generators: dict[torch.device, torch.Generator] = {}

    def __torch_function__(
        self, function: Callable[..., Any], types: object, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        if function.__name__ in _DRAWING and options.get("generator") is None:
            filled = next((one for one in (*arguments, *options.values()) if isinstance(one, Tensor)), None)
            device = torch.device(options.get("device") or "cpu") if filled is None else filled.device
            if device.type != "meta":
                if device not in self._generators:
                    self._generators[device] = torch.Generator(device).manual_seed(self._seed)
                options = options | {"generator": self._generators[device]}
        return function(*arguments, **options)
