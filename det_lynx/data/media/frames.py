"""What a source yields: an image with its name and, in a video, its place."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image

if TYPE_CHECKING:
    from det_lynx.data.media.video import Video


@dataclass(frozen=True, eq=False)
class Clip:
    """One video or camera of a source."""

    name: str  # unique in its source
    stem: str  # how its frames' names start, also unique
    fps: float  # the usual rate: frames' own times may be uneven
    video: "Video | None"  # None for a camera


@dataclass(frozen=True)
class Moment:
    """A frame's place in its video."""

    clip: Clip
    index: int  # from 0
    time: float  # seconds since the first frame


@dataclass(frozen=True)
class Frame:
    """An image to run a model on."""

    name: str  # unique in its source: a relative POSIX path, with an image's extension
    image: Image.Image  # upright RGB
    path: Path | None  # the image's file; None for a video's frame or an image from memory
    moment: Moment | None = None

    @classmethod
    def at(cls, moment: Moment, image: Image.Image) -> "Frame":
        return cls(frame_name(moment.clip.stem, moment.index), image, None, moment)


@dataclass(frozen=True)
class Unreadable:
    """A file that could not be read, or a video that could not be read in full."""

    name: str
    reason: str  # a whole message, which names the file


def frame_name(stem: str, index: int) -> str:
    return f"{stem}_{index:06d}.jpg"
