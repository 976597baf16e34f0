"""Any image that users bring, as upright 8-bit RGB."""

import io
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from det_lynx.data.extras import needing_extra
from det_lynx.data.media.depth import to_8_bits
from det_lynx.data.media.pixel_limit import MAX_PIXELS, croppable, own_pixel_limit, with_own_limit
from det_lynx.errors import LynxError

IMAGE_SUFFIXES = frozenset(
    {".bmp", ".gif", ".jfif", ".jp2", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
    | {".avif", ".heic", ".heif", ".hif"}
)
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx")
_UNNAMED = "The image"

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
_DECODER_ERRORS = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, struct.error)

type Encoded = bytes | bytearray | memoryview


class Header(NamedTuple):
    """The upright size in pixels, and whether the pixels are stored a quarter turn from upright."""

    width: int
    height: int
    sideways: bool


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def load_image(source: Path | str | Encoded | Image.Image | np.ndarray) -> Image.Image:
    """A new upright RGB image, with transparent parts on white.

    Bytes are the content of an image file. An array is (H, W), (H, W, 3) RGB or (H, W, 4) RGBA, of uint8 or
    uint16.
    """
    if isinstance(source, Path | str | bytes | bytearray | memoryview):
        with _opened(Path(source) if isinstance(source, str) else source) as (image, file):
            turn = _turn(image)
            return _upright_rgb(_in_full_depth(image, file), turn)
    if isinstance(source, np.ndarray):
        source = _from_array(source)
    if not isinstance(source, Image.Image):
        raise LynxError(
            f"Expected a path, encoded bytes, a PIL image or a NumPy array, not {type(source).__name__}."
        )
    name = getattr(source, "filename", "") or _UNNAMED
    _check_size(source, name)
    with _explained(name), own_pixel_limit():
        return _upright_rgb(source, _turn(source))


def load_preview(path: Path, side: int) -> Image.Image:
    """As `load_image`, but a JPEG is decoded only as finely as `side` pixels need, which is much quicker."""
    with _opened(path) as (image, _):
        if image.format in ("JPEG", "MPO"):
            image.draft(None, (side, side))
            return _upright_rgb(image, _turn(image))
    return load_image(path)


def read_header(path: Path | Encoded) -> Header:
    """The size that `load_image` gives, found without decoding."""
    with _opened(path) as (image, _):
        sideways = _orientation(image) >= 5
        width, height = image.size[::-1] if sideways and not _turns_itself(image) else image.size
        return Header(width, height, sideways)


def verify_image(path: Path) -> None:
    """Raise if the file is missing or cut short. Only a file that lacks its end marker is decoded."""
    with _opened(path) as (image, file):
        marker = _END_MARKERS.get(image.format or "", b"")
        file.seek(-len(marker), os.SEEK_END)
        if not marker or file.read() != marker:
            image.draft(None, (1, 1))  # a JPEG is still read to its end, at an eighth of the size
            image.load()


@contextmanager
def _opened(source: Path | Encoded) -> Iterator[tuple[ImageFile.ImageFile, IO[bytes]]]:
    name = source if isinstance(source, Path) else _UNNAMED
    with (
        _explained(name),
        own_pixel_limit(),
        # Given a path, Pillow maps raw TIFFs into memory and scrambles those stored sideways.
        source.open("rb") if isinstance(source, Path) else io.BytesIO(source) as file,
        _identified(file, name) as image,
    ):
        _check_size(image, name)
        yield image, file


def _identified(file: IO[bytes], name: Path | str) -> ImageFile.ImageFile:
    start = file.read(64)
    file.seek(0)
    if start[4:8] != b"ftyp" or not any(brand in start for brand in _HEIC_BRANDS):
        return with_own_limit(Image.open(file))
    with needing_extra("heic", f"{name}: a HEIC photo"):
        from pillow_heif import HeifImageFile
    return HeifImageFile(file)  # registering it with Pillow would change the whole process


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
    if image.format == "HEIF":
        return image.info.get("original_orientation") or 1
    try:
        # The base method, because PNG's own decodes the whole image to look for late metadata.
        orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except _DECODER_ERRORS:
        return 1  # viewers, too, show an image with broken metadata as it is stored
    return orientation if orientation in _UPRIGHT else 1


def _turns_itself(image: Image.Image) -> bool:
    return image.format in ("TIFF", "HEIF")  # the decoders that apply the orientation


def _turn(image: Image.Image) -> Image.Transpose | None:
    return None if _turns_itself(image) else _UPRIGHT.get(_orientation(image))


def _upright_rgb(image: Image.Image, turn: Image.Transpose | None) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(to_8_bits(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image.convert("RGB")
    image.info = {}  # or loading the result again would turn it again
    return croppable(image if turn is None else image.transpose(turn))


def _in_full_depth(image: ImageFile.ImageFile, file: IO[bytes]) -> Image.Image:
    """Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it gives the low one."""
    layout = str(image.tile[0].args) if image.format in ("PNG", "TIFF") and image.tile else ""
    if "RGB;16" not in layout and "RGBA;16" not in layout:
        return image
    high = np.asarray(image).astype(np.uint16)
    file.seek(0)
    again = Image.open(file)
    again.tile = [tile._replace(args=_byte_swapped(tile.args)) for tile in again.tile]
    return _from_array(high << 8 | np.asarray(again))


def _byte_swapped(decoder_arguments: Any) -> Any:
    """They are a raw mode such as "RGB;16B", or a tuple that starts with one."""
    if not isinstance(decoder_arguments, str):
        return (_byte_swapped(decoder_arguments[0]), *decoder_arguments[1:])
    order = decoder_arguments[-1].replace("N", sys.byteorder[0].upper())
    return decoder_arguments[:-1] + ("L" if order == "B" else "B")


def _from_array(pixels: np.ndarray) -> Image.Image:
    if pixels.ndim == 3 and pixels.shape[2] == 1:
        pixels = pixels[..., 0]
    if pixels.size == 0 or not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] in (3, 4))):
        raise LynxError(f"An image array has the shape (H, W), (H, W, 3) or (H, W, 4), not {pixels.shape}.")
    if pixels.dtype not in (np.uint8, np.uint16):
        raise LynxError(f"The range of a {pixels.dtype} image array is unknown. Scale it to 0-255, as uint8.")
    return Image.fromarray(pixels if pixels.dtype == np.uint8 else to_8_bits(pixels))
