"""Reading a table with a row for each box, by the usual names of its columns."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from det_lynx.data.formats import shapes
from det_lynx.data.formats.builder import LARGEST_FRACTION, Label
from det_lynx.data.formats.layout import CLASS_WORDS
from det_lynx.data.formats.listing import Listing
from det_lynx.data.formats.node import Node
from det_lynx.data.formats.readers.collection import NO_CLASS, ONLY_CLASS, Document, Picture
from det_lynx.data.formats.readers.documents import DocumentReader
from det_lynx.data.formats.tables import TABLE_SUFFIXES, Heading, Numbers, find_heading, first_rows, read_rows
from det_lynx.data.media.images import is_image
from det_lynx.errors import LynxError

# Each column's names as a pattern, with the likeliest first.
_IMAGE = (
    "(image|img)?(file)?path",
    "(image|img)?filename|(image|img)(name|file)",
    "image|img|file",
    "(image|img)id",
)
_CLASS = (*("|".join(sorted(words)) for words in CLASS_WORDS), "(class|label|category)(id|index)")
_SIZE = ("(image|img)w(idth)?|width", "(image|img)h(eight)?|height")
_LEFT, _TOP = "xmin|minx|x1|left|xtl|xleft|topleftx", "ymin|miny|y1|top|ytl|ytop|toplefty"
_SIDES = ("w|b?boxw(idth)?", "h|b?boxh(eight)?"), ("width", "height")
_CORNERS = [
    (
        _LEFT,
        _TOP,
        "xmax|maxx|x2|right|xbr|xright|bottomrightx",
        "ymax|maxy|y2|bottom|ybr|ybottom|bottomrighty",
    )
]
_CORNERS += [("x0", "y0", "x1", "y1")]
_CENTRE = ("xcent(er|re)|cent(er|re)x|cx|xc", "ycent(er|re)|cent(er|re)y|cy|yc")
_FORMS: list[tuple[Sequence[str], Callable[..., shapes.Box]]] = [
    *((names, lambda *corners: corners) for names in _CORNERS),
    *(((*_CENTRE, *sides), shapes.from_centre) for sides in _SIDES),
    *(((f"{_LEFT}|x", f"{_TOP}|y", *sides), shapes.from_corner) for sides in _SIDES),
]
_WITHOUT_HEADER = ["path", "x1", "y1", "x2", "y2", "class"]  # RetinaNet's
_NUMBER = re.compile(r"[-+\d.,e]+")


class Columns(NamedTuple):
    """Which column holds what. Where the table has none, `label` is empty, and the others are "?"."""

    image: str
    sides: Sequence[str]
    to_box: Callable[..., shapes.Box]
    label: str
    size: Sequence[str]
    split: str


class CsvReader(DocumentReader):
    """Boxes in pixels or in fractions. A row with no box stands for an image with no objects."""

    format, title = "csv", "CSV"
    suffixes = TABLE_SUFFIXES

    def recognises(self, file: Path, listing: Listing) -> bool:
        return _heading(file) is not None

    def holds_predictions(self, file: Path, listing: Listing) -> bool:
        heading = _heading(file)
        if heading and _is_ours(heading):  # whose scores may round to 1
            return True
        if heading and (score := _column(heading.columns, "score|conf|confidence")):
            with suppress(LynxError):
                scores = [row[score].value or "" for row in islice(read_rows(file, heading), 100)]
                return all(re.match(r"0?[.,]|$", one) for one in scores)
        return False

    def read_document(self, document: Document) -> None:
        heading = _heading(document.file)
        assert heading
        columns = _columns(heading, document)
        images: dict[tuple[str, str], tuple[Picture, list[Label]]] = {}
        for row in _rows(document.file, heading, columns):
            key = (row[columns.image].value, row[columns.split].value or "")
            if key not in images:
                images[key] = document.picture(row[columns.image], row, row.size(*columns.size), key[1]), []
            if any(row[side] for side in columns.sides):
                name = row[columns.label].class_name() if columns.label else ONLY_CLASS
                flags = row["difficult"].flag(), row.first("iscrowd", "isgroupof").flag()
                images[key][1].append(
                    Label(name, columns.to_box(*row.numbers(*columns.sides)), row.where, *flags)
                )
        corners = (abs(value) for _, labels in images.values() for label in labels for value in label.box)
        if max(corners, default=0) <= LARGEST_FRACTION:
            for picture, labels in images.values():
                labels[:] = [one._replace(box=shapes.scaled(one.box, *picture.header[:2])) for one in labels]
        if columns.sides[0].endswith("x") and columns.to_box is shapes.from_corner:
            _refuse_centres(images.values(), document.file)
        for picture, labels in images.values():
            document.add(picture, labels)


def _column(columns: Collection[str], *patterns: str) -> str:
    return next((name for pattern in patterns for name in columns if re.fullmatch(pattern, name)), "")


def _form(columns: Collection[str]) -> tuple[Sequence[str], Callable[..., shapes.Box]] | None:
    for patterns, to_box in _FORMS:
        if all(names := [_column(columns, f"(b?box)?({pattern})") for pattern in patterns]):
            return names, to_box
    return None


def _heading(file: Path) -> Heading | None:
    if heading := find_heading(file, lambda columns: len(columns) > 4 and _form(columns) is not None):
        return heading
    for cells, separator, _ in first_rows(file):
        if len(cells) == 6 and is_image(Path(cells[0])) and all(map(_NUMBER.fullmatch, cells[1:5])):
            # Rows above it are images with no objects, or will get a message.
            return Heading(_WITHOUT_HEADER, separator, 0)
    return None


def _is_ours(heading: Heading) -> bool:
    """Whether `predict` wrote the table."""
    return {"video", "trackid", "score"}.issubset(heading.columns)


def _columns(heading: Heading, document: Document) -> Columns:
    form = _form(heading.columns)
    assert form
    others = [name for name in heading.columns if name and name not in form[0]]
    image = _column(others, *_IMAGE, "name")
    if not image:
        raise LynxError(f'{document.file}: no column names the images. Call that one "image".')
    others.remove(image)
    size = [_column(others, pattern) or "?" for pattern in _SIZE]
    split, label = _column(others, "split|subset|set") or "?", _column(others, *_CLASS)
    if not label:
        if unknown := [name for name in others if name not in (*size, split)]:
            raise LynxError(
                f'{document.file}: call the column of classes "class". It has {", ".join(unknown)}.'
            )
        document.note(NO_CLASS, document.file)
    return Columns(image, *form, label, size, split)


def _rows(file: Path, heading: Heading, columns: Columns) -> Iterator[Node]:
    """With decimal points, and without the apostrophes by which `predict` keeps names text."""
    is_ours = _is_ours(heading)
    numbers = Numbers(file, heading, [*columns.sides, *columns.size])
    for row in read_rows(file, heading):
        for name in (columns.image, columns.label) if is_ours else ():
            row.value[name] = row.value.get(name, "").removeprefix("'")
        numbers.respell(row)
        if (
            heading.lines == 0
            and row["x2"]
            and any(row[f"{axis}2"].number() < row[f"{axis}1"].number() for axis in "xy")
        ):
            raise row.error(
                "without a header, rows are image,x1,y1,x2,y2,class. Add a header that names them"
            )
        yield row


def _refuse_centres(images: Collection[tuple[Picture, list[Label]]], file: Path) -> None:
    """`x` and `y` are nearly always the top left corner, but the names do not say so."""

    def overhang(box: shapes.Box, picture: Picture) -> bool:
        return min(box[:2]) < -1 or box[2] > picture.header.width + 1 or box[3] > picture.header.height + 1

    boxes = [(label.box, picture) for picture, labels in images for label in labels]
    centred = ((shapes.from_centre(x, y, right - x, bottom - y), one) for (x, y, right, bottom), one in boxes)
    if any(overhang(*pair) for pair in boxes) and not any(overhang(*pair) for pair in centred):
        raise LynxError(
            f"{file}: the boxes fit their images only if x and y are their centres. Call the columns "
            "x_center and y_center, or xmin and ymin."
        )
