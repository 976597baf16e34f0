"""Run Faster R-CNN on VOC with its baselines, and measure how many objects each task's proposals find.

    python benchmarks/faster_rcnn.py VOC RUNS [--jobs N]

Runs that have finished in the folder RUNS are not repeated.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from common import finished_runs, print_table, runs_parser

from det_lynx.config import LearnConfig
from det_lynx.data.augment import View
from det_lynx.data.boxes import iou
from det_lynx.data.records import Sample
from det_lynx.data.splits import images_of
from det_lynx.detectors.bases import open_detector
from det_lynx.hardware import Runtime
from det_lynx.inference.tasks import Task
from det_lynx.reporting.tables import percent
from det_lynx.store.model_folder import ModelFolder
from det_lynx.training.feature_cache import FeatureCache
from det_lynx.workflows.datasets import open_with_validation, verified_split

RUNS = {
    "rcnn": ("**Spectral adapters**", "voc_4task_faster_rcnn_cpu.yaml"),
    "rcnn_fine_tuned": ("Fine-tuned task after task", "baselines/faster_rcnn_fine_tuned.yaml"),
    "rcnn_joint": ("Joint training", "baselines/faster_rcnn_joint.yaml"),
    "rcnn_neutral": ("Adapters left neutral", "baselines/faster_rcnn_neutral.yaml"),
}
SMALL_SIDE = 1 / 8  # of the image's: three patches


def figures(metrics: dict[str, Any]) -> list[str]:
    free, forgetting = metrics["task_free"], metrics["task_aware"]["forgetting"]
    return [
        percent(free["map50"]),
        " / ".join(map(percent, free["per_task"].values())),
        percent(free["coco"]["ap"]),
        percent(forgetting and forgetting["mean"]),
        f"{metrics['about']['largest_task_bytes'] / 1000:.0f}",
    ]


def recalls(model: ModelFolder, samples: Sequence[Sample]) -> Iterator[list[str]]:
    """For each task: the share of its objects that the first task's proposals cover, and that its own do."""
    base = model.base_file()
    config = LearnConfig(base=base.info.backbone.name)
    detector = open_detector(config, Runtime.choose(config.runtime), learned=base)
    tasks = [Task.load(detector, model.read(name)) for name in model.names()]
    cache = FeatureCache(detector, tasks[0].tail.needs, config.runtime.cache_gb)
    for task in tasks:
        rows = []
        for sample in images_of(task.classes, samples):
            features, objects = cache[View.whole(sample)]
            objects = objects.only(task.classes)
            true = objects.boxes[~objects.ignored]
            best = [
                iou(true, one.tail.propose(features).cpu().numpy()).max(axis=1) for one in (tasks[0], task)
            ]
            rows += zip(*best, np.sqrt((true[:, 2:] - true[:, :2]).prod(axis=1)), strict=True)
        first, own, sides = np.transpose(rows)
        small = sides < SMALL_SIDE
        shares = (first > 0.5, own > 0.5, own > 0.7, small, own[small] > 0.5, own[~small] > 0.5)
        yield [task.name, *(f"{100 * share.mean():.0f}" for share in shares)]


def main() -> None:
    arguments = runs_parser(__doc__).parse_args()
    metrics = finished_runs(arguments, RUNS)
    print_table(
        ("Run", "Task-free mAP50", "Of each task", "COCO AP", "Task-aware forgetting", "KB a task"),
        ([RUNS[name][0], *figures(one)] for name, one in metrics.items()),
    )
    print_table(
        (
            "Task",
            "First task's proposals",
            "Its own",
            "At IoU 0.7",
            "Small objects",
            "Of those",
            "Of the rest",
        ),
        recalls(
            ModelFolder(Path(arguments.runs, "rcnn", "model")),
            verified_split(open_with_validation(arguments.data), "val"),
        ),
    )


if __name__ == "__main__":
    main()
