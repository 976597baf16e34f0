"""Boxes and their labels, drawn on an image."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from det_lynx.data.boxes import Boxes
from det_lynx.data.records import Objects
from det_lynx.evaluation.ap import match
from det_lynx.reporting.chips import MIN_FONT_SIZE, Label, lay_out
from det_lynx.reporting.style import class_colour

MIN_SIDE = 192  # pixels; an image whose longer side is less has no room for a label
IGNORED_COLOUR = "#999999"
_THINNEST = 2  # pixels; JPEG and video wash the colour out of a thinner line


def draw_overlay(
    image: Image.Image, detections: Objects, truths: Objects | None = None, *, classes: Sequence[str] = ()
) -> Image.Image:
    """An RGB copy of the image with solid detections and dashed true boxes.

    True boxes that were missed get a white label, and ignored ones are grey. Give the model's `classes`
    to keep their colours apart. The size is the image's, unless that is enlarged to reach `MIN_SIDE`.
    """
    zoom = math.ceil(MIN_SIDE / max(image.size))
    canvas = image.convert("RGB")
    if zoom > 1:
        canvas = canvas.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
    truths = (truths or Objects.of()).scaled(zoom, zoom)
    # Oldest first where there are ids: an order by score would make labels jump about in a video.
    ages = np.array([number or math.inf for number in detections.listed_ids()])
    detections = detections.take(np.lexsort((-detections.scores, ages))).scaled(zoom, zoom)
    font_size = max(MIN_FONT_SIZE, round(math.sqrt(canvas.width * canvas.height) / 55))
    draw, classes = ImageDraw.Draw(canvas), tuple(classes)

    def outline(box: Boxes) -> tuple[list[int], int]:
        """Its pixels, and a width that leaves a small object in a large image to be seen."""
        pixels = left, top, right, bottom = _pixels(box, canvas.size)
        return pixels, max(_THINNEST, min(round(font_size / 7), (right - left) // 8, (bottom - top) // 8))

    labels = [
        Label(name, f"{score:.2f}" if number is None else f"#{number}", box, class_colour(name, classes))
        for name, score, box, number in zip(
            detections.labels, detections.scores, detections.boxes, detections.listed_ids(), strict=True
        )
    ]
    for label in reversed(labels):
        pixels, stroke = outline(label.box)
        draw.rectangle(pixels, outline=label.colour, width=stroke)
    for name, box, ignored in zip(truths.labels, truths.boxes, truths.ignored, strict=True):
        _draw_dashed(draw, *outline(box), IGNORED_COLOUR if ignored else class_colour(name, classes))
    missed = truths.take(match(truths, detections).missed) if len(truths) else truths
    for name, box in zip(missed.labels, missed.boxes, strict=True):
        labels.append(Label(name, "", box, class_colour(name, classes), hollow=True))
    for chip in lay_out(labels, canvas.size, font_size):
        canvas.paste(chip.picture, (int(chip.place[0]), int(chip.place[1])))
    return canvas


def _draw_dashed(draw: ImageDraw.ImageDraw, box: list[int], stroke: int, colour: str) -> None:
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
    (left, top, right, bottom), (width, height) = map(round, box.tolist()), image_size
    left, top = min(max(left, 0), width - 1), min(max(top, 0), height - 1)
    return [left, top, max(left, min(right, width) - 1), max(top, min(bottom, height) - 1)]
