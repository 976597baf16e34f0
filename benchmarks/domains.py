"""How the tasks of one model get on with each other's images.

    python benchmarks/domains.py MODEL NAME=DATA NAME=DATA ...

Each NAME is a task of MODEL, and DATA the data set that it was learned from. Prints a Markdown table.
"""

import argparse
from pathlib import Path
from statistics import fmean

import numpy as np

from det_lynx.config import RuntimeSettings
from det_lynx.detectors.bases import open_detector
from det_lynx.evaluation.ap import Curve, class_curves, mean_ap
from det_lynx.evaluation.mistakes import confident
from det_lynx.hardware import Runtime
from det_lynx.inference.tasks import Task
from det_lynx.reporting.tables import percent
from det_lynx.store.model_folder import ModelFolder
from det_lynx.training.feature_cache import FeatureCache
from det_lynx.training.processes import Processes
from det_lynx.training.scoring import Scorer
from det_lynx.workflows.datasets import open_with_validation, verified_split

COLUMNS = (
    "Task",
    "mAP50 alone, own images",
    "Together, all images",
    "The same with no gate",
    "Foreign images with a box (%)",
    "The same with no gate",
    "F1",
    "F1 at the best threshold",
)


def mean_f1(curves: dict[str, Curve], thresholds: dict[str, float]) -> float:
    scored = {name: curve for name, curve in curves.items() if curve.positives}
    return 100 * fmean(np.append(0, c.f1)[(c.scores >= thresholds[name]).sum()] for name, c in scored.items())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("pairs", nargs="+", metavar="NAME=DATA")
    arguments = parser.parse_args()

    folder, settings = ModelFolder(arguments.model), RuntimeSettings()
    detector = open_detector(folder.base().name, Runtime.choose(settings), folder.base().revision)
    images = {
        Task.load(detector, folder.read(name)): verified_split(open_with_validation(Path(data)), "val")
        for name, data in (pair.split("=", 1) for pair in arguments.pairs)
    }
    samples = [sample for split in images.values() for sample in split]
    truths = [sample.objects for sample in samples]
    cache = FeatureCache(
        detector, frozenset().union(*(task.tail.needs for task in images)), settings.cache_gb
    )
    stage = Scorer(samples, cache, Processes(detector.runtime)).score(list(images), "Scoring")

    print(f"| {' | '.join(COLUMNS)} |\n|{'---|' * len(COLUMNS)}")
    for task, own in images.items():
        is_own = [sample in own for sample in samples]
        alone, together = stage.task_aware[task.name], [one.only(task.classes) for one in stage.task_free]
        own_alone, own_together = (
            class_curves(
                [s.objects for s in own], [f for f, o in zip(found, is_own, strict=True) if o], task.classes
            )
            for found in (alone, together)
        )
        figures = [mean_ap(own_alone)]
        figures += [mean_ap(class_curves(truths, found, task.classes)) for found in (together, alone)]
        figures += [
            100
            * fmean(
                bool(len(confident(f, task.thresholds))) for f, o in zip(found, is_own, strict=True) if not o
            )
            for found in (together, alone)
        ]
        figures.append(mean_f1(own_together, dict(task.thresholds)))
        figures.append(
            max(mean_f1(own_together, dict.fromkeys(task.classes, t / 100)) for t in range(1, 100))
        )
        print(f"| {task.name} | {' | '.join(map(percent, figures))} |")


if __name__ == "__main__":
    main()
