"""From a source to a stream of results: detection, then tracking if it is asked for."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import count, groupby
from typing import NamedTuple

from det_lynx.data.extras import needing_extra
from det_lynx.data.media.frames import Clip, Frame, Unreadable
from det_lynx.data.media.sources import Source
from det_lynx.data.records import Objects
from det_lynx.errors import LynxError
from det_lynx.progress import log
from det_lynx.workflows.result import Result

Found = Iterable[tuple[Frame | Unreadable, Objects]]
Find = Callable[[Source], tuple[Found, list[str]]]  # also gives the classes that it looks for


class Finding(NamedTuple):
    """A result, with the frame that it came from unless that could not be read."""

    result: Result
    frame: Frame | None

    @property
    def clip(self) -> Clip | None:
        return self.frame.moment.clip if self.frame and self.frame.moment else None


def findings(source: Source, find: Find, *, track: bool) -> tuple[Generator[Finding], list[str]]:
    """A finding for each frame, and the classes. Mistakes are raised now; the work is done on iteration."""
    if track:
        if source.names:
            raise LynxError(f"Tracking needs a video or a camera, and {source.names[0]} is a still image.")
        with needing_extra("track", "Tracking"):
            import det_lynx.workflows.tracking  # noqa: F401 - before the model takes its time to load
    found, classes = find(Source.of() if source.is_live else source)
    stream = _one_by_one(source, find) if source.is_live else _results(found, classes)
    return _tracked(stream) if track else stream, classes


def _results(found: Found, classes: list[str]) -> Generator[Finding]:
    names = tuple(classes)
    for frame, objects in found:
        if isinstance(frame, Unreadable):
            log.warning("Could not read %s", frame.reason)
        yield Finding(Result.of(frame, objects, names), frame if isinstance(frame, Frame) else None)


def _one_by_one(camera: Source, find: Find) -> Generator[Finding]:
    """A model reads ahead of its results, which would leave a camera's that many frames behind."""
    with closing(iter(camera)) as frames:
        for frame in frames:
            assert isinstance(frame, Frame)
            yield from _results(*find(Source.of(frame)))


def _tracked(stream: Generator[Finding]) -> Generator[Finding]:
    ids = count(1)  # shared, so that no two videos' objects have one id
    with closing(stream):
        for clip, part in groupby(stream, lambda one: one.clip):
            yield from _tracked_clip(part, clip, ids) if clip else part  # noqa: B031 - one or the other


def _tracked_clip(stream: Iterator[Finding], clip: Clip, ids: Iterator[int]) -> Iterator[Finding]:
    from det_lynx.workflows.tracking import WINDOW, Tracker

    tracker, is_live = Tracker(clip.fps, ids), clip.video is None
    linked = ((one, tracker.link(one.result.objects, one.result.time or 0)) for one in stream)
    is_whole = is_live  # however it ends
    try:
        for (result, frame), tracks in _delayed(linked, 0 if is_live else WINDOW - 1):
            objects = tracker.label(result.objects, tracks)
            yield Finding(replace(result, objects=objects, counts=tracker.counts), frame)
        is_whole = True
    finally:
        if is_whole:
            listed = ", ".join(f"{name} ({number})" for name, number in tracker.counts.items())
            log.info("Objects counted in %s: %s.", clip.name, listed or "none")


def _delayed[Item](items: Iterable[Item], delay: int) -> Iterator[Item]:
    waiting: deque[Item] = deque()
    for item in items:
        waiting.append(item)
        if len(waiting) > delay:
            yield waiting.popleft()
    yield from waiting
