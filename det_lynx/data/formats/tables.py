"""CSV files as spreadsheets save them: with any separator, and perhaps a title above the header."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from det_lynx.data.formats.layout import plain
from det_lynx.data.formats.node import Node
from det_lynx.data.formats.parsing import MAX_TEXT_BYTES, glimpse, parsing
from det_lynx.errors import LynxError

TABLE_SUFFIXES = (".csv", ".tsv")
_SEPARATORS = ",;\t|"
_TITLE_LINES = 20  # above the header
_SPELLINGS = {  # by the decimal mark
    ".": re.compile(r"-?(\d*|[1-9]\d?[,\s]\d{3})(\.\d+)?"),
    ",": re.compile(r"-?(\d*|[1-9]\d?[.\s]\d{3})(,\d+)?"),
}


class Heading(NamedTuple):
    """How a table starts. Its columns' names are in lower case, with only their letters and digits."""

    columns: list[str]
    separator: str
    lines: int  # up to the first row


def first_rows(file: Path) -> Iterator[tuple[list[str], str, int]]:
    """The cells of the first lines by each separator, with that separator and the line's number."""
    lines = glimpse(file).splitlines()[:_TITLE_LINES]
    for (number, line), separator in itertools.product(enumerate(lines, 1), _SEPARATORS):
        [cells] = csv.reader(
            [line.decode("utf-8-sig", "replace")], delimiter=separator, skipinitialspace=True
        )
        yield cells, separator, number


def find_heading(file: Path, is_header: Callable[[Collection[str]], bool]) -> Heading | None:
    for cells, separator, number in first_rows(file):
        columns = [plain(cell) for cell in cells]
        if is_header(columns):
            return Heading(columns, separator, number)
    return None


def read_rows(file: Path, heading: Heading) -> Iterator[Node]:
    """The rows that are not empty, each a map from column to text."""
    columns = heading.columns
    if twice := [name for name, count in Counter(columns).items() if name and count > 1]:
        raise LynxError(f"{file}, line {heading.lines}: two columns are called {twice[0]}. Rename one.")
    with parsing(file, "CSV", MAX_TEXT_BYTES), file.open(encoding="utf-8-sig", newline="") as lines:
        below = itertools.islice(lines, heading.lines, None)
        reader = csv.reader(below, delimiter=heading.separator, skipinitialspace=True)
        for row in reader:
            cells, where = [cell.strip() for cell in row], f"{file}, line {heading.lines + reader.line_num}"
            if any(cells[len(columns) :]):
                raise LynxError(
                    f"{where}: {len(cells)} cells for {len(columns)} columns. Put quotes around a cell that "
                    f"holds {heading.separator!r}."
                )
            if any(cells):
                yield Node(dict(zip(columns, cells, strict=False)), where)


class Numbers:
    """A table's columns of numbers. In 1,234 and 1.234, its other numbers show what the mark means."""

    def __init__(self, file: Path, heading: Heading, columns: Sequence[str]) -> None:
        self._file, self._heading, self._columns = file, heading, columns

    def respell(self, row: Node) -> None:
        """As Python reads them."""
        for name in self._columns:
            cell = row[name]
            if not cell or cell.value.isdigit() or not (marks := _decimal_marks(cell.value)):
                continue
            if len(marks) > 1 and not re.fullmatch(r"[-\d\s]+", cell.value):
                marks = self._usual_marks
                if len(marks) != 1:
                    raise cell.error(f"the mark in {cell.value} could be for thousands or decimals")
            row.value[name] = re.sub(rf"[^-\d{marks[0]}]", "", cell.value).replace(",", ".")

    @cached_property
    def _usual_marks(self) -> list[str]:
        cells = (row[name].value for row in read_rows(self._file, self._heading) for name in self._columns)
        texts = [text for text in cells if text and not text.isdigit()]
        sure = {marks[0] for marks in map(_decimal_marks, texts) if len(marks) == 1}
        # Spreadsheets that write decimal commas put semicolons between cells.
        has_commas = self._heading.separator == ";" or any("," in text for text in texts)
        return list(sure) if sure or has_commas else ["."]


def _decimal_marks(text: str) -> list[str]:
    return [mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(text)]
