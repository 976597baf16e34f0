"""How the tasks of one model get on with other domains' images, and with a worse camera.

    python benchmarks/domains.py MODEL DATA [DATA ...] [--images N] [--altered N] [--fast]

A task belongs to the data set that has its classes. One that no task belongs to only gives foreign images.
"""

import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from common import map50, parser_for, print_table
from PIL import Image, ImageEnhance, ImageFilter

from det_lynx.config import LearnConfig
from det_lynx.data.media.images import load_image
from det_lynx.data.records import Objects, Sample
from det_lynx.evaluation.mistakes import confident
from det_lynx.evaluation.results import Stage
from det_lynx.inference.tasks import Task
from det_lynx.reporting.tables import percent
from det_lynx.store.model_folder import ModelFolder
from det_lynx.training.feature_cache import Caches
from det_lynx.training.processes import Processes
from det_lynx.training.scoring import Scorer
from det_lynx.workflows.datasets import open_with_validation, verified_split
from det_lynx.workflows.loaded_detector import LoadedDetector

type Score = Callable[[Sequence[Sample], Sequence[Task]], Stage]

CAMERAS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "Darker": lambda image: ImageEnhance.Brightness(image).enhance(0.4),
    "Blurred": lambda image: image.filter(ImageFilter.GaussianBlur(max(image.size) / 300)),
    "Half the size": lambda image: image.reduce(2),
}


def spread(samples: Sequence[Sample], count: int) -> Sequence[Sample]:
    return samples[:: max(1, len(samples) // count)][:count]


def classes_of(tasks: Iterable[Task]) -> list[str]:
    return [name for task in tasks for name in task.classes]


def among_others(
    tasks: Sequence[Task], own: Sequence[Sample], samples: Sequence[Sample], stage: Stage
) -> list[str]:
    def firing(task: Task, found: Sequence[Objects]) -> float:
        foreign = (
            one.only(task.classes) for one, sample in zip(found, samples, strict=True) if sample not in own
        )
        return 100 * fmean(bool(len(confident(one, task.thresholds))) for one in foreign)

    at_home = [stage.task_free[samples.index(sample)] for sample in own]
    figures = (
        map50(own, at_home, classes_of(tasks)),
        map50(samples, stage.task_free, classes_of(tasks)),
        max(firing(task, stage.task_aware[task.name]) for task in tasks),
        max(firing(task, stage.task_free) for task in tasks),
    )
    return list(map(percent, figures))


def under_cameras(tasks: Sequence[Task], own: Sequence[Sample], score: Score) -> Iterable[str]:
    for alter in CAMERAS.values():
        with tempfile.TemporaryDirectory() as folder:
            samples = []
            for at, sample in enumerate(own):
                image, path = alter(load_image(sample.path)), Path(folder, f"{at}.png")
                image.save(path, compress_level=1)
                objects = sample.objects.scaled(image.width / sample.width, image.height / sample.height)
                samples.append(Sample(path, path.name, *image.size, objects))
            both = ([replace(task, verifier=None, describer=None) for task in tasks], tasks)
            yield " → ".join(
                percent(map50(samples, score(samples, one).task_free, classes_of(tasks))) for one in both
            )


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--images", type=int, default=40, help="validation images of each data set")
    parser.add_argument("--altered", type=int, default=20, help="of those, under each camera")
    parser.add_argument("--fast", action="store_true")
    arguments = parser.parse_args()

    folder, config = ModelFolder(arguments.model), LearnConfig()
    loaded = LoadedDetector(folder, config)
    pipeline, networks = loaded.pipeline(folder.chosen(()), fast=arguments.fast), loaded.networks()
    caches = Caches(config.runtime.cache_gb)

    def score(samples: Sequence[Sample], tasks: Sequence[Task]) -> Stage:
        return Scorer(samples, caches, Processes(networks.runtime)).score(tasks, "Scoring")

    datasets = {data.name: open_with_validation(data) for data in arguments.data}
    images = {name: spread(verified_split(one, "val"), arguments.images) for name, one in datasets.items()}
    domains: Mapping[str, list[Task]] = {
        name: tasks
        for name, one in datasets.items()
        if (tasks := [task for task in pipeline.tasks if set(task.classes) <= set(one.classes)])
    }
    samples = [sample for own in images.values() for sample in own]
    stage = score(samples, pipeline.tasks)
    print_table(
        (
            "Data",
            "mAP50 on its images",
            "On all images",
            "Foreign images with a box, a lone task (%)",
            "Together",
        ),
        ([name, *among_others(tasks, images[name], samples, stage)] for name, tasks in domains.items()),
    )
    if arguments.altered:
        print_table(
            ("mAP50 without → with the verifier", *CAMERAS),
            (
                [name, *under_cameras(tasks, spread(images[name], arguments.altered), score)]
                for name, tasks in domains.items()
            ),
        )


if __name__ == "__main__":
    main()
