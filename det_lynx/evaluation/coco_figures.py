"""The twelve COCO figures of each class.

pycocotools keeps 2 KB for each detection that it is given, and most detections are nowhere near a true box.
So it matches only those that are, a few images at a time, and the curves are drawn here.

Shapes: A ranges of area (all, small, medium, large), T thresholds of IoU, n detections of one class.
"""

import io
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from itertools import batched

import numpy as np
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval, Params

from det_lynx.data.boxes import iou, share_inside
from det_lynx.data.records import Objects, Sample
from det_lynx.evaluation.ap import Curve, Mask, same_class
from det_lynx.evaluation.coco import BoxTable, Record

FIGURES = (
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"),
)
RULES = Params("bbox")
NEAR_OVERLAP = 0.45  # COCO's least is 0.5, of rounded boxes
IMAGES_AT_ONCE = 100


def class_figures(
    samples: Sequence[Sample], detections: Sequence[Objects], classes: Sequence[str]
) -> dict[str, dict[str, float | None]]:
    """In percent; None where a class has no true box of that size. COCO's overall figures are their means."""
    truths = [sample.objects for sample in samples]
    true, found = BoxTable.of(truths, classes), BoxTable.of(detections, classes)
    near = np.concatenate([np.zeros(0, bool), *map(_is_near, truths, detections)])
    figures = {}
    for category_id, name in enumerate(classes, 1):
        rows = np.flatnonzero(found.category_ids == category_id)
        rows = rows[np.argsort(-found.scores[rows], kind="stable")]
        places = _places_in_image(found.image_ids[rows])
        rows, places = rows[places < RULES.maxDets[-1]], places[places < RULES.maxDets[-1]]
        figures[name] = _figures(
            true.take(true.category_ids == category_id), found.take(rows), near[rows], places
        )
    return figures


def _is_near(truth: Objects, detections: Objects) -> Mask:
    """Whether each of an image's detections could match one of its true boxes."""
    overlaps = iou(detections.boxes, truth.boxes)
    if truth.crowd.any():
        overlaps[:, truth.crowd] = share_inside(detections.boxes, truth.boxes[truth.crowd])
    return np.asarray(((overlaps >= NEAR_OVERLAP) & same_class(detections, truth)).any(axis=1))


def _places_in_image(image_ids: NDArray[np.int32]) -> NDArray[np.intp]:
    """(n,): how many earlier detections are in the same image."""
    order, places = np.argsort(image_ids, kind="stable"), np.empty(len(image_ids), np.intp)
    places[order] = np.arange(len(order)) - np.searchsorted(image_ids[order], image_ids[order])
    return places


def _figures(
    true: BoxTable, found: BoxTable, near: Mask, places: NDArray[np.intp]
) -> dict[str, float | None]:
    """`found` holds one class's detections, best score first."""
    hit = np.zeros((len(RULES.areaRng), len(RULES.iouThrs), len(near)), bool)  # (A, T, n)
    counted, positives = np.empty_like(hit), np.zeros(len(hit), int)
    for area, (least, most) in enumerate(RULES.areaRng):
        counted[area] = (least <= found.areas) & (found.areas <= most)
    for matched in _matches(true, found, near):
        area, rows = RULES.areaRng.index(matched["aRng"]), np.array(matched["dtIds"], int) - 1
        counted[area][:, rows] = np.logical_not(matched["dtIgnore"])
        hit[area][:, rows] = (matched["dtMatches"] > 0) & counted[area][:, rows]
        positives[area] += np.count_nonzero(matched["gtIgnore"] == 0)

    def ap(area: int, only_iou: float | None = None) -> float | None:
        if not positives[area]:
            return None
        curves = (
            Curve.of(found.scores[rows], hits[rows], positives[area])
            for threshold, hits, rows in zip(RULES.iouThrs, hit[area], counted[area], strict=True)
            if only_iou in (None, threshold)
        )
        return 100 * float(np.mean([curve.precision_at(RULES.recThrs) for curve in curves]))

    def recall(area: int, most: int = RULES.maxDets[-1]) -> float | None:
        hits = hit[area][:, places < most].sum(axis=1)
        return 100 * float(hits.mean() / positives[area]) if positives[area] else None

    sizes = range(1, len(hit))
    values = [ap(0), ap(0, 0.5), ap(0, 0.75), *map(ap, sizes)]
    values += [*(recall(0, most) for most in RULES.maxDets), *map(recall, sizes)]
    return dict(zip(FIGURES, values, strict=True))


def _matches(true: BoxTable, found: BoxTable, near: Mask) -> Iterator[Record]:
    """pycocotools' verdict on each image that has a true box, for each range of area. An id is a row + 1."""
    candidates = np.flatnonzero(near)
    for image_ids in batched(np.unique(true.image_ids).tolist(), IMAGES_AT_ONCE):
        true_rows = np.flatnonzero(np.isin(true.image_ids, image_ids)).tolist()
        found_rows = candidates[np.isin(found.image_ids[candidates], image_ids)].tolist()
        shared = {
            "images": [{"id": number} for number in image_ids],
            "categories": [{"id": int(true.category_ids[0])}],
        }
        with redirect_stdout(io.StringIO()):
            evaluation = COCOeval(
                _indexed(shared, [true.annotation(row) | {"id": row + 1} for row in true_rows]),
                _indexed(shared, [found.result(row) | {"id": row + 1} for row in found_rows]),
                "bbox",
            )
            evaluation.evaluate()
        yield from evaluation.evalImgs


def _indexed(shared: Record, records: list[Record]) -> COCO:
    """Built by hand, because `COCO.loadRes` fails on an empty list."""
    coco = COCO()
    coco.dataset = shared | {"annotations": records}
    coco.createIndex()
    return coco
