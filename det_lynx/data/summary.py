"""What a data set holds, in numbers."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from det_lynx.data.records import Dataset, Repair


@dataclass(frozen=True)
class Summary:
    """A data set's counts of images and boxes, and its repairs."""

    images: dict[str, int]  # by split
    empty_images: dict[str, int]  # by split: those with no boxes
    boxes: dict[str, dict[str, int]]  # by split, then by every class of the data set; ignored boxes count
    repairs: dict[str, list[str]]  # by kind: where each was made


def summarise(dataset: Dataset) -> Summary:
    boxes = {}
    for split, samples in dataset.splits.items():
        counts = Counter(label for sample in samples for label in sample.objects.labels)
        boxes[split] = {name: counts[name] for name in dataset.classes}
    return Summary(
        images={split: len(samples) for split, samples in dataset.splits.items()},
        empty_images={
            split: sum(not sample.objects for sample in samples) for split, samples in dataset.splits.items()
        },
        boxes=boxes,
        repairs=group_repairs(dataset.repairs),
    )


def group_repairs(repairs: Iterable[Repair]) -> dict[str, list[str]]:
    places: dict[str, list[str]] = {}
    for repair in repairs:
        places.setdefault(repair.kind, []).append(repair.where)
    return places
