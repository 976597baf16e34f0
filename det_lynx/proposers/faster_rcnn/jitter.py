"""Zooming, shifting and mirroring a grid of tokens: augmentation that costs no pass of the backbone.

Layers that are trained from nothing on a few hundred images would otherwise learn where each object was.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torchvision.ops import box_area

from det_lynx.data.augment import MIN_VISIBLE_SHARE
from det_lynx.proposers.protocol import Target

PLAIN_SHARE = 0.2  # resampling blurs, and the tokens that predictions are made from are sharp
MOST_ZOOM, MOST_STRETCH = 1.5, 1.2


def jitter(patches: Tensor, target: Target, *, mirror: bool) -> tuple[Tensor, Target]:
    """A random view of the tokens (G, G, D), with the objects that remain in it."""
    plain, flip, zoom, stretch, *place = torch.rand(6).tolist()
    sides = MOST_ZOOM ** (2 * zoom - 1) * MOST_STRETCH ** (torch.tensor([1.0, -1.0]) * (2 * stretch - 1))
    sides = (torch.ones(2) if plain < PLAIN_SHARE else sides).to(patches.device)
    corner = (1 - sides) * sides.new_tensor(place)
    if mirror and flip < 0.5:
        corner[0], sides[0] = corner[0] + sides[0], -sides[0]

    transform = torch.cat([sides.diag(), (2 * corner + sides - 1)[:, None]], dim=1)
    channels_first = patches.permute(2, 0, 1)[None]
    grid = F.affine_grid(transform[None], list(channels_first.shape), align_corners=False)
    moved = F.grid_sample(channels_first, grid, align_corners=False)[0].permute(1, 2, 0)

    whole = ((target.boxes.view(-1, 2, 2) - corner) / sides).sort(dim=1).values.flatten(1)
    boxes = whole.clamp(0, 1)
    cut = box_area(boxes) < MIN_VISIBLE_SHARE * box_area(whole)
    parts, left = (boxes, target.classes, target.ignored | cut, target.crowd), box_area(boxes) > 0
    return moved, Target._make([*(part[left] for part in parts), target.labelled, target.certainties[left]])
