"""`report.html`: one file that needs no network and no scripts. Its charts are SVG and HTML tables."""

import base64
import io
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from det_lynx.data.media.images import load_image
from det_lynx.data.records import Objects, Sample
from det_lynx.evaluation.ap import Curve
from det_lynx.evaluation.mistakes import Confusion, Tally, confident, tally
from det_lynx.evaluation.results import Results
from det_lynx.files import write_atomically
from det_lynx.reporting import tables
from det_lynx.reporting.overlay import draw_overlay, scaled

# These keep the file small and readable, however many images and classes there are.
GALLERY_SIZE = 6
PICTURE_SIDE = 560
CONFUSION_CLASSES = 24


def write_report(results: Results, path: Path, thresholds: Mapping[str, float]) -> None:
    """`thresholds` holds every class's least score for the pictures and the confusion table; AP uses none."""
    kept = [confident(found, thresholds) for found in results.detections]
    tallies = [tally(sample.objects, found) for sample, found in zip(results.samples, kept, strict=True)]
    confusion = Confusion()
    for each in tallies:
        confusion.update(each.confusion)

    def picture(index: int) -> dict[str, Any]:
        sample = results.samples[index]
        source = _overlay_source(sample, kept[index], results.classes)
        return {"name": sample.name, "source": source, "tally": tallies[index]}

    best, worst = best_and_worst(tallies)
    write_page(
        "detector.html",
        path,
        metrics=results.metrics,
        results=results,
        thresholds=thresholds,
        modes=tables.modes_of(results.metrics),
        headline=tables.headline_sheet(results.metrics),
        coco=tables.coco_sheet(results.metrics),
        per_task=tables.task_sheet(results.metrics),
        matrices=list(tables.matrix_sheets(results.metrics)),
        confusion=confusion_grid(confusion, results.classes),
        galleries={"Worst images": list(map(picture, worst)), "Best images": list(map(picture, best))},
    )


def write_page(template: str, path: Path, **content: Any) -> None:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("det_lynx.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(percent=tables.percent, polyline=_polyline, fact=_fact)
    write_atomically(path, templates.get_template(template).render(**content))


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


def confusion_grid(confusion: Confusion, classes: Sequence[str]) -> dict[str, Any]:
    """Counts of true class (rows) by detected class (columns).

    After the `names` come the other classes as one, if any are `pooled`, and then the background.
    """
    mistakes: Counter[str | None] = Counter()
    for (true, detected), count in confusion.items():
        if true != detected:
            mistakes.update({true: count, detected: count})
    shown = set(sorted(classes, key=lambda name: -mistakes[name])[:CONFUSION_CLASSES])
    names = [name for name in classes if name in shown]
    pooled = len(classes) - len(names)

    size = len(names) + bool(pooled) + 1
    places: dict[str | None, int] = {None: size - 1, **{name: place for place, name in enumerate(names)}}
    counts = np.zeros((size, size), int)
    for (true, detected), count in confusion.items():
        counts[places.get(true, len(names)), places.get(detected, len(names))] += count
    return {"names": names, "pooled": pooled, "counts": counts.tolist()}


def _overlay_source(sample: Sample, detections: Objects, classes: Sequence[str]) -> str:
    """A data URI. The image shrinks before it is drawn on, so that the labels stay sharp."""
    image = load_image(sample.path)
    full_side = max(image.size)
    image.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
    factor = max(image.size) / full_side
    overlay = draw_overlay(image, scaled(detections, factor), scaled(sample.objects, factor), classes=classes)
    encoded = io.BytesIO()
    overlay.save(encoded, "JPEG", quality=80, subsampling=0)
    return "data:image/jpeg;base64," + base64.b64encode(encoded.getvalue()).decode()


def _polyline(curve: Curve) -> str:
    """SVG points of the precision envelope in a square of side 100, however long the curve is."""
    heights = np.rint(100 - 100 * curve.precision_at(np.arange(101) / 100)).astype(int)
    bends = np.flatnonzero(np.diff(heights, n=2)) + 1
    return " ".join(f"{x},{heights[x]}" for x in (0, *bends, 100))


def _fact(value: object) -> str:
    if isinstance(value, Mapping):
        return "; ".join(f"{key}: {_fact(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return ", ".join(map(_fact, value))
    if isinstance(value, float):
        return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.3g}"
    return "n/a" if value is None else str(value)
