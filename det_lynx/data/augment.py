"""The fixed, seeded views of an image that a task trains on. Being fixed lets their features be cached."""

import zlib
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from PIL import Image, ImageOps

from det_lynx.data.boxes import area
from det_lynx.data.records import Objects, Sample
from det_lynx.data.tiles import Tiling, Window, objects_in

MIN_VISIBLE_SHARE = 0.5  # an object cut down further by a crop is ignored: neither a target nor background
NARROW_SIDES, WIDE_SIDES, WIDE_STRETCH = (0.65, 1), (0.6, 1.4), 1.15  # a crop's, in those of the image
LIGHT = 0.2  # the most that contrast and brightness change
GREY = (115, 115, 115)  # beyond the image's edge


@dataclass(frozen=True)
class View:
    """A window of an image, as it is or in one of its augmented variants."""

    sample: Sample
    window: Window
    tiling: Tiling | None = None
    variant: int = 0  # 0 is the image as it is
    mirror: bool = False
    wide: bool = False  # also zoomed out and stretched, for a head that has never seen a box

    @classmethod
    def whole(cls, sample: Sample, variant: int = 0, *, mirror: bool = False) -> Self:
        return cls(sample, Window(0, 0, *sample.size), variant=variant, mirror=mirror)

    def render(self, image: Image.Image) -> tuple[Image.Image, Objects]:
        """Make this view from its sample's image. The objects are in the view's pixels."""
        part, objects = self.window.of(image), objects_in(self.sample, self.window, self.tiling)
        if self.variant == 0:
            return part, objects
        # Seeded by the image and not by the task or the run, so that they all share its cached features.
        random = np.random.default_rng(
            zlib.crc32(f"{self.sample.name} {self.window} {self.variant}".encode(errors="replace"))
        )
        crop = self._crop(np.array(part.size), random)
        changed = Image.new("RGB", crop.size, GREY)
        changed.paste(part, (-crop.left, -crop.top))
        boxes = (objects.boxes - crop.origin).clip(0, crop.extent)
        if random.random() < 0.5:
            gain, offset = 1 + random.uniform(-LIGHT, LIGHT), 255 * random.uniform(-LIGHT, LIGHT)
            changed = changed.point((np.arange(256) * gain + offset).clip(0, 255).astype(int).tolist() * 3)
        if self.mirror and random.random() < 0.5:
            changed, boxes[:, [2, 0]] = ImageOps.mirror(changed), changed.width - boxes[:, [0, 2]]
        cut = area(boxes) < MIN_VISIBLE_SHARE * area(objects.boxes)
        return changed, replace(objects, boxes=boxes, ignored=objects.ignored | cut).take(area(boxes) > 0)

    def _crop(self, size: np.ndarray, random: np.random.Generator) -> Window:
        shares = np.exp(random.uniform(*np.log(WIDE_SIDES if self.wide else NARROW_SIDES)))
        if self.wide:
            shares = shares * WIDE_STRETCH ** (random.uniform(-1, 1) * np.array([1, -1]))
        sides = np.maximum(1, np.round(size * shares))
        corner = np.round((size - sides) * random.random(2))
        return Window(*map(int, corner), *map(int, corner + sides))
