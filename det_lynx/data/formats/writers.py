"""Writing labels one image at a time, in VOC, COCO or YOLO format."""

import json
import os
import re
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import ClassVar, Self
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from det_lynx.data.formats.class_lists import CLASS_LIST_NAME, has_rows
from det_lynx.data.formats.numbering import Numbering
from det_lynx.data.formats.predictions import MARK, MARK_FILE, list_as_predicted
from det_lynx.data.formats.readers.voc import CORNERS
from det_lynx.data.paths import output_path, output_paths, visible_files
from det_lynx.data.records import Sample
from det_lynx.errors import LynxError
from det_lynx.files import replacing, write_atomically
from det_lynx.progress import log

COCO_FILE_NAME = "annotations.json"
_COPY_BYTES = 2**16
_NOT_TEXT = re.compile("[\x00-\x1f\ud800-\udfff\ufffe\uffff]")  # what XML or a list of lines cannot hold


class Writer(ABC):
    """Writes labels in one format.

    It is a context manager that writes nothing before the first `add`, and keeps what was added on an error.
    """

    def __init__(self, out: Path, classes: Sequence[str], *, overwrite: bool, scores: bool) -> None:
        for name in classes:
            if not name.strip() or _NOT_TEXT.search(name):
                raise LynxError(f"The class name {name!r} is blank or has a control character.")
        self.out = out
        self._index_of = {name: index for index, name in enumerate(dict.fromkeys(classes))}
        self._overwrite = overwrite
        self._scores = scores

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with writing_to(self.out):
            self._finish(failed=error_type is not None)

    @abstractmethod
    def check_free(self, names: Iterable[str]) -> None:
        """Raise if adding images of these names would be refused."""

    def add(self, sample: Sample) -> None:
        if unknown := set(sample.objects.labels).difference(self._index_of):
            raise LynxError(f"{sample.name}: {min(unknown)!r} is not among the classes being written.")
        with writing_to(self.out):
            self._add(sample)

    @abstractmethod
    def _add(self, sample: Sample) -> None: ...

    @abstractmethod
    def _finish(self, *, failed: bool) -> None: ...


def open_writer(
    format: str, out: Path, classes: Sequence[str], *, overwrite: bool = False, scores: bool = False
) -> Writer:
    """A writer of label files in the folder `out` or, for COCO, of one JSON file, which `out` may name.

    With `scores` the labels are predictions, and are marked so that they never pass for a data set's own.
    """
    return writer_type(format)(out, classes, overwrite=overwrite, scores=scores)


def writer_type(format: str) -> type[Writer]:
    writers: dict[str, type[Writer]] = {"coco": CocoWriter, "voc": VocWriter, "yolo": YoloWriter}
    if format not in writers:
        raise LynxError(f"Unknown format {format!r}. Choose one of: {', '.join(writers)}.")
    return writers[format]


