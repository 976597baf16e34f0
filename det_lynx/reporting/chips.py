"""The labels beside an overlay's boxes: what each says, and where it goes so that it buries nothing."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from det_lynx.data.boxes import Boxes, share_inside
from det_lynx.reporting.style import ink_on, lettering

MIN_FONT_SIZE = 11
MOST_HIDDEN = 0.25  # the share of an object that chips may cover
_CROWDED = 0.1  # the share of the image that whole labels may fill before they are shortened
_CROWDED_FONT = 0.7  # of the usual size: about 9 pixels when a photo is fitted to a laptop's screen


class Label(NamedTuple):
    """What to say about a box. `detail`, its id or score, is enough where the colour gives the name."""

    name: str
    detail: str
    box: Boxes  # (4,)
    colour: str
    hollow: bool = False


class Chip(NamedTuple):
    """A label as it will be drawn."""

    text: str
    picture: Image.Image
    place: Boxes  # (4,) whole pixels


def lay_out(labels: Sequence[Label], image_size: tuple[int, int], font_size: int) -> list[Chip]:
    """Chips that never overlap, for labels in order of importance.

    The first label of each class is always whole, and so serves as the key to its colour. The others
    shrink to their detail in a crowd, and are left out where even that would bury an object.
    """
    firsts = {(label.name, label.hollow): row for row, label in reversed(list(enumerate(labels)))}
    keys = set(firsts.values())
    names_of_colour = Counter(colour for colour, _ in {(label.colour, label.name) for label in labels})
    # A letter is about 0.6 of the font's size wide, and a chip 1.4 of it high.
    letters = sum(len(label.name) + len(label.detail) + 2 for label in labels)
    is_crowded = len(keys) < len(labels) and 0.84 * letters * font_size**2 > _CROWDED * math.prod(image_size)
    if is_crowded:
        font_size = max(MIN_FONT_SIZE, round(font_size * _CROWDED_FONT))
    room, chips = _Room(np.array([label.box for label in labels]), image_size), []
    for row in sorted(range(len(labels)), key=lambda row: row not in keys):
        label = labels[row]
        names = [label.name]
        if row not in keys and label.detail and names_of_colour[label.colour] == 1:
            names = [""] if is_crowded else [label.name, ""]
        for name in names:
            text, picture = _drawn(name, label.detail, label.colour, label.hollow, font_size, image_size[0])
            if (place := room.take(label.box, picture.size, insist=row in keys)) is not None:
                chips.append(Chip(text, picture, place))
                break
    return chips


class _Room:
    """How much more of each object may be covered. A chip is an object of which nothing may be."""

    def __init__(self, objects: Boxes, image_size: tuple[int, int]) -> None:
        self._taken, self._objects = objects, len(objects)
        self._spare = np.full(len(objects), MOST_HIDDEN)
        self._image_size = np.array(image_size)

    def take(self, box: Boxes, size: tuple[int, int], *, insist: bool) -> Boxes | None:
        """The place by the box that hides least. With `insist`, it may hide objects, but still no chip."""
        (left, top, right, bottom), (width, height) = box.round().tolist(), size
        corners = [
            (x, y) for y in (top - height, top, bottom, bottom - height) for x in (left, right - width)
        ]
        corners += [(x, y) for y in (top, bottom - height) for x in (right, left - width)]
        origins = np.minimum(corners, self._image_size - size).clip(min=0)
        places = np.hstack([origins, origins + size])
        hidden = share_inside(self._taken, places)
        is_over = hidden > self._spare[:, None]
        is_barred = is_over[self._objects if insist else 0 :].any(axis=0)
        if is_barred.all():
            return None
        # Rounded, so that a sliver of a large object does not move a chip from its usual place.
        best = np.where(is_barred, np.inf, is_over.sum(axis=0) + hidden.sum(axis=0).round(1)).argmin()
        self._spare = np.append((self._spare - hidden[:, best]).clip(min=0), 0)
        self._taken = np.vstack([self._taken, places[best]])
        return places[best]


@lru_cache(maxsize=256)  # a video repeats its labels, and drawing text is slow
def _drawn(
    name: str, detail: str, colour: str, hollow: bool, size: int, widest: int
) -> tuple[str, Image.Image]:
    name, font = lettering(name, size)
    padding = round(size / 5)
    text = _shortened(name, f" {detail}".rstrip(), font, widest - 2 * padding).strip()
    picture = Image.new("RGB", (math.ceil(font.getlength(text)) + 2 * padding, size + 2 * padding))
    draw, fill = ImageDraw.Draw(picture), "white" if hollow else colour
    draw.rectangle((0, 0, picture.width - 1, picture.height - 1), fill, colour, padding // 2)
    draw.text((padding, picture.height // 2), text, ink_on(fill), font, anchor="lm")
    return text, picture


def _shortened(name: str, suffix: str, font: ImageFont.FreeTypeFont, room: int) -> str:
    """The name and suffix, with as much cut from the name as it takes to fit `room` pixels."""
    text = name + suffix
    while len(name) > 1 and font.getlength(text) > room:
        name = name[:-1]
        text = f"{name}…{suffix}"
    return text
