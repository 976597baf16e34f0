"""The two files from which pycocotools alone gives the COCO figures again.

Every id counts from 1, because pycocotools reads a match with id 0 as no match.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from det_lynx.data.boxes import Doubles
from det_lynx.data.records import Floats, Objects, Sample
from det_lynx.evaluation.ap import Mask, numbered

# pycocotools overwrites `ignore` with `iscrowd`, and a crowd swallows any box inside it. But it also
# ignores a box whose area is outside the range being scored, and this area is outside them all.
DIFFICULT_AREA = -1

Record = dict[str, Any]


class BoxTable(NamedTuple):
    """The n boxes of many images in COCO's terms, at a tenth of the size of COCO's records."""

    image_ids: NDArray[np.int32]  # (n,) ascending
    category_ids: NDArray[np.int32]  # (n,) 0 for a class that is not scored
    xywh: Doubles  # (n, 4) pixels
    areas: Doubles  # (n,) square pixels
    scores: Floats  # (n,)
    crowd: Mask  # (n,)

    @classmethod
    def of(cls, images: Sequence[Objects], classes: Sequence[str]) -> Self:
        (image_ids, category_ids), every = numbered(images, classes) + 1, Objects.join(images)
        xywh = every.boxes.astype(np.float64)
        xywh[:, 2:] -= xywh[:, :2]
        xywh.round(3, out=xywh)
        areas = np.where(every.ignored & ~every.crowd, DIFFICULT_AREA, xywh[:, 2:].prod(axis=1).round(3))
        return cls(image_ids, category_ids, xywh, areas, every.scores, every.crowd)

    def take(self, rows: NDArray[np.intp] | Mask) -> Self:
        return type(self)._make(column[rows] for column in self)

    def annotation(self, row: int) -> Record:
        difficult = {"ignore": 1} if self.areas[row] == DIFFICULT_AREA else {}
        return self._record(row) | {"iscrowd": int(self.crowd[row])} | difficult

    def result(self, row: int) -> Record:
        return self._record(row) | {"score": float(self.scores[row])}

    def _record(self, row: int) -> Record:
        return {
            "image_id": int(self.image_ids[row]),
            "category_id": int(self.category_ids[row]),
            "bbox": self.xywh[row].tolist(),
            "area": float(self.areas[row]),
        }


def coco_truth(samples: Sequence[Sample], classes: Sequence[str]) -> Record:
    """A COCO ground-truth file. Ids are positions in `samples` and `classes`; other classes are left out."""
    true = BoxTable.of([sample.objects for sample in samples], classes)
    return {
        "info": {},
        "images": [
            {"id": number, "file_name": sample.name, "width": sample.width, "height": sample.height}
            for number, sample in enumerate(samples, 1)
        ],
        "categories": [{"id": number, "name": name} for number, name in enumerate(classes, 1)],
        "annotations": [
            true.annotation(row) | {"id": number}
            for number, row in enumerate(np.flatnonzero(true.category_ids).tolist(), 1)
        ],
    }


def coco_results(detections: Sequence[Objects], classes: Sequence[str]) -> Iterator[Record]:
    """The items of a COCO results list, with the ids of `coco_truth`."""
    found = BoxTable.of(detections, classes)
    return (found.result(int(row)) for row in np.flatnonzero(found.category_ids))
