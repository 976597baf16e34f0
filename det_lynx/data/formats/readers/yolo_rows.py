"""What the numbers after a YOLO row's class mean.

A row is a box, a polygon, or a box with keypoints, and a model may have added a score and a track id. One
row often cannot tell which it is, but a data set's rows together can.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from det_lynx.data.formats import shapes
from det_lynx.data.formats.builder import LARGEST_FRACTION
from det_lynx.data.formats.parsing import read_lines
from det_lynx.errors import LynxError

EXTRAS = "score, track id or keypoints after a box ignored"
POLYGON = "polygon read as the box around it"
_SAMPLE = 2000  # rows
_MOST = 0.9  # of rows, since a few keypoints may lie far outside their box
_KEYPOINT_MARGIN = 0.1  # of a box's side, by which its keypoints may lie outside it

type Row = Sequence[float]


class RowStyle:
    """How the rows of one data set are read."""

    def __init__(self, label_files: Iterable[Path], settings: Mapping[str, object]) -> None:
        rows = list(islice((row for file in label_files for row in _rows(file)), _SAMPLE))
        long = [row for row in rows if len(row) > 5]
        even = [row for row in long if len(row) % 2 == 0]
        self._has_keypoints = "kpt_shape" in settings or _have_flags(long)
        self._may_have_keypoints = settings.get("task") not in ("segment", "obb") and _hold_points(long)
        # A polygon may end at the bottom edge too, so an id of 1 needs more to speak for it.
        self._has_ids = all(_is_id(row[-1]) for row in even) and (
            any(row[-1] > 1 for row in even) or all(len(row) in (5, 6) for row in rows)
        )
        self._has_scores = not even or self._has_ids

    def box(self, row: Row, where: str) -> tuple[shapes.Box, str | None]:
        """In fractions of the image, with the kind of repair if the row holds more than a box."""
        is_tracked = len(row) == 6 and _is_id(row[5]) and (self._has_ids or row[5] > 1) and 0 <= row[4] <= 1
        if len(row) < 6 or is_tracked or self._has_keypoints:
            return shapes.from_centre(*_fractions(row[:4], where)), EXTRAS if len(row) > 4 else None
        if self._may_have_keypoints:
            raise LynxError(
                f"{where}: these could be polygons, or boxes with keypoints. Say which in data.yaml, with "
                "`task: segment` or with `kpt_shape`."
            )
        if len(row) % 2 and not (self._has_scores and len(row) > 8):
            raise LynxError(f"{where}: {len(row)} numbers are neither a box nor a polygon's x y pairs.")
        extras = len(row) % 2 or 2 * (self._has_ids and _is_id(row[-1]))
        outline = _fractions(row[: len(row) - extras], where)
        return shapes.around(zip(outline[::2], outline[1::2], strict=True)), POLYGON


def _rows(file: Path) -> Iterable[Row]:
    for _, line in read_lines(file):
        with suppress(ValueError):  # the reader names the line
            yield [float(word) for word in line.split()[1:]]


def _fractions(values: Row, where: str) -> Row:
    if abs(largest := max(values, key=abs)) > LARGEST_FRACTION:
        raise LynxError(
            f"{where}: {largest:g} looks like pixels, but YOLO needs fractions from 0 to 1. "
            "Divide by the image's width and height."
        )
    return values


def _is_id(value: float) -> bool:
    return value >= 1 and value.is_integer()


def _have_flags(rows: Sequence[Row]) -> bool:
    """Whether each third number after the box says how visible a keypoint is: 0, 1 or 2."""
    flags = [flag for row in rows for flag in row[6::3]]
    in_threes = all(len(row) % 3 == 1 for row in rows) and set(flags) <= {0, 1, 2}
    return in_threes and (2 in flags or len(flags) > 2)


def _hold_points(rows: Sequence[Row]) -> bool:
    """Whether all rows are as long, and their first four numbers make a box that the other points lie in."""
    if len({len(row) for row in rows}) != 1 or len(rows[0]) < 8 or all(map(_is_oriented_box, rows)):
        return False
    for stride in (2, 3):
        # An unlabelled point is at 0, 0.
        listed = (zip(row[4 : len(row) - stride + 1 : stride], row[5::stride], strict=False) for row in rows)
        pairs = [(row, list(filter(any, points))) for row, points in zip(rows, listed, strict=True)]
        fitting = [(row, points) for row, points in pairs if all(_in_box(point, row) for point in points)]
        telling = sum(not _starts_an_outline(*pair) for pair in fitting)
        if len(fitting) >= _MOST * len(rows) and 2 * telling >= len(rows):
            return True
    return False


def _is_oriented_box(row: Row) -> bool:
    """Four corners whose diagonals halve each other."""
    gaps = (row[axis] + row[axis + 4] - row[axis + 2] - row[axis + 6] for axis in (0, 1))
    return len(row) <= 10 and all(abs(gap) < 0.01 for gap in gaps)


def _in_box(point: Row, row: Row) -> bool:
    return all(abs(point[axis] - row[axis]) <= (0.5 + _KEYPOINT_MARGIN) * row[2 + axis] for axis in (0, 1))


def _starts_an_outline(row: Row, points: Sequence[shapes.Point]) -> bool:
    """A polygon's first corners make such a box by chance. The first is then at its edge, the second near."""
    left, top, right, bottom = shapes.around(points or [(0, 0)])
    return _in_box(row[2:4], row) and not (left < row[0] < right and top < row[1] < bottom)
