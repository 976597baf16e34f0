"""What video files and cameras share: upright pictures, and times that only go forward."""

import math
import struct
from fractions import Fraction

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import VideoReformatter
from PIL import Image

from det_lynx.errors import LynxError

TICK = 1e-6  # seconds; the least by which two frames' times differ
_USUAL_FPS = 25.0  # FFmpeg's own guess for a stream that states no rate
LONGEST_BROADCAST_GAP = 10.0  # seconds; the ffmpeg program takes a longer one for a new clock too

# By the signs of the display matrix's a, b, c and d, which move a pixel from (x, y) to (ax + cy, bx + dy).
_UPRIGHT: dict[tuple[int, ...], Image.Transpose] = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}


class Pictures:
    """A container's video stream, and the means to turn its frames into upright RGB images."""

    def __init__(self, container: InputContainer, name: object) -> None:
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or Disposition.attached_pic in stream.disposition:
            raise LynxError(f"{name}: there is no video in it.")
        if stream.cctx is None:
            raise LynxError(f"{name}: its video is in a format that cannot be decoded.")
        self.stream = stream
        is_bare = av.format.Flags.no_timestamps.value & container.format.flags  # its reader always says 25
        self.fps = float(
            (is_bare and stream.cctx.framerate) or stream.guessed_rate or stream.average_rate or _USUAL_FPS
        )
        matrix = stream.cctx.coded_side_data.get("display_matrix")
        signs = tuple(np.sign(struct.unpack_from("=2i4x2i", matrix)).tolist()) if matrix else ()
        self._turn = _UPRIGHT.get(signs)
        stored = Fraction(1) * (stream.sample_aspect_ratio or 1)
        is_sideways = self._turn is not None and signs[0] == 0
        self.pixel_shape = 1 / stored if is_sideways else stored  # width to height
        self._converter = VideoReformatter()

    def upright(self, frame: av.VideoFrame) -> Image.Image:
        # One thread, since the network has the other cores.
        image = self._converter.reformat(frame, format="rgb24", threads=1).to_image()
        return image if self._turn is None else image.transpose(self._turn)


class Timeline:
    """Seconds since `origin` for one stream's frames, whose own stamps may be missing or start anew."""

    def __init__(self, container: InputContainer, origin: float | None = None) -> None:
        self._origin = origin
        self._last = -math.inf
        self._next = 0.0
        may_jump = av.format.Flags.ts_discont.value & container.format.flags
        self._longest_gap = LONGEST_BROADCAST_GAP if may_jump else math.inf

    def place(self, frame: av.VideoFrame | av.AudioFrame, duration: float) -> float:
        """The time of the stream's next frame, which lasts `duration` seconds."""
        time = self._next
        if (stamp := stamp_of(frame)) is not None:
            self._origin = stamp if self._origin is None else self._origin
            if self._last - duration < stamp - self._origin < self._next + self._longest_gap:
                time = stamp - self._origin
            else:
                self._origin = stamp - time
        self._last = round(max(time, self._last + TICK), 6)
        self._next = self._last + duration
        return self._last


def stamp_of(frame: av.VideoFrame | av.AudioFrame) -> float | None:
    """Seconds on the container's own clock."""
    ticks = frame.best_effort_timestamp
    return None if ticks is None else float(ticks * frame.time_base)
