"""Telling a stale `size` in a VOC file from an image that was resized after it was labelled.

Only where the boxes lie can show which it is.
"""

from collections.abc import Sequence
from pathlib import Path

from det_lynx.data.formats.builder import DatasetBuilder, Label, size_mismatch
from det_lynx.data.media.images import Header
from det_lynx.errors import LynxError

_LEAST_GROWTH = 1.05  # below it, boxes that are right would seldom pass the stated size either
_TELLING_BOXES = 10  # fewer may keep to the image's top left by chance

Size = tuple[float, float]


class StatedSizes:
    """The sizes that a data set's files state, checked against its images."""

    def __init__(self, builder: DatasetBuilder) -> None:
        self._builder = builder
        self._first_larger: LynxError | None = None
        self._fits: list[bool] = []  # for each box on an image that is larger than its file states

    def check(self, xml: Path, stated: Size, image: Path, header: Header, labels: Sequence[Label]) -> None:
        """A side that the file does not state is 0."""
        actual = (header.width, header.height)
        if stated == actual:
            return
        mismatch = size_mismatch(str(xml), stated, image, header)
        shrunk = any(_lies_in(one, stated) and not _lies_in(one, actual) for one in labels)
        if shrunk or (header.sideways and all(stated)):
            raise mismatch
        growth = [side / said if said else 0 for side, said in zip(actual, stated, strict=True)]
        if min(growth) >= 1 and max(growth) >= _LEAST_GROWTH:
            self._first_larger = self._first_larger or mismatch
            self._fits += [_ends_in(one, stated) for one in labels]
        self._builder.note("missing or stale size taken from the image", xml)

    def conclude(self) -> None:
        """Refuse images that were enlarged: no one box shows that, but all keep to the stated size."""
        if self._first_larger and len(self._fits) >= _TELLING_BOXES and all(self._fits):
            raise self._first_larger


def _lies_in(label: Label, size: Size) -> bool:
    """Whether the box's centre does."""
    left, top, right, bottom = label.box
    return left + right <= 2 * size[0] and top + bottom <= 2 * size[1]


def _ends_in(label: Label, size: Size) -> bool:
    """Whether the whole box does, but for the pixel by which tools overshoot."""
    *_, right, bottom = label.box
    return right <= size[0] + 1 and bottom <= size[1] + 1
