"""Which base a task belongs to."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from det_lynx.config import Settings

Pixels = NDArray[np.uint8]  # (S, S, 3)


def stretched(image: Image.Image, size: int) -> Pixels:
    """Networks normalise the bytes themselves."""
    return np.array(image.resize((size, size), Image.Resampling.BICUBIC))


class Preprocessing(Settings):
    """Every view is stretched to a square with bicubic resampling, then normalised."""

    size: int
    mean: tuple[float, float, float]
    std: tuple[float, float, float]

    def pixels(self, image: Image.Image) -> Pixels:
        return stretched(image, self.size)


class BaseIdentity(Settings):
    """A pretrained network, and how images are prepared for it."""

    name: str  # a model hub id, a folder, or a base file in the model folder
    revision: str | None  # the hub commit, so that a later upload cannot strand a task
    fingerprint: str  # SHA-256 of the weights file
    preprocessing: Preprocessing
    weights: str | None = None  # SHA-256 of the weights themselves, however a file lays them out

    def __str__(self) -> str:
        return f"{self.name} ({self.fingerprint[:12]})"
