"""The folder's images. Requests name them, and only a name that the listing has leads to a file."""

import io
from collections.abc import Callable
from functools import cache
from pathlib import Path

from PIL import Image

from det_lynx.data.media.images import is_image, load_image, load_preview, read_header
from det_lynx.data.paths import visible_files
from det_lynx.errors import LynxError
from det_lynx.server.refusals import Refusal

THUMBNAIL_SIDE = 112
LARGEST_SIDE = 8192  # browsers draw nothing from a picture that is larger than a GPU's texture


class ImageFolder:
    """Lists the images under a folder, and gives each as a browser can show it. It writes nothing."""

    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise LynxError(f"{root} is not a folder. Give the folder that holds your images.")
        self.root, self._real = root, root.resolve()
        self.names: dict[str, None] = {}  # in order
        self.left_out = 0
        self.scan()

    def scan(self) -> None:
        is_inside: Callable[[Path], bool] = cache(self._is_inside)
        files, depth = list(filter(is_image, visible_files(self.root))), len(self.root.parts)
        inside = (file for file in files if is_inside(file if file.is_symlink() else file.parent))
        names = ("/".join(file.parts[depth:]) for file in inside)
        self.names = dict.fromkeys(filter(_is_text, names))
        self.left_out = len(files) - len(self.names)

    def path(self, name: str) -> Path:
        if name not in self.names or not self._is_inside(self.root / name):
            raise Refusal(404, f"The folder has no image {name!r}.")
        return self.root / name

    def size(self, name: str) -> tuple[int, int]:
        return read_header(self.path(name))[:2]

    def picture(self, name: str) -> bytes:
        """As a JPEG that a browser shows the way the model sees it."""
        path = self.path(name)
        is_small = max(self.size(name)) <= LARGEST_SIDE
        if is_small and (content := path.read_bytes()).startswith(b"\xff\xd8\xff"):
            return content
        return as_jpeg(load_image(path))

    def thumbnail(self, name: str) -> bytes:
        return as_jpeg(load_preview(self.path(name), THUMBNAIL_SIDE), THUMBNAIL_SIDE)

    def _is_inside(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self._real)


def as_jpeg(image: Image.Image, side: int = LARGEST_SIDE) -> bytes:
    image.thumbnail((side, side))
    encoded = io.BytesIO()
    image.save(encoded, "JPEG", quality=95, subsampling=0)
    return encoded.getvalue()


def _is_text(name: str) -> bool:
    """A name in another encoding than the system's could not be sent to the page and back."""
    return name.encode(errors="replace").decode() == name