def check_writable(paths: Iterable[Path], *, overwrite: bool) -> None:
    """Raise if one of these files cannot be written, or exists and may not be overwritten."""
    for path in paths:
        with writing_to(path):
            if path.is_dir():
                raise LynxError(f"{path} is a folder, so a file cannot be written there.")
            if not overwrite and os.path.lexists(path):
                raise LynxError(f"{path} already exists. Choose another place, or pass --overwrite.")
            nearest = next(folder for folder in path.absolute().parents if folder.exists())
            if not nearest.is_dir() or not os.access(nearest, os.W_OK):
                raise LynxError(f"{nearest} is not a folder that can be written to.")


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn a full disk, or a name that the file system refuses, into a message."""
    try:
        yield
    except (OSError, UnicodeError) as error:
        raise LynxError(f"{path}: cannot be written ({error}).") from error


class _FilePerImageWriter(Writer):
    suffix: ClassVar[str]

    def __init__(self, out: Path, classes: Sequence[str], *, overwrite: bool, scores: bool) -> None:
        super().__init__(out, classes, overwrite=overwrite, scores=scores)
        # Without `overwrite` the disk remembers what was written, and this stays empty.
        self._written_for: dict[str, str] = {}

    def check_free(self, names: Iterable[str]) -> None:
        check_writable(output_paths(self.out, names, self.suffix), overwrite=self._overwrite)

    def _add(self, sample: Sample) -> None:
        path = output_path(self.out, sample.name, self.suffix)
        earlier = self._written_for.get(str(path))
        self.check_free([earlier, sample.name] if earlier else [sample.name])
        self._write(path, sample)
        if self._overwrite:
            self._written_for[str(path)] = sample.name

    @abstractmethod
    def _write(self, path: Path, sample: Sample) -> None: ...

    def _finish(self, *, failed: bool) -> None:
        """Each file is complete as soon as it is added."""


class VocWriter(_FilePerImageWriter):
    """An XML file for each image, with pixels counted from 1."""

    suffix = ".xml"

    def _write(self, path: Path, sample: Sample) -> None:
        annotation = Element("annotation")
        _append(annotation, filename=_NOT_TEXT.sub("_", PurePosixPath(sample.name).name))
        if self._scores:
            _append(SubElement(annotation, "source"), annotation=MARK)
        _append(SubElement(annotation, "size"), width=sample.width, height=sample.height, depth=3)
        objects = sample.objects
        for row, (left, top, right, bottom) in enumerate(objects.boxes.tolist()):
            element = SubElement(annotation, "object")
            _append(element, name=objects.labels[row], pose="Unspecified", truncated=0)
            _append(element, difficult=int(objects.ignored[row]))
            if self._scores:
                _append(element, score=_decimal(objects.scores[row], 6))
            corners = (_decimal(value, 3) for value in (left + 1, top + 1, right, bottom))
            _append(SubElement(element, "bndbox"), **dict(zip(CORNERS, corners, strict=True)))
        indent(annotation)
        write_atomically(path, tostring(annotation, encoding="unicode") + "\n")


class YoloWriter(_FilePerImageWriter):
    """A text file for each image. Rows never carry a score, because trainers refuse a sixth column."""

    suffix = ".txt"

    def __init__(self, out: Path, classes: Sequence[str], *, overwrite: bool, scores: bool) -> None:
        super().__init__(out, classes, overwrite=overwrite, scores=scores)
        self._numbering = Numbering(out, self._index_of, may_grow=overwrite)
        # The mark speaks for the whole folder, so one that has true labels too gets a list instead.
        self._is_mixed = scores and out.is_dir() and any(map(has_rows, visible_files(out)))
        self._to_mark = scores and not self._is_mixed

    def check_free(self, names: Iterable[str]) -> None:
        names = list(names)
        for name in names:
            if output_path(self.out, name, self.suffix).name.lower() == CLASS_LIST_NAME:
                raise LynxError(f"The labels of {name} would be taken for the class list. Rename the image.")
        super().check_free(names)

    def _write(self, path: Path, sample: Sample) -> None:
        if self._to_mark:
            write_atomically(self.out / MARK_FILE, "")
            self._to_mark = False
        self._numbering.save()
        rows = []
        size = (sample.width, sample.height) * 2
        for label, box in zip(sample.objects.labels, sample.objects.boxes.astype(float) / size, strict=True):
            fractions = (*(box[:2] + box[2:]) / 2, *(box[2:] - box[:2]))
            numbers = " ".join(_decimal(value, 7) for value in fractions)
            rows.append(f"{self._numbering.index_of[label]} {numbers}\n")
        if self._is_mixed:
            path.parent.mkdir(parents=True, exist_ok=True)
            list_as_predicted(path, "".join(rows))
        write_atomically(path, "".join(rows))


class CocoWriter(Writer):
    """One JSON file. Its two long lists are spooled to temporary files, and joined at the end."""

    def __init__(self, out: Path, classes: Sequence[str], *, overwrite: bool, scores: bool) -> None:
        super().__init__(
            out if is_json_file(out) else out / COCO_FILE_NAME, classes, overwrite=overwrite, scores=scores
        )
        self.check_free(())
        self._spools: dict[str, _Spool] = {}
        self._whole = {"images": 0, "annotations": 0}  # the bytes of each spool after the last whole image

    def __enter__(self) -> Self:
        self._spools = {"images": _Spool(), "annotations": _Spool()}
        return self

    def check_free(self, names: Iterable[str]) -> None:
        check_writable([self.out], overwrite=self._overwrite)

    def _add(self, sample: Sample) -> None:
        image = {"file_name": sample.name, "width": sample.width, "height": sample.height}
        [image_id] = self._spools["images"].extend([image])
        objects, annotations = sample.objects, []
        for row, (left, top, right, bottom) in enumerate(objects.boxes.tolist()):
            annotation = {
                "image_id": image_id,
                "category_id": self._index_of[objects.labels[row]] + 1,
                "bbox": [round(value, 3) for value in (left, top, right - left, bottom - top)],
                "area": round((right - left) * (bottom - top), 3),
                "iscrowd": int(objects.crowd[row]),
            }
            if objects.ignored[row] and not objects.crowd[row]:
                annotation["ignore"] = 1
            if self._scores:
                annotation["score"] = float(str(objects.scores[row]))  # the shortest that keeps the ranking
            annotations.append(annotation)
        self._spools["annotations"].extend(annotations)
        self._whole = {section: spool.size for section, spool in self._spools.items()}

    def _finish(self, *, failed: bool) -> None:
        with self._spools["images"].file, self._spools["annotations"].file:
            if failed and os.path.lexists(self.out):
                log.warning("The run did not finish, so %s was left as it was.", self.out)
            elif self._whole["images"] or not failed:
                self._join()

    def _join(self) -> None:
        categories = [{"id": index + 1, "name": name} for name, index in self._index_of.items()]
        head = {
            "info": {"description": MARK} if self._scores else {},
            "licenses": [],
            "categories": categories,
        }
        with replacing(self.out) as partial, partial.open("wb") as file:
            file.write(json.dumps(head).removesuffix("}").encode())
            for section, spool in self._spools.items():
                file.write(f',\n"{section}": ['.encode())
                spool.file.truncate(self._whole[section])
                spool.file.seek(0)
                shutil.copyfileobj(spool.file, file, _COPY_BYTES)
                file.write(b"\n]")
            file.write(b"}\n")


def is_json_file(out: Path) -> bool:
    return out.suffix.lower() == ".json" and not out.is_dir()


class _Spool:
    """The inside of a JSON list, on disk."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 - CocoWriter closes it
        self.count = self.size = 0

    def extend(self, entries: Sequence[dict[str, object]]) -> range:
        """Append entries and return their ids, which start at 1 because pycocotools takes 0 for no match."""
        ids = range(self.count + 1, self.count + 1 + len(entries))
        text = "".join(
            f"{',' if number > 1 else ''}\n{json.dumps({'id': number} | entry)}"
            for number, entry in zip(ids, entries, strict=True)
        )
        self.count += len(entries)
        self.size += self.file.write(text.encode())
        return ids


def _append(parent: Element, **children: object) -> None:
    for tag, value in children.items():
        SubElement(parent, tag).text = str(value)


def _decimal(value: float, places: int) -> str:
    """Without trailing zeros, since some VOC readers take whole numbers only."""
    return f"{value:.{places}f}".rstrip("0").removesuffix(".")
