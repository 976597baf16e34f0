"""Pictures of invented machine parts, whose names no pretrained model can know."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Field = NDArray[np.floating]  # (H, W)
# A shape maps coordinates, in units of the part's radius, to the distance outside it (negative inside).
# That one field gives the outline, its anti-aliasing and the slope of the bevel.
Shape = Callable[[Field, Field], Field]

_BEVEL = 0.09  # in units of the part's radius
_LIGHT = np.array([-0.45, -0.6, 0.66])  # from the top left; x right, y down, z towards the viewer


class Part(NamedTuple):
    """How one class of the demo looks."""

    colour: tuple[int, int, int]
    body: Shape
    inlay: Shape  # where bare steel shows


def _disc(x: Field, y: Field, radius: float) -> Field:
    return np.hypot(x, y) - radius


def _slab(x: Field, y: Field, half_width: float, half_height: float, corner: float = 0.08) -> Field:
    across, down = abs(x) - half_width + corner, abs(y) - half_height + corner
    return np.hypot(across.clip(0), down.clip(0)) + np.maximum(across, down).clip(None, 0) - corner


def _folded(x: Field, y: Field, count: int) -> tuple[Field, Field]:
    """Coordinates in which whatever lies along +x repeats `count` times around the centre."""
    sector = 2 * np.pi / count
    angle = (np.arctan2(y, x) + sector / 2) % sector - sector / 2
    return np.hypot(x, y) * np.cos(angle), np.hypot(x, y) * np.sin(angle)


def _union(*shapes: Field) -> Field:
    return np.min(shapes, axis=0)


def _cut(shape: Field, *holes: Field) -> Field:
    return np.maximum(shape, -_union(*holes))


def _cog(x: Field, y: Field) -> Field:
    tooth_x, tooth_y = _folded(x, y, 9)
    return _cut(_union(_disc(x, y, 0.74), _slab(tooth_x - 0.75, tooth_y, 0.23, 0.14)), _disc(x, y, 0.17))


def _rotor(x: Field, y: Field) -> Field:
    u, v = _folded(x, y, 3)
    return _cut(_union(_slab(u - 0.3, v, 0.5, 0.17), _disc(u - 0.68, v, 0.31)), _disc(u - 0.68, v, 0.13))


def _claw(x: Field, y: Field) -> Field:
    jaws = _cut(_disc(x, y, 0.8), _disc(x - 0.14, y, 0.42), _slab(x - 0.7, y, 0.5, 0.24))
    return _union(jaws, _slab(x + 0.72, y, 0.24, 0.24))


def _flange(x: Field, y: Field) -> Field:
    u, v = _folded(x, y, 6)
    return _cut(u - 0.85, _disc(u - 0.6, v, 0.11), _disc(x, y, 0.2))


def _comb(x: Field, y: Field) -> Field:
    prongs = (_slab(x - offset, y - 0.05, 0.13, 0.55) for offset in (-0.66, -0.22, 0.22, 0.66))
    return _union(_slab(x, y + 0.36, 0.79, 0.26), *prongs)


def _link(x: Field, y: Field) -> Field:
    ends = _union(_disc(x + 0.5, y, 0.48), _disc(x - 0.64, y, 0.34))
    return _cut(_union(ends, _slab(x, y, 0.6, 0.17)), _disc(x + 0.5, y, 0.2))


def _star(x: Field, y: Field) -> Field:
    u, v = _folded(x, y, 5)
    return _cut((u - 1) * 0.42 + abs(v) * 0.91, 0.93 - u)


def _bracket(x: Field, y: Field) -> Field:
    arms = _union(_slab(x, y - 0.42, 0.7, 0.28, 0.14), _slab(x + 0.42, y, 0.28, 0.7, 0.14))
    return _cut(arms, _slab(x - 0.25, y - 0.42, 0.27, 0.09), _slab(x + 0.42, y + 0.25, 0.09, 0.27))


PARTS = {
    "brindock": Part((226, 62, 54), _cog, lambda x, y: _disc(x, y, 0.36)),
    "dravlet": Part((42, 116, 226), _rotor, lambda x, y: _disc(x, y, 0.15)),
    "fennox": Part((246, 140, 32), _claw, lambda x, y: _disc(x + 0.64, y, 0.14)),
    "glorpin": Part((52, 172, 84), _flange, lambda x, y: _disc(x, y, 0.35)),
    "kwemble": Part((142, 84, 214), _comb, lambda x, y: _slab(x, y + 0.36, 0.52, 0.08)),
    "plovit": Part((24, 188, 196), _link, lambda x, y: _disc(x - 0.64, y, 0.16)),
    "snarvel": Part((246, 208, 44), _star, lambda x, y: _disc(x, y, 0.2)),
    "zindrel": Part((236, 92, 170), _bracket, lambda x, y: _disc(x + 0.42, y - 0.42, 0.13)),
}


def draw_part(name: str, size: int, angle: float, brightness: float = 1.0) -> Image.Image:
    """A tight RGBA picture of a part turned by `angle` radians, about `size` px on its longer side."""
    part = PARTS[name]
    rough = _coordinates(48, angle)
    rows, columns = np.nonzero(part.body(*rough) < 0)
    radius = round(size * 48 / (max(np.ptp(rows), np.ptp(columns)) + 1))  # in pixels
    x, y = _coordinates(radius, angle)
    body, inlay = part.body(x, y), part.inlay(x, y)

    def coverage(distance: Field) -> Field:
        return (0.5 - distance * radius).clip(0, 1)[..., None]

    def bevel(distance: Field) -> Field:
        return np.sin((-distance / _BEVEL).clip(0, 1) * np.pi / 2) * _BEVEL * radius

    down, across = np.gradient(0.8 * bevel(body) + 0.5 * bevel(inlay))
    normals = np.dstack([-across, -down, np.ones_like(down)])
    lit = ((normals @ _LIGHT) / np.linalg.norm(normals, axis=2)).clip(0, 1)[..., None]
    sheen = np.linspace(1.12, 0.88, len(x))[:, None, None]
    paint = part.colour + coverage(inlay) * np.subtract((200, 205, 212), part.colour)
    colour = paint * (0.42 + 0.82 * lit) * sheen * brightness + 90 * lit**14
    picture = Image.fromarray(np.dstack([colour, 255 * coverage(body)]).clip(0, 255).astype(np.uint8))
    return picture.crop(picture.getbbox())


def _coordinates(radius: int, angle: float) -> tuple[Field, Field]:
    """The part's own x and y at each pixel of a square that holds it at any angle."""
    steps = np.arange(-radius - 4, radius + 5, dtype=np.float32) / radius
    across, down = np.meshgrid(steps, steps)
    cos, sin = np.float32(np.cos(angle)), np.float32(np.sin(angle))
    return cos * across + sin * down, cos * down - sin * across
