"""Saving a stream of results as labels or as rows of text."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TextIO

from det_lynx.data.formats.writers import Writer, check_writable, open_writer, writing_to
from det_lynx.data.media.destination import destination
from det_lynx.data.media.sources import Source
from det_lynx.data.paths import absolute
from det_lynx.data.records import Sample
from det_lynx.errors import LynxError
from det_lynx.workflows.findings import Finding
from det_lynx.workflows.result import Result
from det_lynx.workflows.rows import ROW_FORMATS

LABEL_FORMATS = ("coco", "voc", "yolo")
_FORMAT_OF_SUFFIX = {".json": "coco", ".jsonl": "jsonl", ".csv": "csv"}


def check_outputs(paths: Sequence[Path], source: Source, *, overwrite: bool) -> None:
    """Raise unless all these files may be written."""
    originals = {path.resolve() for path in source.files}
    if clash := next((path for path in paths if path.resolve() in originals), None):
        raise LynxError(f"The output would replace its own source, {clash}. Choose another place.")
    check_writable(paths, overwrite=overwrite)


class Output:
    """Where `predict` saves its results, if anywhere. What can be refused is, before a model is loaded."""

    def __init__(
        self, source: Source, format: str | None, out: Path | str | TextIO | None, *, overwrite: bool
    ) -> None:
        self._source, self._overwrite = source, overwrite
        self._out = absolute(out) if isinstance(out, Path | str) else out
        suffix = self._out.suffix.lower() if isinstance(self._out, Path) else ""
        self.format = format or _FORMAT_OF_SUFFIX.get(suffix)
        choices = ", ".join([*LABEL_FORMATS, *ROW_FORMATS])
        if self.format in LABEL_FORMATS:
            if not isinstance(self._out, Path):
                raise LynxError(f"Say where to write the {format} labels, with --out.")
            if source.is_live:
                raise LynxError("Labels are for images that are kept. For a camera, use jsonl, csv or mot.")
        elif self.format in ROW_FORMATS:
            if self._out is None:
                raise LynxError(f"Say where to write the {format} rows, with `out`: a path or an open file.")
            if self.format == "mot" and len(source.stems) > 1:
                raise LynxError("A MOT file holds one video. Give one at a time, or use csv or jsonl.")
            if isinstance(self._out, Path):
                if self._out.parent == Path("/dev") or self._out.is_fifo():  # a file would take its place
                    raise LynxError(f"{self._out} is not a file. Leave out --out to print the rows.")
                if self._out.is_dir() or not (suffix or self._out.exists()):
                    self._out /= f"predictions{ROW_FORMATS[self.format].suffix}"
                check_outputs([self._out], source, overwrite=overwrite)
        elif self.format:
            raise LynxError(f"Unknown format {format!r}. Choose one of: {choices}.")
        elif out is not None:
            raise LynxError(f"Say what to write, with --format and one of: {choices}.")

    def save(self, found: Generator[Finding], classes: Sequence[str]) -> Generator[Result]:
        """Pass the results on, writing each."""
        results: Generator[Result] = (one.result for one in found)
        if self.format in ROW_FORMATS:
            results = self._save_rows(results, self.format)
        elif self.format and isinstance(self._out, Path):
            writer = open_writer(self.format, self._out, classes, overwrite=self._overwrite, scores=True)
            writer.check_free(self._source.first_names)
            results = _save_labels(found, writer)
        return _closing_both(results, found)

    def _save_rows(self, results: Iterable[Result], format: str) -> Generator[Result]:
        _, header, lines = ROW_FORMATS[format]
        file = None if isinstance(self._out, Path) else self._out
        with ExitStack() as stack:
            for result in results:
                if file is None:  # only now, so that a camera that does not answer costs no earlier file
                    assert isinstance(self._out, Path)
                    stack.enter_context(writing_to(self._out))
                    path = stack.enter_context(destination(self._out, live=self._source.is_live))
                    file = stack.enter_context(
                        path.open("w", encoding="utf-8", errors="backslashreplace", newline="")
                    )
                file.write(header + lines(result))
                file.flush()
                header = ""
                yield result


def _save_labels(found: Iterable[Finding], writer: Writer) -> Generator[Result]:
    with writer:
        for result, frame in found:
            if frame:
                writer.add(
                    Sample(frame.path or Path(frame.name), frame.name, *frame.image.size, result.objects)
                )
            yield result


def _closing_both(results: Generator[Result], found: Generator[Finding]) -> Generator[Result]:
    """A traceback that someone keeps, as a notebook does, would otherwise keep a camera open."""
    with closing(found):
        yield from results
