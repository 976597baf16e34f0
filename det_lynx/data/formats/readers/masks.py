"""The box around a mask, found from its runs without drawing it."""

import io
from collections.abc import Iterable, Iterator

from det_lynx.data.formats import shapes
from det_lynx.data.formats.node import Node
from det_lynx.data.media.pixel_limit import MAX_PIXELS

type Run = tuple[int, int]  # the first pixel and the last, counted along the lines


def around_coco_mask(mask: Node) -> shapes.Box:
    """Polygons, or runs down the columns that are in turn outside and inside."""
    if not isinstance(mask.value, dict):
        return shapes.around(mask.points())
    size = mask["size"].numbers()
    if len(size) != 2 or min(size) < 1 or size[0] * size[1] > MAX_PIXELS:
        raise mask["size"].error("expected the mask's height and width")
    if isinstance(mask["counts"].value, str):
        from pycocotools.mask import toBbox

        packed = {"size": [int(side) for side in size], "counts": mask["counts"].value.encode()}
        return shapes.from_corner(*toBbox(packed).tolist())
    runs, start = [], 0
    for index, length in enumerate(map(int, mask["counts"].numbers())):
        if index % 2 and length:
            runs.append((start, start + length - 1))
        start += length
    top, left, bottom, right = _around(runs, int(size[0]))
    return left, top, right, bottom


def around_brush_mask(packed: Node, width: int) -> shapes.Box:
    """Label Studio's brush: RGBA values row by row, of which alpha says what is painted."""
    try:
        return _around(_painted(bytes(packed.value)), width)
    except (ValueError, TypeError):
        raise packed.error("the mask is damaged or cut short") from None


def _painted(packed: bytes) -> Iterator[Run]:
    bits = io.StringIO("".join(f"{byte:08b}" for byte in packed))

    def take(count: int) -> int:
        return int(bits.read(count), 2)

    total, value_bits = take(32), take(5) + 1
    length_bits = [take(4) + 1 for _ in range(4)]
    start = 0
    while start < total:
        repeats, length = take(1), take(length_bits[take(2)]) + 1
        for span in [length] if repeats else [1] * length:
            first, last = start // 4, (start + span) // 4 - 1  # the pixels whose alpha is in the span
            if take(value_bits) and first <= last:
                yield first, last
            start += span


def _around(runs: Iterable[Run], line: int) -> shapes.Box:
    """As (along the lines, across them) for each corner. An empty mask gives a box with no area."""
    boxes = []
    for first, last in runs:
        (top, left), (bottom, right) = divmod(first, line), divmod(last, line)
        boxes.append((left, top, right + 1, bottom + 1) if top == bottom else (0, top, line, bottom + 1))
    return shapes.union(boxes or [(0, 0, 0, 0)])
