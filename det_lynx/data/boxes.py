"""Geometry of xyxy boxes on continuous coordinates: a box from 0 to 2 is 2 wide, not 3.

Pairwise functions take (n, 4) and (m, 4) and return (n, m). A ratio over no area is 0.
"""

import numpy as np
from numpy.typing import NDArray

Boxes = NDArray[np.floating]
Doubles = NDArray[np.float64]


def area(boxes: Boxes) -> Doubles:
    """(..., 4) to (...) square pixels. A box that is inside out has none."""
    sides = np.subtract(boxes[..., 2:], boxes[..., :2], dtype=np.float64).clip(min=0)
    return sides[..., 0] * sides[..., 1]


def iou(first: Boxes, second: Boxes) -> Doubles:
    """Intersection over union, from 0 to 1."""
    return _ratio(*_intersection_and_union(first, second))


def giou(first: Boxes, second: Boxes) -> Doubles:
    """IoU less the share of the enclosing box that neither box fills, from -1 to 1."""
    intersection, union = _intersection_and_union(first, second)
    hull = area(_corners(first, second, np.minimum, np.maximum))
    return _ratio(intersection, union) - _ratio((hull - union).clip(min=0), hull)


def share_inside(first: Boxes, second: Boxes) -> Doubles:
    """The share of each first box's area that lies inside each second box."""
    intersection, _ = _intersection_and_union(first, second)
    return _ratio(intersection, area(first)[:, None])


def _intersection_and_union(first: Boxes, second: Boxes) -> tuple[Doubles, Doubles]:
    intersection = area(_corners(first, second, np.maximum, np.minimum))
    return intersection, area(first)[:, None] + area(second) - intersection


def _corners(first: Boxes, second: Boxes, top_left: np.ufunc, bottom_right: np.ufunc) -> Boxes:
    """(n, m, 4): for each pair, the box whose corners the two functions pick."""
    rows = first[:, None]
    return np.concatenate(
        [top_left(rows[..., :2], second[:, :2]), bottom_right(rows[..., 2:], second[:, 2:])], axis=-1
    )


def _ratio(part: Doubles, whole: Doubles) -> Doubles:
    return np.divide(part, whole, out=np.zeros_like(part), where=whole > 0)
