"""Reading and writing video, one frame at a time."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from det_lynx.errors import LynxError
from det_lynx.files import replacing

os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # quiet: failures become our own messages

_CODECS = {".mp4": "mp4v", ".m4v": "mp4v", ".mov": "mp4v", ".mkv": "mp4v", ".avi": "MJPG"}
_USUAL_FPS = 25.0


class Video:
    """A video file. `frame_count` is the container's estimate, or None where it gives none."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._capture() as capture:
            fps, count = capture.get(cv2.CAP_PROP_FPS), capture.get(cv2.CAP_PROP_FRAME_COUNT)
            if not capture.grab():
                raise LynxError(f"{path}: not a video that can be read. It may be damaged or cut short.")
        self.fps = fps if fps > 0 else _USUAL_FPS
        self.frame_count = int(count) if count > 0 else None

    def frames(self) -> Iterator[Image.Image]:
        """Upright RGB frames."""
        with self._capture() as capture:
            while capture.grab():
                decoded, pixels = capture.retrieve()
                if not decoded:
                    return
                yield Image.fromarray(cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB))

    @contextmanager
    def _capture(self) -> Iterator[cv2.VideoCapture]:
        with _quiet():
            # Absolute, so that FFmpeg cannot take the start of the name for a protocol.
            capture = cv2.VideoCapture(str(self.path.absolute()), cv2.CAP_FFMPEG)
        try:
            capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
            yield capture
        finally:
            capture.release()


@contextmanager
def video_writer(path: Path, fps: float) -> Iterator[Callable[[Image.Image], None]]:
    """Yield a function that appends a frame. The file appears only when the block ends without an error.

    Frames take the size of the first, less one pixel on a side that is odd, as the codecs require.
    """
    codec = _CODECS.get(path.suffix.lower())
    if codec is None:
        raise LynxError(f"{path}: videos can be written as {', '.join(_CODECS)}.")
    encoder = cv2.VideoWriter()
    size: tuple[int, int] | None = None

    def write(frame: Image.Image) -> None:
        nonlocal size
        if size is None:
            size = frame.size
            with _quiet():
                if not encoder.open(str(partial), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*codec), fps, size):
                    raise LynxError(f"{path}: cannot write a {size[0]}x{size[1]} video at {fps:g} fps there.")
        # OpenCV drops a frame of another size without a word.
        encoder.write(cv2.cvtColor(np.asarray(frame.convert("RGB").resize(size)), cv2.COLOR_RGB2BGR))

    with replacing(path.absolute()) as partial, ExitStack() as stack:
        stack.callback(encoder.release)
        yield write
        if size is None:
            raise LynxError(f"{path}: there are no frames to write.")


@contextmanager
def _quiet() -> Iterator[None]:
    level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        yield
    finally:
        cv2.utils.logging.setLogLevel(level)
