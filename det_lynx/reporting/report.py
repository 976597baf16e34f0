"""`report.html`: one file that needs no network and no scripts. Its charts are SVG and HTML tables."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from det_lynx.evaluation.ap import Curve
from det_lynx.evaluation.intervals import map50_interval
from det_lynx.evaluation.mistakes import Confusion, confident, tally
from det_lynx.evaluation.results import Results
from det_lynx.evaluation.review import review_classes
from det_lynx.files import write_atomically
from det_lynx.reporting import tables, verdicts
from det_lynx.reporting.pictures import image_galleries, mistake_galleries

CONFUSION_CLASSES = 24  # keeps the table readable, however many classes there are


def write_report(results: Results, path: Path, thresholds: Mapping[str, float]) -> None:
    """`thresholds` holds every class's least score, at which mistakes are counted. AP uses none."""
    samples, classes = results.samples, results.classes
    kept = [confident(found, thresholds) for found in results.detections]
    tallies = [tally(sample.objects, found) for sample, found in zip(samples, kept, strict=True)]
    confusion = Confusion()
    for each in tallies:
        confusion.update(each.confusion)
    reviews = review_classes(samples, kept, classes)
    write_page(
        "detector.html",
        path,
        metrics=results.metrics,
        results=results,
        thresholds=thresholds,
        summary=verdicts.summary(reviews, len(samples)),
        verdicts=verdicts.weakest_first(reviews),
        rule=verdicts.RULE,
        interval=map50_interval(samples, results.detections, classes),
        mistakes=mistake_galleries(samples, kept, classes),
        images=image_galleries(samples, kept, tallies, classes),
        modes=tables.modes_of(results.metrics),
        headline=tables.headline_sheet(results.metrics),
        coco=tables.coco_sheet(results.metrics),
        per_task=tables.task_sheet(results.metrics),
        matrices=list(tables.matrix_sheets(results.metrics)),
        confusion=confusion_grid(confusion, classes),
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
