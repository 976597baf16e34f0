"""Weight interpolation (WiSE-FT): a trained tail, taken part of the way back to the base that it began as.

A few images teach a tail their own quirks, and what the base knew of the classes would be lost.
"""

from collections.abc import Sequence

import torch
from torch import nn

SHARES = (0.0, 0.25, 0.5, 0.75)  # of the way back, for `learn` to choose from


class Interpolation:
    """The line from some parameters' first values to their trained ones."""

    def __init__(self, parameters: Sequence[nn.Parameter]) -> None:
        """Made before training."""
        self._parameters = parameters
        self._first = [one.detach().clone() for one in parameters]
        self._trained: list[torch.Tensor] = []

    @torch.no_grad()
    def go_back(self, share: float) -> None:
        """From the trained values, wherever the parameters are now."""
        self._trained = self._trained or [one.clone() for one in self._parameters]
        for parameter, trained, first in zip(self._parameters, self._trained, self._first, strict=True):
            parameter.copy_(trained.lerp(first, share))
