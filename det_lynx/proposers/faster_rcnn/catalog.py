"""Our samples as data sets in Detectron2's catalogues."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.structures import BoxMode

from det_lynx.data.records import Sample
from det_lynx.errors import LynxError


class Split(NamedTuple):
    """Images to register with Detectron2."""

    samples: Sequence[Sample]
    truth: Path  # a COCO file whose images and categories count from 1, in order


def register(splits: Mapping[str, Split], classes: Sequence[str]) -> None:
    if taken := [name for name in splits if name in DatasetCatalog]:
        raise LynxError(f"Detectron2 already has a data set {taken[0]!r}. Choose another name.")
    for name, (samples, truth) in splits.items():
        DatasetCatalog.register(name, partial(_records, samples, classes))
        MetadataCatalog.get(name).set(
            thing_classes=list(classes),
            thing_dataset_id_to_contiguous_id={index + 1: index for index in range(len(classes))},
            json_file=str(truth),
            evaluator_type="coco",
        )


def _records(samples: Sequence[Sample], classes: Sequence[str]) -> list[dict[str, Any]]:
    numbers = {name: number for number, name in enumerate(classes)}
    return [
        {
            "file_name": str(sample.path),
            "image_id": image_id,
            "width": sample.width,
            "height": sample.height,
            "annotations": [
                # Detectron2's only way to leave an object out of training is to call it a crowd.
                {
                    "bbox": box,
                    "bbox_mode": BoxMode.XYXY_ABS,
                    "category_id": numbers[label],
                    "iscrowd": int(skip),
                }
                for box, label, skip in zip(
                    sample.objects.boxes.tolist(), sample.objects.labels, sample.objects.ignored, strict=True
                )
            ],
        }
        for image_id, sample in enumerate(samples, 1)
    ]
