"""Learn from a few training images of each data set, and score on all of its validation images.

    python benchmarks/few_images.py RUNS DATA [DATA ...] [--images N] [--draws N]

The draws are kept in RUNS as ordinary data sets, so that another release can learn from the very same.
"""

import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from common import parser_for, print_table

from det_lynx import Model
from det_lynx.data.formats.convert import convert_dataset
from det_lynx.data.records import Dataset
from det_lynx.workflows.datasets import open_for_learning


def drawn(dataset: Dataset, images: int, draw: int, folder: Path) -> Path:
    if not folder.exists():
        splits = {
            "train": random.Random(draw).sample(dataset.splits["train"], images),
            "val": dataset.splits["val"],
        }
        convert_dataset(replace(dataset, splits=splits), "coco", folder, split=None, overwrite=False)
    return folder


def row(data: Path, runs: Path, images: int, draws: int) -> Sequence[str]:
    dataset, lessons = open_for_learning(data), []
    for draw in range(draws):
        folder = runs / f"{data.name}-{images}-{draw}"
        lesson = Model(folder / "model").learn(
            drawn(dataset, images, draw, folder / "data"), name="few", replace=True
        )
        lessons.append((lesson.map50_before or 0, lesson.map50 or 0))
    before, after = zip(*lessons, strict=True)
    return data.name, f"{fmean(before):.1f}", f"{fmean(after):.1f}", " / ".join(f"{one:.1f}" for one in after)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("runs", type=Path)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--images", type=int, default=10)
    parser.add_argument("--draws", type=int, default=3)
    arguments = parser.parse_args()
    rows = (row(data, arguments.runs, arguments.images, arguments.draws) for data in arguments.data)
    print_table(("Data", "Before", "After", "Each draw"), rows)


if __name__ == "__main__":
    main()
