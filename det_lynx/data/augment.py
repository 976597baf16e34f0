"""The fixed, seeded views of an image that a task trains on. Being fixed lets their features be cached."""

import os
import zlib
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from PIL import Image

from det_lynx.data.boxes import area
from det_lynx.data.records import Objects, Sample
from det_lynx.data.tiles import Tiling, Window, objects_in

MIN_VISIBLE_SHARE = 0.5  # an object cut down further by a crop is ignored: neither a target nor background


@dataclass(frozen=True)
class View:
    sample: Sample
    window: Window
    tiling: Tiling | None = None
    variant: int = 0  # 0 is the image as it is
    mirror: bool = False

    @classmethod
    def whole(cls, sample: Sample, variant: int = 0, *, mirror: bool = False) -> Self:
        return cls(sample, Window(0, 0, *sample.size), variant=variant, mirror=mirror)

    def render(self, image: Image.Image) -> tuple[Image.Image, Objects]:
        """Make this view from its sample's image. The objects are in the view's pixels."""
        part, objects = image.crop(self.window), objects_in(self.sample, self.window, self.tiling)
        if self.variant == 0:
            return part, objects
        # Seeded by the image and not by the task or the run, so that they all share its cached features.
        seed = zlib.crc32(f"{self.sample.name} {self.window} {self.variant}".encode(errors="replace"))
        changed = _augmentation(seed, part.size, mirror=self.mirror)(
            image=np.asarray(part), bboxes=objects.boxes, rows=np.arange(len(objects))
        )
        objects = objects.take(np.asarray(changed["rows"], int))
        boxes = np.asarray(changed["bboxes"], np.float32).reshape(-1, 4)
        cut = area(boxes) < MIN_VISIBLE_SHARE * area(objects.boxes)
        return Image.fromarray(changed["image"]), replace(objects, boxes=boxes, ignored=objects.ignored | cut)


def _augmentation(seed: int, size: tuple[int, int], *, mirror: bool) -> Any:
    os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # it asks PyPI for news on import otherwise
    import albumentations

    share = np.random.default_rng(seed).uniform(0.65, 1)
    width, height = (max(1, round(side * share)) for side in size)
    return albumentations.Compose(
        [
            albumentations.RandomCrop(height, width),
            albumentations.HorizontalFlip(p=float(mirror)),
            albumentations.RandomBrightnessContrast(0.2, 0.2, p=0.5),
        ],
        bbox_params=albumentations.BboxParams("pascal_voc", label_fields=["rows"], clip=True),
        seed=seed,
    )
