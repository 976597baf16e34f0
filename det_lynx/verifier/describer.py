"""From boxes to descriptions, by a frozen ViT that looks at each box's crop.

Shapes: n boxes, S the view's side in pixels, P parts of a description, D the ViT's width.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from det_lynx.backbones.frozen_vit import CROP_GRID as GRID
from det_lynx.backbones.frozen_vit import FrozenVit
from det_lynx.backbones.identity import BaseIdentity
from det_lynx.backbones.trunk import Sight, Trunk
from det_lynx.config import RuntimeSettings
from det_lynx.hardware import Runtime

# Task files hold statistics of descriptions, so all that shapes one is part of the stored format.
CONTEXT = 1 / 6  # what a crop adds on each side, in sides of the box
BORDER = 2  # patches that show mostly context. The inner ones attend to them, and they are not pooled.
DEPTHS = (1 / 3, 1 / 2, 2 / 3, 1)  # the blocks that are read, in shares of the network
PARTS = 6
GREY = 115.0  # beyond the view's edge
WHOLE_VIEW = torch.tensor([[1 / 8, 1 / 8, 7 / 8, 7 / 8]])  # the box whose crop, with its context, is the view

CROPS_A_PASS = 16  # for each image that the runtime takes in one pass of a trunk

type Describe = Callable[[Tensor, Tensor], Tensor]


class Describer(Protocol):
    """One way to describe boxes. Only tasks with equal describers can be compared."""

    @property
    def identity(self) -> BaseIdentity: ...

    @property
    def shape(self) -> tuple[int, int]:
        """A description's parts, and a part's width."""

    @property
    def size(self) -> int:
        """The side of the view that it reads, in pixels."""

    def __call__(self, sight: Sight, boxes: Tensor) -> Tensor:
        """Boxes (n, 4) in fractions of the view, to descriptions on the CPU."""


def crops(view: Tensor, boxes: Tensor, side: int) -> Tensor:
    """Bytes (S, S, 3) and boxes (n, 4) in fractions of them, to bytes (n, side, side, 3)."""
    sizes = boxes[:, 2:] - boxes[:, :2]
    steps = (torch.arange(2 * side) + 0.5) / (2 * side) * (1 + 2 * CONTEXT) - CONTEXT  # two samples a pixel
    across, down = (2 * (boxes[:, :2, None] + steps * sizes[:, :, None]) - 1).unbind(1)
    grid = torch.stack(torch.broadcast_tensors(across[:, None], down[:, :, None]), dim=-1)
    centred = view.permute(2, 0, 1)[None].float() - GREY
    sampled = F.grid_sample(centred, grid.flatten(0, 1)[None], align_corners=False)
    return (F.avg_pool2d(sampled, 2)[0] + GREY).round().byte().permute(1, 2, 0).reshape(-1, side, side, 3)


def pooled(tokens: Sequence[Tensor]) -> Tensor:
    """The tokens (n, T, D) at each of `DEPTHS`, to descriptions (n, P, D) whose parts have unit variance.

    The class token, which comes first, and late means say what kind of thing it is. Early deviations keep
    small marks and textures, which means lose.
    """
    early, middle, late, last = (
        one[:, -(GRID**2) :]
        .unflatten(1, (GRID, GRID))[:, BORDER:-BORDER, BORDER:-BORDER]
        .flatten(1, 2)
        .float()
        for one in tokens
    )
    parts = [tokens[-1][:, 0].float(), last.mean(1), late.mean(1), *map(_deviation, (late, middle, early))]
    return F.rms_norm(torch.stack(parts, dim=1), [last.shape[-1]], eps=1e-12)


def _deviation(patches: Tensor) -> Tensor:
    return (patches - patches.mean(1, keepdim=True)).square().mean(1).sqrt()  # `std` is several times slower


class CropNetwork:
    """The ViT at the size of a crop."""

    def __init__(self, vit: FrozenVit, runtime: Runtime) -> None:
        if runtime.precision == "int8":  # too coarse for the faint directions that the discriminant reads
            runtime = Runtime.choose(RuntimeSettings(device="cpu"))
        self.identity, self.width, self._vit, self._runtime = vit.identity, vit.width, vit, runtime
        self._side, self._batch = vit.identity.preprocessing.size, CROPS_A_PASS * runtime.batch_size
        self._trunk = Trunk(lambda: self._tower, self.identity, "verifier", runtime, batch_size=self._batch)
        self.key = self._trunk.key

    @torch.no_grad()
    def __call__(self, view: Tensor, boxes: Tensor) -> Tensor:
        """Bytes (S, S, 3) and boxes (n, 4) in fractions of them, to descriptions (n, P, D) on the CPU."""
        described = [torch.empty(0, PARTS, self.width)]
        for start in range(0, len(boxes), self._batch):
            pixels = crops(view, boxes[start : start + self._batch], self._side)
            described.append(pooled(self._trunk.run(pixels.contiguous())).cpu())
        return torch.cat(described)

    def traceable(self) -> Describe:
        """The same in PyTorch alone, for one box at least."""
        tower = self._tower
        return lambda view, boxes: pooled(tower(crops(view, boxes, self._side)))

    @cached_property
    def _tower(self) -> nn.Module:
        return self._vit.tower(self._side, DEPTHS).to(self._runtime.device)


@dataclass(frozen=True)
class CropDescriber:
    """The careful one: a pass of the network for each box."""

    network: CropNetwork
    size: int

    @property
    def identity(self) -> BaseIdentity:
        return self.network.identity

    @property
    def shape(self) -> tuple[int, int]:
        return PARTS, self.network.width

    def __call__(self, sight: Sight, boxes: Tensor) -> Tensor:
        return self.network(sight.pixels(self.size), boxes)
