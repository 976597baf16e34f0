"""Cutting large images into overlapping tiles, for objects too small or too many for one look."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from det_lynx.data.boxes import area
from det_lynx.data.records import Floats, Objects, Sample

# A detector's view is judged in fractions of its side. OWL-ViT's patch is 1/24 of it.
SMALL_SIDE, COMFORTABLE_SIDE = 1 / 48, 1 / 16
CROWDED_COUNT, COMFORTABLE_COUNT = 100, 40
SMALLEST_TILE = 256  # pixels: a smaller tile would only be blown up, with no more detail
MOST_TILES_ACROSS = 8  # in the training images


class Window(NamedTuple):
    """A part of an image, in pixels."""

    left: int
    top: int
    right: int
    bottom: int

    def of(self, image: Image.Image) -> Image.Image:
        """This part of an image. The whole is not copied."""
        return image if self == (0, 0, *image.size) else image.crop(self)

    @property
    def size(self) -> tuple[int, int]:
        return self.right - self.left, self.bottom - self.top

    @property
    def origin(self) -> Floats:
        return np.array([self.left, self.top] * 2, np.float32)

    @property
    def extent(self) -> Floats:
        return np.array(self.size * 2, np.float32)


@dataclass(frozen=True)
class Tiling:
    """The side of a tile, and its overlap with the next.

    Both are in pixels, so objects are seen at the scale they were learned at in an image of any size.
    """

    size: int
    overlap: int

    def __post_init__(self) -> None:
        if self.size < SMALLEST_TILE or not 0 <= self.overlap <= self.size // 2:
            raise ValueError(f"a tile is {SMALLEST_TILE} px or more, and overlaps by half at most")

    def _spans(self, length: int) -> list[tuple[int, int]]:
        count = max(1, round((length - self.overlap) / (self.size - self.overlap)))
        stride = (length - self.overlap) / count
        return [(round(index * stride), round((index + 1) * stride) + self.overlap) for index in range(count)]


def windows(width: int, height: int, tiling: Tiling | None) -> list[Window]:
    """The whole image first, then its tiles if it has more than one."""
    whole = [Window(0, 0, width, height)]
    if tiling is None:
        return whole
    rows, columns = tiling._spans(height), tiling._spans(width)
    tiles = [Window(left, top, right, bottom) for top, bottom in rows for left, right in columns]
    return whole + tiles if len(tiles) > 1 else whole


def answers_for(boxes: Any, window: Window, width: int, height: int, tiling: Tiling | None) -> Any:
    """Which of the boxes (n, 4), an array or a tensor in image pixels, are this window's to find.

    A tile answers for what it sees whole. Anything smaller than the overlap is whole in some tile, so the
    look at the whole image answers only for larger objects.
    """
    across, down = boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1]
    answers = across > -math.inf
    if tiling is None or len(windows(width, height, tiling)) == 1:
        return answers
    margin = tiling.size / 200  # a predicted box stops a little short of the edge that cuts its object
    if window == (0, 0, width, height):
        return (across > tiling.overlap - 2 * margin) | (down > tiling.overlap - 2 * margin)
    for side, (edge, outer, inwards) in enumerate(
        zip(window, (0, 0, width, height), (1, 1, -1, -1), strict=True)
    ):
        if edge != outer:
            answers = answers & ((boxes[:, side] - edge) * inwards >= margin)
    return answers


def objects_in(sample: Sample, window: Window, tiling: Tiling | None) -> Objects:
    """A window's true objects, in its own pixels. Those that it does not answer for are ignored."""
    objects = sample.objects
    boxes = (objects.boxes - window.origin).clip(0, window.extent)
    ignored = objects.ignored | ~answers_for(objects.boxes, window, sample.width, sample.height, tiling)
    return replace(objects, boxes=boxes, ignored=ignored).take(area(boxes) > 0)


def smallest_class_side(objects: Objects, view_sides: np.ndarray) -> float:
    """The median side of the smallest class's boxes, in sides (n,) of each one's view."""
    sides = np.sqrt(area(objects.boxes)) / view_sides
    _, classes, counts = np.unique(objects.labels, return_inverse=True, return_counts=True)
    # A stray label or two should not make every image ten times the work.
    common = np.flatnonzero(counts >= min(5, int(counts.max())))
    return min(float(np.median(sides[classes == index])) for index in common)


def choose_tiling(samples: Sequence[Sample]) -> Tiling | None:
    """Tiles if a class is mostly too small or the images too crowded, and the images have pixels to spare."""
    samples = [sample for sample in samples if len(sample.objects)]
    if not samples:
        return None
    counts = [len(sample.objects) for sample in samples]
    image_sides = np.sqrt([sample.width * sample.height for sample in samples])
    objects = Objects.join([sample.objects for sample in samples])
    smallest = smallest_class_side(objects, np.repeat(image_sides, counts))
    crowd = float(np.quantile(counts, 0.9))
    if smallest >= SMALL_SIDE and crowd <= CROWDED_COUNT:
        return None
    zoom = min(max(COMFORTABLE_SIDE / smallest, math.sqrt(crowd / COMFORTABLE_COUNT)), MOST_TILES_ACROSS)
    size = max(round(float(np.median(image_sides)) / zoom), SMALLEST_TILE)
    longest = (objects.boxes[:, 2:] - objects.boxes[:, :2]).max(axis=1)
    tiling = Tiling(size, round(float(np.clip(1.1 * np.quantile(longest, 0.95), size / 10, size / 4))))
    return (
        tiling if any(len(windows(sample.width, sample.height, tiling)) > 1 for sample in samples) else None
    )
