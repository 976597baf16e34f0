"""Decoding a video file past its damage, and saying where that was."""

import math
from collections.abc import Iterator
from pathlib import Path

import av
from av.container import InputContainer

from det_lynx.data.media.matroska import Chain

_LISTED_PLACES = 5


class Damage:
    """What was wrong in one pass over a video. Uneven times are no sign of it: healthy videos have them."""

    def __init__(self, container: InputContainer, path: Path) -> None:
        self._container = container
        self._chain = Chain(path) if container.format.name == "matroska,webm" else None
        self._seconds: set[int] = set()
        self._shortfall = ""
        self.now = 0.0  # the time of the last frame, which the caller works out

    def decode(self, stream: av.VideoStream) -> Iterator[av.VideoFrame]:
        """Every frame that a player would show."""
        stream.cctx.thread_type = "NONE"  # with threads, a decoder reports neither all errors nor all repairs
        awaits_key_frame = True
        for packet in self._packets(stream):
            try:
                frames = stream.decode(packet)
            except av.FFmpegError:
                self._note()
                continue
            if awaits_key_frame and packet is not None:
                awaits_key_frame = not (packet.is_keyframe or frames)
                if awaits_key_frame:  # a decoder drops what comes before, without an error
                    self._note()
            for frame in frames:
                frame.time_base = stream.time_base  # the last ones come without a packet to take it from
                yield frame
                if frame.is_corrupt or frame.decode_error_flags:
                    self._note()

    def describe(self) -> str | None:
        if not (self._seconds or self._shortfall):
            return None
        places = [f"{second // 60}:{second % 60:02d}" for second in sorted(self._seconds)]
        where = ", ".join(places[:_LISTED_PLACES]) + (" and later" if len(places) > _LISTED_PLACES else "")
        near = f" near {where}" if places else ""
        return f"the video is damaged{near}, so frames are missing or wrong. {self._shortfall}".strip()

    def _packets(self, stream: av.VideoStream) -> Iterator[av.Packet | None]:
        """Ends with None, which makes a decoder give up the frames that it holds."""
        listed, read, ticks = len(stream.index_entries), 0, 0
        try:
            for packet in self._container.demux(stream):
                if packet.is_corrupt or self._breaks_before(packet.pos or 0):
                    self._note()
                if packet.size or packet.dts is not None:
                    read, ticks = read + 1, (packet.dts or 0) + 1
                if packet.size:
                    yield packet
        except av.FFmpegError:
            self._note()
        yield None
        if self._breaks_before(math.inf):
            self._note()
        # An AVI that is cut short has lost its index. MP4's own count includes what was trimmed off.
        stated_ticks = stream.frames if self._container.format.name == "avi" else 0
        for held, stated in [(read, listed), (ticks, stated_ticks)]:
            if held < stated:
                self._shortfall = f"It holds {held} of its {stated} frames."

    def _breaks_before(self, position: float) -> bool:
        return self._chain is not None and self._chain.breaks_before(position)

    def _note(self) -> None:
        self._seconds.add(int(self.now))
