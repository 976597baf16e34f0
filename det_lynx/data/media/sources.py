"""The images to run a model on, whether they are files, folders, videos or already in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from det_lynx.data.media.images import is_image, load_image
from det_lynx.data.paths import absolute, relative_names, visible_files
from det_lynx.errors import LynxError

if TYPE_CHECKING:
    from det_lynx.data.media.video import Video

VIDEO_SUFFIXES = frozenset(
    {".avi", ".flv", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".webm", ".wmv"}
)
# Photos that Pillow may need a plugin for. Trying them reports them, where skipping them would not.
_OTHER_PHOTO_SUFFIXES = frozenset({".avif", ".heic", ".heif"})
_COMPLETE_VIDEO = 0.9  # the share of its stated frames that a whole video has: the count is an estimate

Input = Path | str | Image.Image | np.ndarray
_Item = Path | Image.Image | np.ndarray


@dataclass(frozen=True)
class Frame:
    name: str  # unique in its source: a relative POSIX path, with an image's extension
    image: Image.Image  # upright RGB
    path: Path | None  # the image's file; None for a video's frame or an image from memory


@dataclass(frozen=True)
class Unreadable:
    name: str
    reason: str  # a whole message, which names the file


class Source:
    """Frames, decoded one at a time on each pass."""

    def __init__(self, items: dict[str, _Item], *, alone: bool) -> None:
        self._items = items
        self._alone = alone  # with nothing else to go on to, an unreadable item is an error
        self.names = [name for name, item in items.items() if not _is_video(item)]
        self.files = [item for item in items.values() if isinstance(item, Path)]
        self.total: int | None = len(items) if len(self.names) == len(items) else None
        self.fps: float | None = None
        [first, *_] = items.values()
        if alone and isinstance(first, Path) and _is_video(first):
            video = _open_video(first)
            self.total, self.fps = video.frame_count, video.fps

    def __iter__(self) -> Iterator[Frame | Unreadable]:
        for name, item in self._items.items():
            try:
                if isinstance(item, Path) and _is_video(item):
                    yield from _video_frames(item, name)
                else:
                    yield Frame(name, load_image(item), item if isinstance(item, Path) else None)
            except LynxError as error:
                if self._alone:
                    raise
                yield Unreadable(name, str(error))


def open_source(source: Input | Sequence[Input]) -> Source:
    """The frames of an image file, a folder of them, a video, a PIL image, an array, or a list of these."""
    given: list[Any] = list(source) if isinstance(source, list | tuple) else [source]
    if not given:
        raise LynxError("The list of images is empty.")
    inputs = [absolute(item) if isinstance(item, Path | str) else item for item in given]
    paths = [item for item in inputs if isinstance(item, Path)]
    files_of = {path: _files(path) for path in paths}
    # A child of each folder stands in for it, so that names are relative to the folder itself.
    files = [file for found in files_of.values() for file in found]
    anchors = [path / "_" for path in paths if path.is_dir()]
    name_of = dict(zip(files, relative_names(files + anchors), strict=False))

    items: dict[str, _Item] = {}
    for index, item in enumerate(inputs):
        named = [(name_of[file], file) for file in files_of[item]] if isinstance(item, Path) else None
        for name, content in named or [(f"image_{index:06d}.png", item)]:
            while name in items:  # the same file twice still gives two results
                name = f"{index}/{name}"
            items[name] = content
    return Source(items, alone=not anchors and not isinstance(source, list | tuple))


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise LynxError(f"{path}: no such file or folder.")
    if not path.is_dir():
        return [path]
    files = [f for f in visible_files(path) if is_image(f) or f.suffix.lower() in _OTHER_PHOTO_SUFFIXES]
    if not files:
        raise LynxError(f"{path}: the folder has no images. For a video, name the file itself.")
    return files


def _is_video(item: _Item) -> bool:
    return isinstance(item, Path) and item.suffix.lower() in VIDEO_SUFFIXES


def _open_video(path: Path) -> "Video":
    from det_lynx.data.media.video import Video  # OpenCV is slow to import, and only video needs it

    return Video(path)


def _video_frames(path: Path, name: str) -> Iterator[Frame | Unreadable]:
    video, count = _open_video(path), 0
    for count, image in enumerate(video.frames(), 1):
        yield Frame(f"{name.removesuffix(path.suffix)}_{count - 1:06d}.jpg", image, None)
    if count < _COMPLETE_VIDEO * (video.frame_count or 0):
        yield Unreadable(name, f"{path}: the video ends after {count} of its {video.frame_count} frames.")
