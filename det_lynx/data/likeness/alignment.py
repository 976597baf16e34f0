"""Whether two images show the same scene once one is laid over the other.

The limits were set by looking at the groups in photos of an aquarium, playing cards, a chess board and blood
cells, and at mirrored, cropped and brightened copies of them.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from det_lynx.data.boxes import area, iou
from det_lynx.data.likeness.signature import SIDE, Signature
from det_lynx.data.records import Floats

LEAST_SHARED = 0.4  # of either image's area
LEAST_CORRELATION = 0.85  # of all that they share
CELL, LEAST_CELL_CORRELATION = 8, 0.6
LEAST_ALIKE_CELLS = 0.7  # their share, so that one strong shape does not decide
LEAST_TEXTURE = 0.5  # grey levels: a cell with less deviation says nothing
LEAST_TEXTURED_CELLS = 0.5  # their share, for a crop: any two objects on a plain ground fit over each other
SAME_PLACE = 0.5  # IoU
LEAST_VISIBLE = 4  # pixels of the thumbnail
MOST_CHANGE = 4  # grey levels, as the root mean square inside a box


class Turn(NamedTuple):
    """One of the eight ways to mirror an image or turn it by quarters. The axes are swapped first."""

    swapped: bool
    across: bool
    down: bool

    def pixels[Scalar: np.generic](self, pixels: NDArray[Scalar]) -> NDArray[Scalar]:
        """(..., S, S)."""
        pixels = pixels.swapaxes(-1, -2) if self.swapped else pixels
        return pixels[..., :: -1 if self.down else 1, :: -1 if self.across else 1]

    def boxes(self, boxes: Floats) -> Floats:
        """(n, 4) in fractions."""
        corners = boxes.reshape(-1, 2, 2)[..., :: -1 if self.swapped else 1]
        return np.where([self.across, self.down], 1 - corners[:, ::-1], corners).reshape(-1, 4)


TURNS = [Turn(*flags) for flags in product((False, True), repeat=3)]


def same_scene(first: Signature, second: Signature, anchors: tuple[int, int], turn: Turn) -> bool:
    """With `second` turned, and then moved and stretched until its anchor covers that of `first`."""
    here, there = first.anchors[anchors[0]], turn.boxes(second.anchors)[anchors[1]]
    scale = np.tile((here[2:] - here[:2]) / (there[2:] - there[:2]), 2)
    shift = np.tile(here[:2] - there[:2] * scale[:2], 2)
    shared = (np.array([0, 0, 1, 1]) * scale + shift).clip(0, 1)
    shared_of_second = ((shared - shift) / scale).clip(0, 1)
    if area(np.stack([shared, shared_of_second])).min() < LEAST_SHARED:
        return False
    ours, theirs = _part(first.thumbnail, shared), _part(turn.pixels(second.thumbnail), shared_of_second)
    if not _look_alike(ours, theirs, is_moved=any(anchors)):
        return False

    # With a fixed camera all images look alike, and only their objects tell them apart.
    origin, extent = np.tile(shared[:2], 2), np.tile(shared[2:] - shared[:2], 2)
    own, other = (
        (boxes - origin) / extent
        for boxes in (first.objects.boxes, turn.boxes(second.objects.boxes) * scale + shift)
    )
    same_class = np.array(first.objects.labels, object)[:, None] == np.array(second.objects.labels, object)
    paired = same_class & (iou(own.clip(0, 1), other.clip(0, 1)) >= SAME_PLACE)
    lone = np.vstack([own[~paired.any(axis=1)], other[~paired.any(axis=0)]])
    lone = lone[area(lone.clip(0, 1)) > area(lone) / 2]
    # A box that only one image has is a matter of labelling, if its pixels can be seen to be the same.
    change = np.square(ours - theirs * ours.std() / theirs.std())
    return bool((area(lone) * SIDE**2 >= LEAST_VISIBLE).all()) and all(
        _inside(change, box).mean() <= MOST_CHANGE**2 for box in lone.clip(0, 1)
    )


def _part(thumbnail: NDArray[np.uint8], box: NDArray[np.floating]) -> Floats:
    """(SIDE, SIDE) with a mean of 0."""
    left, top, right, bottom = (box * SIDE).tolist()
    image = Image.fromarray(thumbnail).resize(
        (SIDE, SIDE), Image.Resampling.BICUBIC, (left, top, right, bottom)
    )
    pixels = np.asarray(image, np.float32)
    return pixels - pixels.mean()


def _look_alike(ours: Floats, theirs: Floats, *, is_moved: bool) -> bool:
    if (ours * theirs).mean() <= LEAST_CORRELATION * ours.std() * theirs.std():
        return False
    cells = np.stack([ours, theirs]).reshape(2, -1, CELL, SIDE // CELL, CELL).swapaxes(2, 3)
    cells = cells.reshape(2, -1, CELL**2)
    cells = cells - cells.mean(axis=2, keepdims=True)
    deviations = cells.std(axis=2)
    textured = deviations.min(axis=0) >= LEAST_TEXTURE
    if is_moved and textured.mean() < LEAST_TEXTURED_CELLS:
        return False
    alike = cells.prod(axis=0).mean(axis=1) >= LEAST_CELL_CORRELATION * deviations.prod(axis=0)
    return bool(alike[textured].sum() >= LEAST_ALIKE_CELLS * textured.sum())


def _inside(pixels: Floats, box: NDArray[np.floating]) -> Floats:
    """The pixels that a box of some area touches."""
    (left, top), (right, bottom) = np.floor(box[:2] * SIDE).astype(int), np.ceil(box[2:] * SIDE).astype(int)
    return pixels[top:bottom, left:right]
