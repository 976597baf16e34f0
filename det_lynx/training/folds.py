"""Dealing a task's images into folds, so that each fold shows every class that it can."""

from collections import Counter
from collections.abc import Sequence
from itertools import groupby, zip_longest

from det_lynx.data.augment import View
from det_lynx.data.records import Objects, Sample, by_group
from det_lynx.data.tiles import Tiling, objects_in, windows
from det_lynx.randomness import seed_of
from det_lynx.training.learnable import count_boxes

ENOUGH_BOXES, ENOUGH_BOXES_A_CLASS = 1000, 200  # for the verifier, whose time goes into their crops


def by_rarest_class(samples: Sequence[Sample], classes: Sequence[str]) -> list[list[Sample]]:
    """The images whose rarest class is the same, shuffled. Those with no object come last."""
    counts = Counter({name: count for name, count in count_boxes(samples).items() if name in classes})

    def rarest(sample: Sample) -> tuple[float, str]:
        return min(
            ((counts[name], name) for name in sample.objects.labels if name in counts),
            default=(float("inf"), ""),
        )

    ordered = sorted(samples, key=lambda sample: (rarest(sample), seed_of(sample.name)))
    return [list(group) for _, group in groupby(ordered, rarest)]


def places(groups: Sequence[Sequence[Sample]]) -> dict[Sample, int]:
    """A number for each image. Its remainder by any count of folds deals each class evenly.

    Near-identical images share a number, and so a fold.
    """
    alike = by_group(sample for group in groups for sample in group)
    return {sample: place for place, copies in enumerate(alike) for sample in copies}


def in_turn(groups: Sequence[Sequence[Sample]]) -> list[Sample]:
    """One of each group, round after round, so that any first part of them has the rare classes too."""
    return [sample for turn in zip_longest(*groups) for sample in turn if sample]


def views_of(samples: Sequence[Sample], tiling: Tiling | None) -> list[View]:
    return [View(sample, window, tiling) for sample in samples for window in windows(*sample.size, tiling)]


def objects_of(view: View, classes: Sequence[str]) -> Objects:
    return objects_in(view.sample.only(classes), view.window, view.tiling)


def enough(views: Sequence[View], classes: Sequence[str]) -> list[View]:
    """The first views, until they hold enough boxes, and any later one with a class that those lack."""
    most, boxes, missing = max(ENOUGH_BOXES, ENOUGH_BOXES_A_CLASS * len(classes)), 0, set(classes)
    chosen: list[View] = []
    for view in views:
        objects = objects_of(view, classes)
        labels = objects.take(~objects.ignored).labels
        if (boxes < most and len(chosen) < most / 2) or not missing.isdisjoint(labels):
            chosen.append(view)
            boxes += len(labels)
            missing.difference_update(labels)
    return chosen
