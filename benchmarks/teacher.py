"""What a dense head gains from model-labelled images.

    python benchmarks/teacher.py RUNS DATA --labelled N [KEY=VALUE ...]

N of the training images keep their labels, and the rest are given as --unlabelled. All classes are one task.
"""

import random
from pathlib import Path

from bench import Bench
from common import parser_for, print_table

from det_lynx.workflows.datasets import open_for_learning


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--labelled", type=int, required=True)
    arguments = parser.parse_intermixed_args()
    dataset, settings = open_for_learning(arguments.data), arguments.settings
    images = random.Random(0).sample(dataset.splits["train"], len(dataset.splits["train"]))
    few, rest = images[: arguments.labelled], [one.path for one in images[arguments.labelled :]]
    classes = [name for name in dataset.classes if any(name in one.shown for one in few)]
    student = Bench(arguments.runs / "student", settings, fast=True)
    teacher = Bench(arguments.runs / "teacher", [*settings, "dense.enabled=false"], fast=False)

    def row(title: str, bench: Bench, **lesson: object) -> list[str]:
        bench.learn("task", classes=classes, **lesson)
        return [
            title,
            *(f"{one:.1f}" for one in bench.map50("task", dataset.splits["val"], classes).values()),
        ]

    rows = (
        (f"--fast, with {len(rest)} more as --unlabelled", student, {"samples": few, "unlabelled": rest}),
        (f"--fast, {len(few)} images", student, {"samples": few}),
        (f"The teacher, {len(few)} images", teacher, {"samples": few}),
        (f"--fast, all {len(images)} labelled", student, {"samples": images}),
    )
    print_table(
        (arguments.data.name, "mAP50"), (row(title, bench, **lesson) for title, bench, lesson in rows)
    )


if __name__ == "__main__":
    main()
