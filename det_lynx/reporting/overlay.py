"""Boxes and their labels, drawn on an image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from det_lynx.data.boxes import Boxes, share_inside
from det_lynx.data.records import Objects
from det_lynx.evaluation.ap import match
from det_lynx.reporting.style import class_colour, ink_on, lettering

MIN_SIDE = 192  # pixels; an image whose longer side is less has no room for a label
MIN_FONT_SIZE = 11
IGNORED_COLOUR = "#999999"


@dataclass(frozen=True)
class _Chip:
    text: str
    font: ImageFont.FreeTypeFont
    box: Boxes  # (4,) the box that it names
    colour: str
    hollow: bool


def draw_overlay(
    image: Image.Image, detections: Objects, truths: Objects | None = None, *, classes: Sequence[str] = ()
) -> Image.Image:
    """An RGB copy of the image with solid detections and dashed true boxes.

    True boxes that were missed get a white label, and ignored ones are grey. Give the model's `classes`
    to keep their colours apart. The size is the image's, unless that is enlarged to reach `MIN_SIDE`.
    """
    zoom = math.ceil(MIN_SIDE / max(image.size))
    canvas = image.convert("RGB").resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
    truths = scaled(truths or Objects.of(), zoom)
    detections = scaled(detections.take(np.argsort(-detections.scores, kind="stable")), zoom)
    font_size = max(MIN_FONT_SIZE, round(math.sqrt(canvas.width * canvas.height) / 55))
    stroke = max(2, round(font_size / 7))
    draw = ImageDraw.Draw(canvas)

    def chip(name: str, suffix: str, box: Boxes, *, hollow: bool) -> _Chip:
        text, font = lettering(name, font_size)
        text = _shortened(text, suffix, font, canvas.width - 2 * _padding(font))
        return _Chip(text, font, box, class_colour(name, tuple(classes)), hollow)

    chips = [
        chip(name, f" {score:.2f}", box, hollow=False)
        for name, score, box in zip(detections.labels, detections.scores, detections.boxes, strict=True)
    ]
    for each in reversed(chips):
        draw.rectangle(_pixels(each.box, canvas.size), outline=each.colour, width=stroke)
    for name, box, ignored in zip(truths.labels, truths.boxes, truths.ignored, strict=True):
        colour = IGNORED_COLOUR if ignored else class_colour(name, tuple(classes))
        _draw_dashed(draw, _pixels(box, canvas.size), colour, stroke)
    missed = truths.take(match(truths, detections).missed)
    chips += [chip(name, "", box, hollow=True) for name, box in zip(missed.labels, missed.boxes, strict=True)]
    _draw_chips(draw, chips, canvas.size)
    return canvas


def scaled(objects: Objects, factor: float) -> Objects:
    """The objects in an image that has been resized by this factor."""
    return replace(objects, boxes=objects.boxes * np.float32(factor))


def place_chip(
    box: Boxes, chip_size: tuple[int, int], image_size: tuple[int, int], *, chips: Boxes, objects: Boxes
) -> Boxes:
    """(4,): the place by the box, in the image, that hides least of the (n, 4) chips and (m, 4) objects."""
    (left, top, right, bottom), (width, height) = box.round(), chip_size
    corners = [(x, y) for y in (top - height, top, bottom, bottom - height) for x in (left, right - width)]
    corners += [(x, y) for y in (top, bottom - height) for x in (right, left - width)]
    origins = np.minimum(corners, np.subtract(image_size, chip_size)).clip(min=0)
    places = np.hstack([origins, origins + chip_size])
    # Rounded, so that a sliver of a large object does not move a chip from its usual place.
    hidden = share_inside(objects, places).sum(axis=0).round(1)
    return places[(3 * share_inside(places, chips).sum(axis=1) + hidden).argmin()]


def _draw_chips(draw: ImageDraw.ImageDraw, chips: Sequence[_Chip], image_size: tuple[int, int]) -> None:
    """The first chip chooses its place first, and is drawn last, on top."""
    places, objects = np.zeros((len(chips), 4)), np.array([chip.box for chip in chips])
    for number, chip in enumerate(chips):
        margins = 2 * _padding(chip.font)
        size = math.ceil(chip.font.getlength(chip.text)) + margins, round(chip.font.size) + margins
        places[number] = place_chip(chip.box, size, image_size, chips=places[:number], objects=objects)
    for chip, (left, top, right, bottom) in zip(reversed(chips), places[::-1].tolist(), strict=True):
        fill = "white" if chip.hollow else chip.colour
        draw.rectangle((left, top, right - 1, bottom - 1), fill, chip.colour, _padding(chip.font) // 2)
        origin = left + _padding(chip.font), (top + bottom) // 2
        draw.text(origin, chip.text, ink_on(fill), chip.font, anchor="lm")


def _draw_dashed(draw: ImageDraw.ImageDraw, box: list[int], colour: str, stroke: int) -> None:
    """Dashes on a white line, so that they show on top of a solid box of the same colour."""
    left, top, right, bottom = box
    draw.rectangle(box, outline="white", width=stroke)
    dash = 3 * stroke
    for x in range(left, right, 2 * dash):
        for y in (top, bottom - stroke + 1):
            draw.rectangle((x, y, min(x + dash, right), y + stroke - 1), colour)
    for y in range(top, bottom, 2 * dash):
        for x in (left, right - stroke + 1):
            draw.rectangle((x, y, x + stroke - 1, min(y + dash, bottom)), colour)


def _pixels(box: Boxes, image_size: tuple[int, int]) -> list[int]:
    """The first and last column and row that the box covers in the image."""
    last_pixel = np.subtract(image_size, 1)
    first = box[:2].round().clip(0, last_pixel)
    last = (box[2:].round() - 1).clip(first, last_pixel)
    return [int(value) for value in (*first, *last)]


def _shortened(name: str, suffix: str, font: ImageFont.FreeTypeFont, room: int) -> str:
    """The name and suffix, with as much cut from the name as it takes to fit `room` pixels."""
    text = name + suffix
    while len(name) > 1 and font.getlength(text) > room:
        name = name[:-1]
        text = f"{name}…{suffix}"
    return text


def _padding(font: ImageFont.FreeTypeFont) -> int:
    return round(font.size / 5)
