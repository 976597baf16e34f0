"""A dense head: a few convolutions from a ViT's tokens to a box and class scores at every point.

Shapes: B views, G patches a side, F features of a patch, N = 4 G² points, C classes.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from det_lynx.backbones.trunk import Features
from det_lynx.hardware import Runtime
from det_lynx.overlaps import promise
from det_lynx.proposers.protocol import Proposals

# Task files hold the head's weights, so its shape is part of the stored format.
CHANNELS, DILATIONS = 64, (1, 2)
POINTS = 2  # along a patch's side
PRIOR = 0.01  # an untrained head's objectness, as in RetinaNet
FEWEST_PEAKS, MOST_PEAKS, FAINTEST_PEAK = 8, 300, 0.01  # no fainter one is verified or shown
PATCHES = "patches"


class Points(NamedTuple):
    """What a head says at each point."""

    objectness: Tensor  # (B, N) logits
    names: Tensor  # (B, N, C): each class's logit, if there is an object
    boxes: Tensor  # (B, N, 4) xyxy in fractions of the view


class Projection(nn.Module):
    """A linear layer whose change is learned on standardised features, and then folded into it."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.weight, self.bias = nn.Buffer(torch.zeros(CHANNELS, features)), nn.Buffer(torch.zeros(CHANNELS))
        self._standard: tuple[Tensor, Tensor] | None = None

    def unfreeze(self, means: Tensor, scales: Tensor, start: Tensor) -> None:
        """From now on it adds `((features - means) * scales) @ change.T`. `start` is the first change."""
        self._standard, self.change = (means, scales), nn.Parameter(start)
        self.shift = nn.Parameter(torch.zeros_like(self.bias))

    def folded(self) -> tuple[Tensor, Tensor]:
        if self._standard is None:
            return self.weight, self.bias
        means, scales = self._standard
        change = self.change * scales
        return self.weight + change, self.bias + self.shift - change @ means


class DenseHead(nn.Module):
    """Objectness times a softmax over the classes: every object then teaches where objects are."""

    needs = frozenset([PATCHES])

    def __init__(self, features: int, classes: int, grid: int, runtime: Runtime) -> None:
        super().__init__()
        self._runtime, self._grid = runtime, grid
        self.projection = Projection(features)
        self.context = nn.ModuleList(
            nn.Conv2d(CHANNELS, CHANNELS, 3, padding=dilation, dilation=dilation) for dilation in DILATIONS
        )
        self.places = nn.Linear(CHANNELS, 5 * POINTS**2)  # objectness, and the log of four distances
        self.names = nn.Linear(CHANNELS, classes * POINTS**2)  # a class's rows are together
        for parameter in (*self.places.parameters(), *self.names.parameters()):
            nn.init.zeros_(parameter)
        self.places.bias.data[: POINTS**2] = math.log(PRIOR / (1 - PRIOR))
        steps = (torch.arange(POINTS * grid) + 0.5) / (POINTS * grid)
        self.centres = nn.Buffer(torch.cartesian_prod(steps, steps).flip(1), persistent=False)  # (N, 2)

    def forward(self, patches: Tensor) -> Points:
        """From (B, G, G, F)."""
        weight, bias = self.projection.folded()
        with self._runtime.autocast():
            hidden = F.linear(patches.to(self._runtime.dtype), weight, bias).float()
            for convolution in self.context:
                hidden = hidden + convolution(_activated(hidden).permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        hidden = _activated(hidden)
        places, names = _by_point(self.places(hidden)), _by_point(self.names(hidden))
        distances = places[..., 1:].clamp(max=8).exp() * (2 / self._grid)
        boxes = torch.cat([self.centres - distances[..., :2], self.centres + distances[..., 2:]], dim=-1)
        return Points(places[..., 0], names, boxes)

    def propose(self, features: Features) -> Proposals:
        """The points that are stronger than their neighbours."""
        objectness, names, boxes = (part[0] for part in self(features[PATCHES][None]))
        side = POINTS * self._grid
        strongest = F.max_pool2d(objectness.view(1, 1, side, side), 3, 1, 1).flatten()
        chances, rows = (objectness.sigmoid() * (objectness == strongest)).topk(min(MOST_PEAKS, side**2))
        kept = chances >= chances[FEWEST_PEAKS - 1].clamp(min=1e-9, max=FAINTEST_PEAK).minimum(chances[0])
        kept = kept.nonzero()[:, 0]
        promise(kept.shape[0] > 0)
        rows = rows[kept]
        return Proposals(boxes[rows], chances[kept, None] * names[rows].softmax(dim=1))

    def tensors(self) -> dict[str, Tensor]:
        """By the names that a task file gives them."""
        weight, bias = self.projection.folded()
        layers = {name: one for name, one in self.named_parameters() if not name.startswith("projection.")}
        return {"projection.weight": weight, "projection.bias": bias} | layers


def _activated(hidden: Tensor) -> Tensor:
    return F.gelu(F.layer_norm(hidden, [CHANNELS]))


def _by_point(outputs: Tensor) -> Tensor:
    """(B, G, G, K · POINTS²) to (B, N, K), row by row: a pixel shuffle."""
    return outputs.unflatten(3, (-1, POINTS, POINTS)).permute(0, 1, 4, 2, 5, 3).flatten(1, 4)
