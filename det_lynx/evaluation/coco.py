"""The twelve COCO figures, and the two files from which pycocotools alone gives them again.

Every id counts from 1, because pycocotools reads a match with id 0 as no match.
"""

import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from typing import Any

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from det_lynx.data.records import Objects, Sample

FIGURES = (
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"),
)
# pycocotools overwrites `ignore` with `iscrowd`, and a crowd swallows any box inside it. But it also
# ignores a box whose area is outside the range being scored, and this area is outside them all.
DIFFICULT_AREA = -1

Record = dict[str, Any]


def coco_truth(samples: Sequence[Sample], classes: Sequence[str]) -> Record:
    """A COCO ground-truth file. Ids are positions in `samples` and `classes`; other classes are left out."""
    annotations = [
        {**record, "id": number, "iscrowd": int(objects.crowd[row])}
        | ({"area": DIFFICULT_AREA, "ignore": 1} if objects.ignored[row] and not objects.crowd[row] else {})
        for number, (record, objects, row) in enumerate(_records([s.objects for s in samples], classes), 1)
    ]
    return {
        "info": {},
        "images": [
            {"id": number, "file_name": sample.name, "width": sample.width, "height": sample.height}
            for number, sample in enumerate(samples, 1)
        ],
        "categories": [{"id": number, "name": name} for number, name in enumerate(classes, 1)],
        "annotations": annotations,
    }


def coco_results(detections: Sequence[Objects], classes: Sequence[str]) -> list[Record]:
    """A COCO results list, with the ids of `coco_truth`."""
    return [
        {**record, "score": float(objects.scores[row])}
        for record, objects, row in _records(detections, classes)
    ]


def class_figures(
    samples: Sequence[Sample], detections: Sequence[Objects], classes: Sequence[str]
) -> dict[str, dict[str, float | None]]:
    """Each class's twelve figures, in percent; None where it has no true box of that size.

    COCO's overall figures are the means of these. Given all classes at once, pycocotools would visit
    every pair of image and class, and hold the outcomes of them all in memory.
    """
    true = _by_category(coco_truth(samples, classes)["annotations"])
    found = _by_category(coco_results(detections, classes))
    return {name: _score(true[number], found[number]) for number, name in enumerate(classes, 1)}


def _records(images: Sequence[Objects], classes: Sequence[str]) -> Iterator[tuple[Record, Objects, int]]:
    """For each box of `classes`: the fields that true and detected boxes share, and where it came from."""
    category_ids = {name: number for number, name in enumerate(classes, 1)}
    for image_id, objects in enumerate(images, 1):
        for row, (left, top, right, bottom) in enumerate(objects.boxes.tolist()):
            if category_id := category_ids.get(objects.labels[row]):
                bbox = [round(pixels, 3) for pixels in (left, top, right - left, bottom - top)]
                area = round(bbox[2] * bbox[3], 3)
                yield (
                    {"image_id": image_id, "category_id": category_id, "bbox": bbox, "area": area},
                    objects,
                    row,
                )


def _by_category(records: list[Record]) -> defaultdict[int, list[Record]]:
    groups = defaultdict(list)
    for record in records:
        groups[record["category_id"]].append(record)
    return groups


def _score(true: list[Record], found: list[Record]) -> dict[str, float | None]:
    if not true:
        return dict.fromkeys(FIGURES)
    shared = {
        "images": [{"id": number} for number in {record["image_id"] for record in true + found}],
        "categories": [{"id": true[0]["category_id"]}],
    }
    with redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_indexed(shared, true), _indexed(shared, found), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return {
        name: None if value < 0 else 100 * float(value)
        for name, value in zip(FIGURES, evaluation.stats, strict=True)
    }


def _indexed(shared: Record, records: list[Record]) -> COCO:
    """Built by hand, because `COCO.loadRes` fails on an empty list."""
    coco = COCO()
    coco.dataset = shared | {"annotations": [{**record, "id": n} for n, record in enumerate(records, 1)]}
    coco.createIndex()
    return coco
