"""The upright box around each shape that labelling tools draw. Angles turn clockwise, as y points down."""

import math
from collections.abc import Iterable

Point = tuple[float, float]
Box = tuple[float, float, float, float]


def around(points: Iterable[Point]) -> Box:
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def union(boxes: Iterable[Box]) -> Box:
    return around(corner for box in boxes for corner in (box[:2], box[2:]))


def from_corner(left: float, top: float, width: float, height: float) -> Box:
    return left, top, left + width, top + height


def from_centre(x: float, y: float, width: float, height: float) -> Box:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def scaled(box: Box, across: float, down: float) -> Box:
    return box[0] * across, box[1] * down, box[2] * across, box[3] * down


def rotated(box: Box, degrees: float, pivot: Point | None = None) -> Box:
    """A rectangle turned about `pivot`, or about its centre."""
    left, top, right, bottom = box
    x0, y0 = pivot or ((left + right) / 2, (top + bottom) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = ((x - x0, y - y0) for x in (left, right) for y in (top, bottom))
    return around((x0 + x * cos - y * sin, y0 + x * sin + y * cos) for x, y in offsets)


def ellipse(x: float, y: float, radius_x: float, radius_y: float, degrees: float = 0) -> Box:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    across, down = math.hypot(radius_x * cos, radius_y * sin), math.hypot(radius_x * sin, radius_y * cos)
    return from_centre(x, y, 2 * across, 2 * down)
