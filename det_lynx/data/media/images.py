"""Any image that users bring, as upright 8-bit RGB."""

import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from det_lynx.errors import LynxError

IMAGE_SUFFIXES = frozenset(
    {".bmp", ".gif", ".jfif", ".jp2", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
MAX_PIXELS = 250_000_000  # phone cameras reach 200 million

# Pillow's own guard is process-wide and lower than ours, which `_opened` enforces.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_END_MARKERS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_DECODER_ERRORS = (OSError, SyntaxError, ValueError, EOFError, struct.error)


class Header(NamedTuple):
    """The upright size in pixels, and whether the pixels are stored a quarter turn from upright."""

    width: int
    height: int
    sideways: bool


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def load_image(source: Path | str | Image.Image | np.ndarray) -> Image.Image:
    """A new upright RGB image, with transparent parts on white.

    An array is (H, W), (H, W, 3) RGB or (H, W, 4) RGBA, of uint8 or uint16.
    """
    if isinstance(source, Path | str):
        with _opened(Path(source)) as image:
            return _upright_rgb(image)
    if isinstance(source, np.ndarray):
        source = _from_array(source)
    if not isinstance(source, Image.Image):
        raise LynxError(f"Expected a path, a PIL image or a NumPy array, not {type(source).__name__}.")
    name = getattr(source, "filename", "") or "The image"
    _check_size(source, name)
    with _explained(name):
        return _upright_rgb(source)


def read_header(path: Path) -> Header:
    """The size that `load_image` gives, found without decoding."""
    with _opened(path) as image:
        sideways = _orientation(image) >= 5
        width, height = image.size[::-1] if sideways and not _turns_itself(image) else image.size
        return Header(width, height, sideways)


def verify_image(path: Path) -> None:
    """Raise if the file is missing or cut short. Only a file that lacks its end marker is decoded."""
    with _opened(path) as image, path.open("rb") as file:
        marker = _END_MARKERS.get(image.format or "", b"")
        file.seek(-len(marker), os.SEEK_END)
        if not marker or file.read() != marker:
            image.draft(None, (1, 1))  # a JPEG is still read to its end, at an eighth of the size
            image.load()


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    # Given a path, Pillow maps raw TIFFs into memory and scrambles those stored sideways.
    with _explained(path), path.open("rb") as file, Image.open(file) as image:
        _check_size(image, path)
        yield image


@contextmanager
def _explained(name: Path | str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise LynxError(f"{name}: the image is missing.") from None
    except UnidentifiedImageError:
        raise LynxError(f"{name}: not an image that can be read. Save it as JPEG or PNG.") from None
    except Image.DecompressionBombError:
        raise _too_large(name) from None
    except (PermissionError, IsADirectoryError) as error:
        raise LynxError(f"{name}: {error.strerror}.") from None
    except _DECODER_ERRORS as error:
        raise LynxError(f"{name}: the image is damaged or cut short ({error}).") from error


def _too_large(name: Path | str) -> LynxError:
    return LynxError(
        f"{name}: over the limit of {MAX_PIXELS // 10**6} megapixels. Cut it into smaller images."
    )


def _check_size(image: Image.Image, name: Path | str) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise _too_large(name)
    if 0 in image.size:
        raise LynxError(f"{name} has no pixels.")


def _orientation(image: Image.Image) -> int:
    try:
        # The base method, because PNG's own decodes the whole image to look for late metadata.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except _DECODER_ERRORS:
        return 1  # viewers, too, show an image with broken metadata as it is stored
    return orientation if orientation in _UPRIGHT else 1


def _turns_itself(image: Image.Image) -> bool:
    return image.format == "TIFF"  # the one decoder of Pillow's that applies the orientation


def _upright_rgb(image: Image.Image) -> Image.Image:
    turn = None if _turns_itself(image) else _UPRIGHT.get(_orientation(image))
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_to_8_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    image.info = {}  # or loading the result again would turn it again
    return image if turn is None else image.transpose(turn)


def _to_8_bits(pixels: np.ndarray) -> NDArray[np.uint8]:
    values = np.nan_to_num(pixels.astype(np.float32), copy=False, posinf=0, neginf=0)
    black, white = 0.0, 65535.0
    if pixels.dtype.itemsize > 2:
        # 32-bit files declare no range, so take the smallest usual one that holds the values.
        black, brightest = min(0.0, float(values.min())), float(values.max())
        white = next((usual for usual in (1.0, 255.0, 65535.0) if brightest <= usual), brightest)
    return np.rint((values - black) * (255 / (white - black))).astype(np.uint8)


def _from_array(pixels: np.ndarray) -> Image.Image:
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if pixels.size == 0 or not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (3, 4))):
        raise LynxError(f"An image array has the shape (H, W), (H, W, 3) or (H, W, 4), not {pixels.shape}.")
    if pixels.dtype not in (np.uint8, np.uint16):
        raise LynxError(f"The range of a {pixels.dtype} image array is unknown. Scale it to 0-255, as uint8.")
    return Image.fromarray(pixels if pixels.dtype == np.uint8 else _to_8_bits(pixels))
