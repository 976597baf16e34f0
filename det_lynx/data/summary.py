"""What a data set holds, in numbers."""

from collections import Counter
from dataclasses import dataclass

from det_lynx.data.records import Dataset


@dataclass(frozen=True)
class Summary:
    images: dict[str, int]  # by split
    empty_images: dict[str, int]  # by split: those with no boxes
    boxes: dict[str, dict[str, int]]  # by split, then by every class of the data set; ignored boxes count
    repairs: dict[str, list[str]]  # by kind: where each was made


def summarise(dataset: Dataset) -> Summary:
    boxes = {}
    for split, samples in dataset.splits.items():
        counts = Counter(label for sample in samples for label in sample.objects.labels)
        boxes[split] = {name: counts[name] for name in dataset.classes}
    repairs: dict[str, list[str]] = {}
    for repair in dataset.repairs:
        repairs.setdefault(repair.kind, []).append(repair.where)
    return Summary(
        images={split: len(samples) for split, samples in dataset.splits.items()},
        empty_images={
            split: sum(not sample.objects for sample in samples) for split, samples in dataset.splits.items()
        },
        boxes=boxes,
        repairs=repairs,
    )
