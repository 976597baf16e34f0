"""The first step of every network."""

import torch
from torch import Tensor, nn

from det_lynx.backbones.identity import Preprocessing


class Normalise(nn.Module):
    """Bytes (B, S, S, 3) to floats (B, 3, S, S). Being in the network lets a graph take plain bytes."""

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.mean, self.std = (
            nn.Buffer(255 * torch.tensor(values, device="cpu"), persistent=False)
            for values in (preprocessing.mean, preprocessing.std)
        )

    def forward(self, pixels: Tensor) -> Tensor:
        return ((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2)
