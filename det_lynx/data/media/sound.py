"""Carrying a video's sound over to its overlay."""

from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from functools import cache

import av
from av.container import InputContainer, OutputContainer

from det_lynx.data.media.decoding import Timeline

_RATE = 48_000  # samples a second


class Sound:
    """The main sound track of `source`, written to `target` as stereo AAC, which every browser plays.

    `origin` is the time of the first picture on the source's clock, in seconds.
    """

    def __init__(self, source: InputContainer, target: OutputContainer, origin: float | None) -> None:
        self._target = target
        self._packets: Iterator[av.Packet] = iter(())
        track = source.streams.best("audio")
        if isinstance(track, av.AudioStream) and track.cctx is not None:
            # AVI cannot skip the lead-in that an AAC encoder adds.
            codec, options = (
                ("pcm_s16le", {}) if target.format.name == "avi" else ("aac", {"aac_coder": "fast"})
            )
            encoder = target.add_stream(codec, _RATE, options, layout="stereo")
            assert isinstance(encoder, av.AudioStream)
            frames = _aligned(_decoded(source, track), Timeline(source, origin))
            self._packets = (packet for frame in frames for packet in encoder.encode(frame))
        self._written = 0.0

    def write_until(self, time: float) -> None:
        """Called as the pictures are written, so that a player finds both in the same part of the file."""
        while self._written < time and (packet := next(self._packets, None)) is not None:
            self._written = float((packet.pts or 0) * packet.time_base)
            self._target.mux(packet)


def _decoded(source: InputContainer, track: av.AudioStream) -> Iterator[av.AudioFrame]:
    """Damaged sound is left out, and so becomes silence."""
    with suppress(av.FFmpegError):
        for packet in source.demux(track):
            with suppress(av.FFmpegError):
                yield from packet.decode()


def _aligned(frames: Iterator[av.AudioFrame], timeline: Timeline) -> Iterator[av.AudioFrame | None]:
    """Sound that starts at time 0, with silence in its gaps. Ends with None, which flushes an encoder."""

    @cache  # a broadcast may change its channels or rate midway, and a resampler takes one kind
    def resampler(*_kind: object) -> av.AudioResampler:
        return av.AudioResampler("fltp", "stereo", _RATE)

    aligner = av.AudioResampler("fltp", "stereo", _RATE, options={"async": "1", "first_pts": "0"})
    for frame in frames:
        time = timeline.place(frame, frame.samples / frame.sample_rate)
        frame.pts, frame.time_base = round(time * _RATE), Fraction(1, _RATE)
        for even in resampler(frame.format.name, frame.layout.name, frame.sample_rate).resample(frame):
            yield from aligner.resample(even)
    yield from aligner.resample(None)
    yield None
