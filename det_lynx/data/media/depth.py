"""Pixels of more than 8 bits, scaled to 8."""

import numpy as np
from numpy.typing import NDArray

# Cameras store their 10, 12 or 14 bits in 16 without saying so, and 32-bit files declare no range at all.
_WHITES = tuple(2.0**bits - 1 for bits in (8, 10, 12, 14, 16))
_HOT_PIXELS = 1e-4  # the share of a sensor's pixels that may be stuck at the largest value


def to_8_bits(pixels: np.ndarray) -> NDArray[np.uint8]:
    """White is the top of the smallest usual range that holds the values. Alpha has a range of its own."""
    if pixels.ndim == 3 and pixels.shape[2] == 4:
        return np.dstack([to_8_bits(pixels[..., :3]), to_8_bits(pixels[..., 3])])
    values = np.nan_to_num(pixels.astype(np.float32), copy=False, posinf=0, neginf=0)
    black, hot = min(0.0, float(values.min())), _HOT_PIXELS * values.size
    whites = (1.0, *_WHITES) if pixels.dtype.itemsize > 2 else _WHITES
    white = next((one for one in whites if np.count_nonzero(values > one) <= hot), float(values.max()))
    return np.rint((values - black) * (255 / (white - black))).clip(0, 255).astype(np.uint8)
