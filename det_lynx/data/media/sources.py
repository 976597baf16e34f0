"""The images to run a model on: files, folders, videos, a camera, or images already in memory."""

import re
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, Self

import numpy as np
from PIL import Image

from det_lynx.data.extras import needing_extra
from det_lynx.data.media.addresses import CameraAddress, camera_address
from det_lynx.data.media.frames import Clip, Frame, Moment, Unreadable, frame_name
from det_lynx.data.media.images import Encoded, is_image, load_image
from det_lynx.data.paths import absolute, folded, relative_names, visible_files
from det_lynx.errors import LynxError

VIDEO_SUFFIXES = frozenset(
    {".3g2", ".3gp", ".m4v", ".mov", ".mp4"}  # MP4 and its kin
    | {".asf", ".avi", ".dv", ".flv", ".mkv", ".mxf", ".ogv", ".webm", ".wmv"}
    | {".m2t", ".m2ts", ".mpeg", ".mpg", ".mts", ".ts", ".vob"}  # MPEG's transport and program streams
    | {".264", ".265", ".h264", ".h265", ".hevc", ".m2v", ".mjpeg", ".mjpg", ".y4m"}  # without a container
)

Input = Path | str | int | Encoded | Image.Image | np.ndarray
_Item = Path | Encoded | Image.Image | np.ndarray | CameraAddress | Frame


class Source:
    """Frames, decoded one at a time on each pass."""

    def __init__(self, items: dict[str, _Item], *, alone: bool) -> None:
        self._items = items
        self._alone = alone  # with nothing else to go on to, an unreadable item is an error
        self.names = [name for name, item in items.items() if not _is_moving(item)]  # of the still images
        self.stems = _stems(items, self.names)  # how each video's frames are named, by the video's name
        self.files = [item for item in items.values() if isinstance(item, Path)]
        self.total: int | None = None if self.stems else len(items)
        first = next(iter(items.values()), None)
        self.is_live = isinstance(first, CameraAddress)
        if self.stems:
            with needing_extra("video", "Video"):
                from det_lynx.data.media.video import Video
            if alone and isinstance(first, Path):
                self.total = Video(first).frame_count

    @classmethod
    def of(cls, *frames: Frame) -> Self:
        return cls({frame.name: frame for frame in frames}, alone=True)

    @property
    def first_names(self) -> list[str]:
        """The names that are known before anything is decoded: each image's, and each video's first."""
        return self.names + [frame_name(stem, 0) for stem in self.stems.values()]

    def __iter__(self) -> Generator[Frame | Unreadable]:
        for name, item in self._items.items():
            try:
                yield from self._frames(name, item)
            except LynxError as error:
                if self._alone:
                    raise
                yield Unreadable(name, str(error))

    def _frames(self, name: str, item: _Item) -> Iterator[Frame | Unreadable]:
        if isinstance(item, Frame):
            yield item
        elif isinstance(item, CameraAddress):
            from det_lynx.data.media.camera import camera_frames

            yield from camera_frames(item)
        elif isinstance(item, Path) and name in self.stems:
            yield from _video_frames(item, name, self.stems[name])
        else:
            yield Frame(name, load_image(item), item if isinstance(item, Path) else None)


def open_source(source: Input | Sequence[Input]) -> Source:
    """The frames of an image, a folder of them, a video or a list of these, or those of one camera.

    An image is a file, a file's bytes, a PIL image or an array. A camera is a number or an RTSP address.
    """
    given = _listed(source)
    if not given:
        raise LynxError("The list of images is empty.")
    if camera := camera_among(given):
        if len(given) > 1:
            raise LynxError(f"{camera.name} never ends, so it has to be the only source.")
        return Source({camera.name: camera}, alone=True)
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


def camera_among(source: Input | Sequence[Input]) -> CameraAddress | None:
    return next(filter(None, map(camera_address, _listed(source))), None)


def _listed(source: Input | Sequence[Input]) -> list[Any]:
    return list(source) if isinstance(source, list | tuple) else [source]


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise LynxError(f"{path}: no such file or folder.")
    if not path.is_dir():
        return [path]
    files = [f for f in visible_files(path) if is_image(f)]
    if not files:
        raise LynxError(f"{path}: the folder has no images. For a video, name the file itself.")
    return files


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _is_moving(item: _Item) -> bool:
    return isinstance(item, CameraAddress) or (isinstance(item, Path) and is_video(item))


def _stems(items: dict[str, _Item], still_names: list[str]) -> dict[str, str]:
    """A video's name without its extension, unless another file's frames or name would then be its own."""
    wanted = {
        name: item.stem if isinstance(item, CameraAddress) else str(PurePosixPath(name).with_suffix(""))
        for name, item in items.items()
        if _is_moving(item)
    }
    numbered = (re.fullmatch(r"(.*)_\d{6,}\.\w+", name) for name in still_names)
    taken = {folded(match[1]) for match in numbered if match}
    uses = Counter(map(folded, wanted.values()))
    stems = {}
    for name, stem in wanted.items():
        stem = name if uses[folded(stem)] > 1 or folded(stem) in taken else stem
        while folded(stem) in taken:
            stem += "_"
        taken.add(folded(stem))
        stems[name] = stem
    return stems


def _video_frames(path: Path, name: str, stem: str) -> Iterator[Frame | Unreadable]:
    from det_lynx.data.media.video import DamagedVideoError, Video

    video = Video(path)
    clip = Clip(name, stem, video.fps, video)
    try:
        for index, (time, image) in enumerate(video.frames()):
            yield Frame.at(Moment(clip, index, time), image)
    except DamagedVideoError as error:  # not raised even for a lone video, whose other frames are good
        yield Unreadable(name, str(error))
