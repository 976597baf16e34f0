"""Whether a class within another, learned apart from it, leaves both boxes.

    python benchmarks/nested.py MODEL VOC RUNS

MODEL knows VOC's "person". A copy of it in RUNS learns "rider": a person who overlaps a horse, bicycle or
motorbike. Those labels are derived from VOC's by that rule.
"""

import shutil
from dataclasses import replace
from pathlib import Path

from common import parser_for, print_table

from det_lynx import Model
from det_lynx.data.boxes import iou
from det_lynx.data.formats.convert import convert_dataset
from det_lynx.data.records import Objects, Sample
from det_lynx.evaluation.ap import MIN_OVERLAP
from det_lynx.workflows.datasets import open_for_learning

RIDDEN, LEAST_OVERLAP = ("horse", "bicycle", "motorbike"), 0.1


def riders(sample: Sample) -> Sample:
    people = sample.objects.only(["person"])
    riding = people.take((iou(people.boxes, sample.objects.only(RIDDEN).boxes) > LEAST_OVERLAP).any(axis=1))
    return replace(sample, objects=Objects.of(riding.boxes, ["rider"] * len(riding), ignored=riding.ignored))


def main() -> None:
    parser = parser_for(__doc__)
    for name in ("model", "data", "runs"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    dataset = open_for_learning(arguments.data)
    train, val = (
        [one for one in map(riders, dataset.splits[split]) if len(one.objects)] for split in ("train", "val")
    )
    data = replace(dataset, classes=("rider",), splits={"train": train, "val": val})
    convert_dataset(data, "coco", arguments.runs / "riders", split=None, overwrite=True)
    model = Model(shutil.copytree(arguments.model, arguments.runs / "with-riders"))

    def found() -> list[int]:
        pairs = list(zip(val, model.predict([sample.path for sample in val]), strict=True))
        return [
            sum(
                int(
                    (iou(sample.objects.boxes, result.objects.only([name]).boxes) >= MIN_OVERLAP)
                    .any(axis=1)
                    .sum()
                )
                for sample, result in pairs
            )
            for name in ("person", "rider")
        ]

    before = found()
    model.learn(arguments.runs / "riders", name="riders")
    print_table(
        (f"Of {sum(len(sample.objects) for sample in val)} riders", 'Found as "person"', 'As "rider"'),
        (["Before", *before], ["After", *found()]),
    )


if __name__ == "__main__":
    main()
