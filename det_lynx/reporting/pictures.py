"""The report's pictures: single mistakes from close by, and whole images."""

import base64
import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from det_lynx.data.boxes import area
from det_lynx.data.media.images import load_image
from det_lynx.data.records import Objects, Sample
from det_lynx.evaluation.mistakes import Kind, Mistake, Tally, mistakes_in
from det_lynx.reporting.overlay import draw_overlay

# These keep the file small, however many images there are.
GALLERY_SIZE = 6
IMAGE_SIDE, CLOSE_UP_SIDE = 560, 256  # pixels
CONTEXT = 1.6  # a close-up's side, in longer sides of its boxes
LEAST_VIEW = 64  # pixels of the image, or a small object would be a blur

TITLES = {
    Kind.MISNAMED: "Wrong class",
    Kind.STRAY: "Fits no labelled object",
    Kind.MISPLACED: "Badly placed, or a second box",
    Kind.OVERLOOKED: "Missed altogether",
}


class Picture(NamedTuple):
    """A figure in the report."""

    name: str  # of its image
    source: str  # a data URI
    caption: str


def mistake_galleries(
    samples: Sequence[Sample], kept: Sequence[Objects], classes: Sequence[str]
) -> dict[str, list[Picture]]:
    """The worst of each kind: the false boxes with the highest scores, and the largest missed objects."""
    by_kind: dict[Kind, list[tuple[Sample, Mistake]]] = {kind: [] for kind in TITLES}
    for sample, found in zip(samples, kept, strict=True):
        for mistake in mistakes_in(sample.objects, found):
            by_kind[mistake.kind].append((sample, mistake))
    return {
        f"{TITLES[kind]} ({len(pairs):,})": [_close_up(*pair, classes) for pair in _worst(pairs)]
        for kind, pairs in by_kind.items()
        if pairs
    }


def image_galleries(
    samples: Sequence[Sample], kept: Sequence[Objects], tallies: Sequence[Tally], classes: Sequence[str]
) -> dict[str, list[Picture]]:
    def picture(index: int) -> Picture:
        sample, counts = samples[index], tallies[index]
        image = load_image(sample.path)
        image.thumbnail((IMAGE_SIDE, IMAGE_SIDE))
        source = _drawn(image, (0, 0, *sample.size), kept[index], sample.objects, classes)
        caption = f"{counts.hits} found · {counts.misses} missed · {counts.false_alarms} false"
        return Picture(sample.name, source, caption)

    best, worst = best_and_worst(tallies)
    galleries = {"Worst images": worst, "Best images": best}
    return {title: list(map(picture, indices)) for title, indices in galleries.items() if indices}


def best_and_worst(tallies: Sequence[Tally]) -> tuple[list[int], list[int]]:
    """The indices of the images with the highest and the lowest F1; busier images win ties.

    No image is in both lists. A best image has a hit, and a worst image has a mistake.
    """

    def rank(index: int) -> tuple[float, int]:
        hits, mistakes = tallies[index].hits, tallies[index].mistakes
        return 2 * hits / (2 * hits + mistakes), hits - mistakes

    ranked = sorted((index for index, each in enumerate(tallies) if each.hits or each.mistakes), key=rank)
    worst = [
        index for index in ranked[: min(GALLERY_SIZE, (len(ranked) + 1) // 2)] if tallies[index].mistakes
    ]
    best = [index for index in reversed(ranked[len(worst) :]) if tallies[index].hits]
    return best[:GALLERY_SIZE], worst


def _worst(pairs: Sequence[tuple[Sample, Mistake]]) -> list[tuple[Sample, Mistake]]:
    """Each class's worst comes before any class's second worst, so that one class cannot fill the row."""

    def gravity(pair: tuple[Sample, Mistake]) -> tuple[float, float]:
        sample, mistake = pair
        return mistake.score, float(area(mistake.box)) / (sample.width * sample.height)

    ranked, turns, seen = sorted(pairs, key=gravity, reverse=True), [], Counter[str]()
    for _, mistake in ranked:
        turns.append(seen[mistake.name])
        seen[mistake.name] += 1
    return [ranked[place] for place in sorted(np.argsort(turns, kind="stable")[:GALLERY_SIZE])]


def _close_up(sample: Sample, mistake: Mistake, classes: Sequence[str]) -> Picture:
    truth = sample.objects.take(np.array([] if mistake.true_row is None else [mistake.true_row], int))
    found, caption = Objects.of(), mistake.name
    if mistake.kind is not Kind.OVERLOOKED:
        found = Objects.of(mistake.box, [mistake.name], scores=[mistake.score])
        caption = f"{truth.labels[0]}, taken for {caption}" if mistake.kind is Kind.MISNAMED else caption
    corners = np.vstack([truth.boxes, found.boxes]).reshape(-1, 2)
    low, high = corners.min(axis=0), corners.max(axis=0)
    extent = np.minimum(max(CONTEXT * (high - low).max(), LEAST_VIEW), sample.size)
    origin = ((low + high - extent) / 2).clip(0, sample.size - extent)
    view = tuple(np.concatenate([origin, origin + extent]).round().tolist())
    width, height = np.ceil(extent * CLOSE_UP_SIDE / extent.max()).astype(int).tolist()
    image = load_image(sample.path).resize((width, height), Image.Resampling.BICUBIC, view)
    return Picture(sample.name, _drawn(image, view, found, truth, classes), caption)


def _drawn(
    image: Image.Image, view: Sequence[float], found: Objects, truth: Objects, classes: Sequence[str]
) -> str:
    """A data URI. `image` shows the xyxy `view` of the original. Drawing last keeps labels sharp."""
    left, top, right, bottom = view

    def moved(objects: Objects) -> Objects:
        boxes = objects.boxes - np.array([left, top] * 2, np.float32)
        return replace(objects, boxes=boxes).scaled(
            image.width / (right - left), image.height / (bottom - top)
        )

    encoded = io.BytesIO()
    overlay = draw_overlay(image, moved(found), moved(truth), classes=classes)
    overlay.save(encoded, "JPEG", quality=80, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()
