"""Reading and writing video files, one frame at a time."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av
from av.container import InputContainer, OutputContainer
from av.video.reformatter import ColorPrimaries, ColorRange, Colorspace, ColorTrc, VideoReformatter
from PIL import Image

from det_lynx.data.media.damage import Damage
from det_lynx.data.media.decoding import Pictures, Timeline, stamp_of
from det_lynx.data.media.destination import destination
from det_lynx.data.media.sound import Sound
from det_lynx.errors import LynxError

WRITABLE_SUFFIXES = (".mp4", ".m4v", ".mov", ".mkv", ".avi")
_CLOCK = Fraction(1, 90_000)  # MPEG's, on which all the usual rates have whole ticks
# The next preset saves a third of the size, at 1.5 times the CPU.
_H264 = {"preset": "ultrafast", "crf": "23"}


class DamagedVideoError(LynxError):
    """Raised after a damaged video's last frame."""


class Video:
    """A video file. `frame_count` is an estimate, or None where the file gives no grounds for one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self.open() as container:
            pictures = Pictures(container, path)
            self.fps, self.pixel_shape = pictures.fps, pictures.pixel_shape
            first = next(Damage(container, path).decode(pictures.stream), None)
            if first is None:
                raise LynxError(f"{path}: the video has no frame that can be read.")
            self.start = stamp_of(first)
            self.frame_count = round((container.duration or 0) / av.time_base * self.fps) or None
        self._bookmark: tuple[int, Iterator[tuple[float, Image.Image]]] | None = None

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_bookmark": None}

    def image_at(self, index: int) -> Image.Image:
        """Decodes onwards from the last call's frame, or else from the start: seeking cannot count frames."""
        # Taken out while in use, so that another thread starts a pass of its own.
        bookmark = vars(self).pop("_bookmark", None)
        passed, frames = bookmark if bookmark and bookmark[0] <= index else (0, self.frames())
        _, image = next(islice(frames, index - passed, None))
        self._bookmark = index + 1, frames
        return image

    def open(self) -> InputContainer:
        try:
            # A file may be a playlist in disguise, which must not lead to the network.
            return av.open(self.path, container_options={"protocol_whitelist": "file"})
        except av.FFmpegError as error:
            raise LynxError(
                f"{self.path}: not a video that can be read ({error.strerror}). It may be cut short."
            ) from None

    def frames(self, every: float = 0) -> Iterator[tuple[float, Image.Image]]:
        """Each frame's time in seconds and its upright RGB picture. Damage is raised after the last one.

        With `every`, only frames that are so many seconds apart.
        """
        with self.open() as container:
            pictures, damage = Pictures(container, self.path), Damage(container, self.path)
            timeline, due = Timeline(container), -math.inf
            for frame in damage.decode(pictures.stream):
                damage.now = timeline.place(frame, 1 / self.fps)
                if not every or damage.now >= due:
                    due = damage.now + every
                    yield damage.now, pictures.upright(frame)
        if description := damage.describe():
            raise DamagedVideoError(f"{self.path}: {description}")


@contextmanager
def video_writer(
    path: Path, fps: float, *, like: Video | None = None, live: bool = False
) -> Iterator[Callable[..., None]]:
    """Yield a function that appends an image, at a time in seconds or else at the rate `fps`.

    The video is H.264, with the sound and pixel shape of `like`. It appears only when the block ends without
    an error, unless it is `live`: that one can be played while it grows, and after any kind of end.
    """
    suffix = path.suffix.lower()
    if suffix not in WRITABLE_SUFFIXES:
        raise LynxError(f"{path}: videos can be written as {', '.join(WRITABLE_SUFFIXES)}.")
    layout = "frag_keyframe+delay_moov+default_base_moof" if live else "faststart"
    options = {} if suffix in (".mkv", ".avi") else {"movflags": layout}
    with (
        destination(path.absolute(), live=live) as file,
        _explained(path),
        av.open(file, "w", container_options=options | {"flush_packets": str(int(live))}) as container,
        ExitStack() as stack,
    ):
        encoder = _Encoder(container, fps, like, stack.enter_context(like.open()) if like else None)
        if live:
            stack.callback(encoder.finish)
        yield encoder.add
        if not encoder.has_frames:
            raise LynxError(f"{path}: there are no frames to write.")
        if not live:
            encoder.finish()


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except av.FFmpegError as error:
        raise LynxError(f"{path}: cannot be written ({error.strerror}).") from None


class _Encoder:
    """Frames take the size of the first, less one pixel on a side that is odd, as browsers require."""

    def __init__(
        self, container: OutputContainer, fps: float, like: Video | None, source: InputContainer | None
    ) -> None:
        rate = Fraction(fps).limit_denominator(1001)
        self._container, self._converter = container, VideoReformatter()
        # AVI stores a chunk for each tick, so it cannot afford a fine clock.
        self._tick = 1 / rate if container.format.name == "avi" else _CLOCK
        self._step = max(1, round(1 / rate / self._tick))
        self._last: int | None = None
        self._stream = container.add_stream("libx264", rate, _H264, time_base=self._tick, pix_fmt="yuv420p")
        codec = self._stream.cctx
        codec.gop_size = math.ceil(2 * fps)  # seeking is quick, and a crash costs a live video two seconds
        codec.max_b_frames = 0  # with them, MP4 states the wrong length for frames at uneven times
        codec.thread_type = "FRAME"
        codec.colorspace, codec.color_range = Colorspace.ITU709, ColorRange.MPEG
        codec.color_primaries, codec.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
        if like:
            codec.sample_aspect_ratio = like.pixel_shape
        self._sound = Sound(source, container, like.start) if like and source else None

    @property
    def has_frames(self) -> bool:
        return self._last is not None

    def add(self, image: Image.Image, time: float | None = None) -> None:
        codec = self._stream.cctx
        if self._last is None:
            codec.width, codec.height = (max(2, side // 2 * 2) for side in image.size)
            self._last = round((time or 0) / self._tick)
        elif time is None:
            self._last += self._step
        else:
            self._last = max(self._last + 1, round(time / self._tick))
        frame = self._converter.reformat(
            av.VideoFrame.from_image(image),
            codec.width,
            codec.height,
            codec.pix_fmt,
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        frame.pts, frame.time_base = self._last, self._tick
        self._write(frame, sound_until=float(self._last * self._tick))

    def finish(self) -> None:
        if self.has_frames:
            self._write(None, sound_until=math.inf)

    def _write(self, frame: av.VideoFrame | None, sound_until: float) -> None:
        for packet in self._stream.encode(frame):
            packet.duration = self._step  # of use to the last one alone: others last until the next
            self._container.mux(packet)
        if self._sound:
            self._sound.write_until(sound_until)
