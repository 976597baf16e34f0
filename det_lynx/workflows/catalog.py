"""A benchmark's splits, for Detectron2's own trainers and evaluators."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from det_lynx.cache import cache_folder
from det_lynx.data.records import Sample
from det_lynx.data.splits import images_of, named_tasks
from det_lynx.evaluation.coco import coco_truth
from det_lynx.files import write_atomically
from det_lynx.proposers.bases import require_detectron2
from det_lynx.workflows.datasets import open_for_learning, verified_split


def register_tasks(data: Path, name: str, tasks: str | list[list[str]]) -> list[str]:
    """Each task trains on its own images and labels, and is scored on all images for every class so far."""
    require_detectron2()
    from det_lynx.proposers.faster_rcnn.catalog import Split, register

    dataset = open_for_learning(data)
    training, validation = (verified_split(dataset, split) for split in ("train", "val"))
    lessons = named_tasks(dataset.classes, tasks)
    classes = list(dict.fromkeys(label for own in lessons.values() for label in own))
    splits: dict[str, Split] = {}
    learned: set[str] = set()
    for task, own in lessons.items():
        learned.update(own)
        for split, samples in (
            ("train", [sample.only(own) for sample in images_of(own, training)]),
            ("val", [sample.only(learned) for sample in validation]),
        ):
            splits[f"{name}_{task}_{split}"] = Split(samples, _truth_file(samples, classes))
    register(splits, classes)
    return list(splits)


def _truth_file(samples: Sequence[Sample], classes: Sequence[str]) -> Path:
    """Detectron2 would write one itself, but knows nothing of difficult objects."""
    text = json.dumps(coco_truth(samples, classes))
    path = cache_folder("detectron2") / f"{hashlib.sha256(text.encode()).hexdigest()}.json"
    write_atomically(path, text)
    return path
