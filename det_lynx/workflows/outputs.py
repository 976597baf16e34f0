"""Saving a stream of detections as labels or as overlays."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from det_lynx.data.formats.writers import Writer, check_writable
from det_lynx.data.media.sources import VIDEO_SUFFIXES, Frame, Source, Unreadable
from det_lynx.data.paths import output_path, output_paths
from det_lynx.data.records import Objects, Result, Sample
from det_lynx.errors import LynxError
from det_lynx.files import replacing
from det_lynx.progress import log
from det_lynx.reporting.overlay import draw_overlay

Found = Iterable[tuple[Frame | Unreadable, Objects]]

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp")


def result_of(frame: Frame | Unreadable, objects: Objects) -> Result:
    if isinstance(frame, Unreadable):
        log.warning("Skipped %s", frame.reason)
        return Result(frame.name, 0, 0, objects, frame.reason)
    return Result(frame.name, *frame.image.size, objects)


def save_labels(found: Found, writer: Writer) -> Iterator[Result]:
    with writer:
        for frame, objects in found:
            if isinstance(frame, Frame):
                writer.add(Sample(frame.path or Path(frame.name), frame.name, *frame.image.size, objects))
            yield result_of(frame, objects)


class Overlays:
    """One picture for each image, or one video for a video."""

    def __init__(self, source: Source, out: Path, *, overwrite: bool) -> None:
        self._out, self._fps = out, source.fps
        self._file = _only_file(source, out)
        paths = [self._file] if self._file else output_paths(out, map(_drawable, source.names), "")
        originals = {path.resolve() for path in source.files}
        if clash := next((path for path in paths if path.resolve() in originals), None):
            raise LynxError(f"An overlay would replace its own source, {clash}. Choose another place.")
        check_writable(paths, overwrite=overwrite)

    def save(self, found: Found, classes: Sequence[str], truths: dict[Path, Objects]) -> Iterator[Result]:
        with ExitStack() as stack:
            if self._file and self._fps:
                from det_lynx.data.media.video import video_writer  # OpenCV is slow to import

                add_frame = stack.enter_context(video_writer(self._file, self._fps))
            for frame, objects in found:
                if isinstance(frame, Frame):
                    truth = truths.get(frame.path.resolve()) if frame.path else None
                    overlay = draw_overlay(frame.image, objects, truth, classes=classes)
                    if self._fps:
                        add_frame(overlay)
                    else:
                        path = self._file or output_path(self._out, _drawable(frame.name), "")
                        with replacing(path) as partial:
                            overlay.save(partial, quality=92, compress_level=1)
                yield result_of(frame, objects)


def _only_file(source: Source, out: Path) -> Path | None:
    """The file for a video's overlay, or for a lone image's if `out` is a picture's name."""
    suffix = "" if out.is_dir() else out.suffix.lower()
    if source.fps:
        return out if suffix in VIDEO_SUFFIXES else output_path(out, f"{source.files[0].stem}.mp4", "")
    return out if source.total == 1 and suffix in PICTURE_SUFFIXES else None


def _drawable(name: str) -> str:
    """The name, with an extension added if its own format would not suit a colour picture."""
    return name if Path(name).suffix.lower() in PICTURE_SUFFIXES else f"{name}.jpg"
