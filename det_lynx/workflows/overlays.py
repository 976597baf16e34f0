"""Saving a stream of results as overlays: a picture for each image, and a video for each video."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import groupby
from pathlib import Path

from PIL import Image

from det_lynx.data.formats.writers import writing_to
from det_lynx.data.media.frames import Clip, Frame
from det_lynx.data.media.sources import VIDEO_SUFFIXES, Source
from det_lynx.data.paths import output_paths
from det_lynx.data.records import Objects
from det_lynx.errors import LynxError
from det_lynx.files import replacing
from det_lynx.reporting.overlay import draw_overlay
from det_lynx.workflows.findings import Finding
from det_lynx.workflows.outputs import check_outputs
from det_lynx.workflows.result import Result

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")
_BACKLOG = 2  # overlays that may wait to be drawn while the model goes on


class Overlays:
    """Where `visualize` saves its results. Every file's place is checked before the first is written."""

    def __init__(self, source: Source, out: Path, *, overwrite: bool) -> None:
        names = {name: _drawable(name) for name in source.names}
        names |= {name: f"{stem}.mp4" for name, stem in source.stems.items()}
        paths = [out] if _is_file(out, source) else output_paths(out, names.values(), "")
        check_outputs(paths, source, overwrite=overwrite)
        self._paths = dict(zip(names, paths, strict=True))

    def save(self, found: Generator[Finding], truths: dict[Path, Objects]) -> list[Result]:
        """Returns the results of what could not be read."""
        unreadable: list[Result] = []

        def drawn(result: Result, frame: Frame) -> Image.Image:
            truth = truths.get(frame.path.resolve()) if frame.path else None
            return draw_overlay(frame.image, result.objects, truth, classes=result.classes)

        def save_picture(result: Result, frame: Frame) -> None:
            path = self._paths[frame.name]
            with writing_to(path), replacing(path) as file:
                drawn(result, frame).save(file, quality=92, compress_level=1)

        with closing(found):
            for clip, part in groupby(found, lambda one: one.clip):
                if clip is None:
                    unreadable += _in_background(save_picture, part)
                    continue
                with self._video(clip) as add_frame:
                    _in_background(lambda result, frame: add_frame(drawn(result, frame), result.time), part)
        return unreadable

    @contextmanager
    def _video(self, clip: Clip) -> Iterator[Callable[..., None]]:
        from det_lynx.data.media.video import video_writer  # only video needs its library

        path = self._paths[clip.name]
        with (
            writing_to(path),
            video_writer(path, clip.fps, like=clip.video, live=not clip.video) as add_frame,
        ):
            yield add_frame


def _in_background(save: Callable[[Result, Frame], None], found: Iterable[Finding]) -> list[Result]:
    """Save in order, in a thread that Ctrl-C does not cut short. Returns the results that have no frame."""
    pending: deque[Future[None]] = deque()
    frameless = []
    with ThreadPoolExecutor(1) as thread:
        for result, frame in found:
            if frame is None:
                frameless.append(result)
                continue
            pending.append(thread.submit(save, result, frame))
            if len(pending) > _BACKLOG:
                pending.popleft().result()
    for last in pending:
        last.result()
    return frameless


def _is_file(out: Path, source: Source) -> bool:
    """Whether `out` names the one overlay itself, and not a folder."""
    suffix = "" if out.is_dir() else out.suffix.lower()
    if suffix not in PICTURE_SUFFIXES and suffix not in VIDEO_SUFFIXES:
        return False
    if len(source.names) + len(source.stems) > 1:
        raise LynxError(f"{out.name} is a name for one overlay, and there are several. Name a folder.")
    if (suffix in VIDEO_SUFFIXES) != bool(source.stems):
        usual = ".mp4" if source.stems else ".jpg"
        raise LynxError(f"{out.name} does not suit this source. Name a folder, or a {usual} file.")
    return True


def _drawable(name: str) -> str:
    """The name, with an extension added if its own format would not suit a colour picture."""
    return name if Path(name).suffix.lower() in PICTURE_SUFFIXES else f"{name}.jpg"
