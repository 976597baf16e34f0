"""Our limit on an image's size, which stands in for Pillow's in our own calls alone.

Pillow's limit is lower than a phone's photo, and is one setting for the whole process. Raising it even for
a moment would unguard the other threads of the program that imports us, so the function that enforces it is
wrapped to ask who is calling.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from PIL import Image, ImageFile

MAX_PIXELS = 250_000_000  # phone cameras reach 200 million

_ours = ContextVar("det_lynx_pixel_limit", default=False)
_pillows_check = Image._decompression_bomb_check


def _check(size: tuple[int, int], **options: Any) -> None:
    if not _ours.get():
        _pillows_check(size, **options)
    elif size[0] * size[1] > MAX_PIXELS:
        raise Image.DecompressionBombError(size)


Image._decompression_bomb_check = _check


@contextmanager
def own_pixel_limit() -> Iterator[None]:
    """Within the block, and in this thread, Pillow refuses what is over `MAX_PIXELS` and warns of nothing."""
    token = _ours.set(True)
    try:
        yield
    finally:
        _ours.reset(token)


def with_own_limit(image: ImageFile.ImageFile) -> ImageFile.ImageFile:
    """The same image. An AVIF's decoder is handed a limit of its own: half of Pillow's, a mere 45 million."""
    if image.format == "AVIF" and (decoder := getattr(image, "_decoder", None)):

        def get_frame(frame: int, *limit: int) -> object:  # older releases pass no limit
            return decoder.get_frame(frame, *[MAX_PIXELS] * len(limit))

        vars(image)["_decoder"] = SimpleNamespace(get_frame=get_frame)
    return image


def croppable(image: Image.Image) -> Image.Image:
    """The same image, of which Pillow will cut out any part, however large."""
    if Image.MAX_IMAGE_PIXELS is not None and image.width * image.height > Image.MAX_IMAGE_PIXELS:
        image.__class__ = _LargeImage
    return image


class _LargeImage(Image.Image):
    def crop(self, *arguments: Any, **options: Any) -> Image.Image:
        with own_pixel_limit():
            return croppable(super().crop(*arguments, **options))
