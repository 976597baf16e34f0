"""What `learn --update` keeps and gains, beside learning from all the images at once.

    python benchmarks/updates.py RUNS DATA [DATA ...] [--draws N] [--parts PART ...] [--jobs N] [--fast]
        [--set KEY=VALUE ...]

Each figure is a mean over draws of the training images, scored on all validation images. A draw's part
that has finished in the folder RUNS is not repeated. With --fast, only the dense head is learned.
"""

import json
import random
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean

from bench import Bench, Figures
from common import parser_for, print_table

from det_lynx.data.records import Sample
from det_lynx.workflows.datasets import open_for_learning


def more_images(
    bench: Bench, images: Sequence[Sample], scored: Sequence[Sample], classes: Sequence[str]
) -> Iterator[tuple[str, Figures | float]]:
    yield "Seconds to learn 60 images", bench.learn("60", images[:60], classes)
    yield "Seconds to add 5", bench.learn("65", images[60:65], classes, after="60")
    yield "60 images", bench.map50("60", scored, classes)
    yield "60, then 5", bench.map50("65", scored, classes)
    yield "Mistakes in the 5, before", bench.mistakes("60", images[60:65])
    yield "Mistakes in the 5, after", bench.mistakes("65", images[60:65])
    bench.learn("twice", images[60:120], classes, after="60")
    yield "60, then 60", bench.map50("twice", scored, classes)
    bench.learn("120", images[:120], classes)
    yield "120 at once", bench.map50("120", scored, classes)


def ten_updates(
    bench: Bench, images: Sequence[Sample], scored: Sequence[Sample], classes: Sequence[str]
) -> Iterator[tuple[str, Figures | float]]:
    bench.learn("20", images[:20], classes)
    yield "20 images", bench.map50("20", scored, classes)
    for start in range(20, 120, 10):
        bench.learn("steps", images[start : start + 10], classes, after="20" if start == 20 else "steps")
        if start == 20:
            yield "KB after one update", bench.kilobytes("steps")
    yield "20, then ten times 10", bench.map50("steps", scored, classes)
    yield "KB after ten updates", bench.kilobytes("steps")


def other_classes(
    bench: Bench, images: Sequence[Sample], scored: Sequence[Sample], classes: Sequence[str]
) -> Iterator[tuple[str, Figures | float]]:
    """A task of the rarer half of the classes. Images of the others are its empty ones."""
    counts = Counter(name for sample in images for name in sample.shown)
    by_count = sorted(classes, key=lambda name: (counts[name], name))
    known, added = by_count[: len(classes) // 2], by_count[len(classes) // 2]
    own = [one for one in images if one.shown.intersection(known)][:60]
    empty = [one for one in images if not one.objects.only(known)]
    bench.learn("half", own, known)
    bench.learn(
        "added", [one for one in images if added in one.shown and one not in own][:30], [added], after="half"
    )
    yield "Half of the classes", bench.map50("half", scored, known)
    yield "The same, with a class added", bench.map50("added", scored, known)
    yield "The added class", bench.map50("added", scored, [added])
    bench.learn("quiet", empty[:20], known, after="half")
    yield "The same half, after 20 empty images", bench.map50("quiet", scored, known)
    yield "False boxes in other empty images, before", bench.mistakes("half", empty[20:100])
    yield "False boxes in other empty images, after", bench.mistakes("quiet", empty[20:100])


PARTS = {one.__name__: one for one in (more_images, ten_updates, other_classes)}


def figures_of(
    data: Path, draw: int, part: str, runs: Path, settings: Sequence[str], fast: bool
) -> dict[str, Figures | float]:
    done = runs / f"{data.name}-{draw}-{part}{'-fast' * fast}.json"
    if not done.exists():
        dataset, figures = open_for_learning(data), {}
        images = random.Random(draw).sample(dataset.splits["train"], len(dataset.splits["train"]))
        classes = [name for name in dataset.classes if any(name in sample.shown for sample in images)]
        shutil.rmtree(done.with_suffix(""), ignore_errors=True)
        bench = Bench(done.with_suffix(""), settings, fast=fast)
        for title, figure in PARTS[part](bench, images, dataset.splits["val"], classes):
            print(f"{done.stem}: {title}: {figure}", flush=True)
            figures[title] = figure
        done.write_text(json.dumps(figures))
    return json.loads(done.read_bytes())


def by_title(parts: Iterable[dict[str, Figures | float]]) -> dict[str, list[Figures | float]]:
    draws = defaultdict(list)
    for part in parts:
        for title, figure in part.items():
            draws[title].append(figure)
    return draws


def mean_of(draws: Sequence[Figures | float]) -> str:
    by_mode = [list(one.values()) if isinstance(one, dict) else [one] for one in draws]
    return " / ".join(f"{fmean(values):.1f}" for values in zip(*by_mode, strict=True))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--draws", type=int, default=3)
    parser.add_argument("--jobs", type=int, default=1, help="parts at once")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--fast", action="store_true")
    parser.add_argument("--set", nargs="*", default=[])
    arguments = parser.parse_args()
    with ProcessPoolExecutor(arguments.jobs, get_context("spawn")) as pool:
        started = [
            [
                pool.submit(figures_of, data, draw, part, arguments.runs, arguments.set, arguments.fast)
                for draw in range(arguments.draws)
                for part in arguments.parts
            ]
            for data in arguments.data
        ]
        columns = [by_title(one.result() for one in parts) for parts in started]
    print_table(
        ("--fast" if arguments.fast else "Default / --fast", *(data.name for data in arguments.data)),
        ([title, *(mean_of(one[title]) for one in columns)] for title in columns[0]),
    )


if __name__ == "__main__":
    main()
