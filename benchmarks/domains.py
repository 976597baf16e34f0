"""How the tasks of one model get on with each other's images, and with a new camera.

    python benchmarks/domains.py MODEL NAME=DATA NAME=DATA ...

Each NAME is a task of MODEL, and DATA the data set that it was learned from.
"""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from statistics import fmean

import numpy as np
from common import map50, parser_for, print_table
from PIL import Image, ImageEnhance, ImageFilter

from det_lynx.config import LearnConfig, RuntimeSettings
from det_lynx.data.media.images import load_image
from det_lynx.data.records import Objects, Sample
from det_lynx.detectors.bases import open_detector
from det_lynx.evaluation.ap import Curve, class_curves
from det_lynx.evaluation.mistakes import confident
from det_lynx.evaluation.results import Stage
from det_lynx.hardware import Runtime
from det_lynx.inference.ensemble import Ensemble
from det_lynx.inference.tasks import Task
from det_lynx.reporting.tables import percent
from det_lynx.store.model_folder import ModelFolder
from det_lynx.training.feature_cache import FeatureCache
from det_lynx.training.processes import Processes
from det_lynx.training.scoring import Scorer
from det_lynx.workflows.datasets import open_with_validation, verified_split

Score = Callable[[Sequence[Sample]], Stage]

ALTERED_IMAGES = 30  # of each domain
CAMERAS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "Darker": lambda image: ImageEnhance.Brightness(image).enhance(0.4),
    "Blurred": lambda image: image.filter(ImageFilter.GaussianBlur(max(image.size) / 300)),
}


def mean_f1(curves: Mapping[str, Curve], thresholds: Mapping[str, float]) -> float:
    scored = {name: curve for name, curve in curves.items() if curve.positives}
    return 100 * fmean(np.append(0, c.f1)[(c.scores >= thresholds[name]).sum()] for name, c in scored.items())


def among_others(task: Task, own: Sequence[Sample], samples: Sequence[Sample], stage: Stage) -> list[str]:
    alone = dict(zip(samples, stage.task_aware[task.name], strict=True))
    together = {
        sample: found.only(task.classes) for sample, found in zip(samples, stage.task_free, strict=True)
    }
    foreign = [sample for sample in samples if sample not in own]
    curves = class_curves([one.objects for one in own], [together[one] for one in own], task.classes)
    figures = (
        map50(own, [alone[sample] for sample in own], task.classes),
        *(map50(samples, list(found.values()), task.classes) for found in (together, alone)),
        *(
            100 * fmean(bool(len(confident(found[sample], task.thresholds))) for sample in foreign)
            for found in (together, alone)
        ),
        mean_f1(curves, task.thresholds),
        max(mean_f1(curves, dict.fromkeys(task.classes, step / 100)) for step in range(1, 100)),
    )
    return [task.name, *map(percent, figures)]


def saved(folder: Path, image: Image.Image, objects: Objects) -> Sample:
    path = folder / f"{len(list(folder.iterdir()))}.png"
    image.save(path, compress_level=1)
    return Sample(path, path.name, *image.size, objects)


def side_by_side(folder: Path, left: Sample, right: Sample, side: int = 768) -> Sample:
    canvas, parts = Image.new("RGB", (2 * side, side)), []
    for start, sample in ((0, left), (side, right)):
        canvas.paste(load_image(sample.path).resize((side, side)), (start, 0))
        objects = sample.objects.scaled(side / sample.width, side / sample.height)
        parts.append(replace(objects, boxes=objects.boxes + np.float32([start, 0] * 2)))
    return saved(folder, canvas, Objects.join(parts))


def under_new_cameras(images: Mapping[Task, Sequence[Sample]], score: Score, folder: Path) -> list[list[str]]:
    few = {task: own[:: max(1, len(own) // ALTERED_IMAGES)][:ALTERED_IMAGES] for task, own in images.items()}
    joined = {
        pair: [
            side_by_side(folder, *both) for both in zip(few[pair[0]][::2], few[pair[1]][::2], strict=False)
        ]
        for pair in combinations(few, 2)
    }
    rows = []
    for task, own in few.items():
        sets = [
            [saved(folder, alter(load_image(one.path)), one.objects) for one in own]
            for alter in CAMERAS.values()
        ]
        sets.append([sample for pair, samples in joined.items() if task in pair for sample in samples])
        cells = []
        for samples in sets:
            stage = score(samples)
            both = (stage.task_aware[task.name], stage.task_free)
            cells.append(" → ".join(percent(map50(samples, found, task.classes)) for found in both))
        rows.append([task.name, *cells])
    return rows


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("pairs", nargs="+", metavar="NAME=DATA")
    arguments = parser.parse_args()

    folder, settings = ModelFolder(arguments.model), RuntimeSettings()
    detector = open_detector(
        LearnConfig(base=folder.base().name), Runtime.choose(settings), revision=folder.base().revision
    )
    images = {
        Task.load(detector, folder.read(name)): verified_split(open_with_validation(Path(data)), "val")
        for name, data in (pair.split("=", 1) for pair in arguments.pairs)
    }
    cache = FeatureCache(detector, Ensemble(list(images)).needs, settings.cache_gb)

    def score(samples: Sequence[Sample]) -> Stage:
        return Scorer(samples, cache, Processes(detector.runtime)).score(list(images), "Scoring")

    samples = [sample for split in images.values() for sample in split]
    stage = score(samples)
    print_table(
        (
            *("Task", "mAP50 alone, own images", "Together, all images", "Alone, all images"),
            *("Foreign images with a box (%)", "The same alone", "F1", "F1 at the best threshold"),
        ),
        (among_others(task, own, samples, stage) for task, own in images.items()),
    )
    with tempfile.TemporaryDirectory() as altered:
        rows = under_new_cameras(images, score, Path(altered))
    print_table(("mAP50 alone → together", *CAMERAS, "Beside another domain"), rows)


if __name__ == "__main__":
    main()
