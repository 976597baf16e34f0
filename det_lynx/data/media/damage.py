"""Decoding a video file past its damage, and saying where that was."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from pathlib import Path

import av
from av.container import InputContainer

from det_lynx.data.media.decoding import LONGEST_BROADCAST_GAP
from det_lynx.data.media.matroska import Chain

_LISTED_PLACES = 5
_JOIN_PACKETS = 4  # from one that is called corrupt, enough to reach past the join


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
            for packet, is_corrupt in self._judged(self._container.demux(stream)):
                if is_corrupt or self._breaks_before(packet.pos or 0):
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
        # An AVI that is cut short has lost its index, and FFmpeg scales its duration down to the file's size.
        is_cut = self._container.format.name == "avi" and (stream.duration or 0) < stream.frames
        stated_ticks = stream.frames if is_cut else 0
        for held, stated in [(read, listed), (ticks, stated_ticks)]:
            if held < stated:
                self._shortfall = f"It holds {held} of its {stated} frames."

    def _judged(self, packets: Iterator[av.Packet]) -> Iterator[tuple[av.Packet, bool]]:
        """FFmpeg calls a packet corrupt just before two transport streams join, where nothing is lost."""
        may_be_joined = self._container.format.name == "mpegts"
        ahead: deque[av.Packet] = deque()
        while True:
            ahead.extend(islice(packets, (_JOIN_PACKETS if may_be_joined else 1) - len(ahead)))
            if not ahead:
                return
            yield ahead[0], ahead[0].is_corrupt and not _clock_jumps(ahead)
            ahead.popleft()

    def _breaks_before(self, position: float) -> bool:
        return self._chain is not None and self._chain.breaks_before(position)

    def _note(self) -> None:
        self._seconds.add(int(self.now))


def _clock_jumps(packets: Iterable[av.Packet]) -> bool:
    times = [packet.dts * packet.time_base for packet in packets if packet.dts is not None]
    return any(not 0 <= later - time < LONGEST_BROADCAST_GAP for time, later in pairwise(times))
