"""What goes right and wrong in an image once thresholds have been applied."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from det_lynx.data.boxes import Boxes, iou
from det_lynx.data.records import Objects
from det_lynx.evaluation.ap import MIN_OVERLAP, match, same_class

# Counts by (true class, detected class). None is the background, since any name could be a class's.
Confusion = Counter[tuple[str | None, str | None]]
NEAR_MISS = 0.1  # the least IoU at which a box is on an object, as in TIDE (Bolya et al., 2020)


class Kind(Enum):
    """The ways to be wrong."""

    MISNAMED = auto()  # a box that fits an object of another class
    MISPLACED = auto()  # a box on an object of its class, which it fits badly or which has a box already
    STRAY = auto()  # a box on nothing that is labelled
    OVERLOOKED = auto()  # an object with none of those boxes on it


class Mistake(NamedTuple):
    """A false box, or an object that got no box."""

    kind: Kind
    name: str  # the class of the false box, or of the overlooked object
    box: Boxes  # (4,)
    score: float  # 1 for an object
    true_row: int | None  # of the object that it is about


@dataclass(frozen=True)
class Tally:
    """One image's outcomes, counted."""

    hits: int
    false_alarms: int
    misses: int
    confusion: Confusion

    @property
    def mistakes(self) -> int:
        return self.false_alarms + self.misses


def confident(detections: Objects, thresholds: Mapping[str, float]) -> Objects:
    """The detections that reach their class's threshold."""
    floors = np.array([thresholds[label] for label in detections.labels], detections.scores.dtype)
    return detections.take(detections.scores >= floors)


def mistakes_in(truth: Objects, detections: Objects) -> list[Mistake]:
    """One for each false alarm by AP's matching, then one for each missed object that none of those is on."""
    _, false_alarm, missed = match(truth, detections)
    wrong, mistakes = detections.take(false_alarm), []
    overlaps, alike = iou(wrong.boxes, truth.boxes) * ~truth.crowd, same_class(wrong, truth)
    for row, (others, own) in enumerate(zip(overlaps * ~alike, overlaps * alike, strict=True)):
        kind, true_row = Kind.STRAY, None
        if others.max(initial=0) >= MIN_OVERLAP:
            kind, true_row = Kind.MISNAMED, int(others.argmax())
        elif own.max(initial=0) >= NEAR_MISS:
            kind, true_row = Kind.MISPLACED, int(own.argmax())
        mistakes.append(
            Mistake(kind, wrong.labels[row], wrong.boxes[row], float(wrong.scores[row]), true_row)
        )
    explained = {mistake.true_row for mistake in mistakes}
    return mistakes + [
        Mistake(Kind.OVERLOOKED, truth.labels[row], truth.boxes[row], 1, row)
        for row in np.flatnonzero(missed).tolist()
        if row not in explained
    ]


def tally(truth: Objects, detections: Objects) -> Tally:
    """Count one image's outcomes, with the matching that AP uses.

    A false alarm is put down to the true box of another class that it covers best, or else to the
    background. A missed box that no false alarm is put down to was taken for background.
    """
    hit, false_alarm, missed = match(truth, detections)
    confusion, unexplained = Confusion((label, label) for label in detections.take(hit).labels), missed.copy()
    for kind, name, _, _, true_row in mistakes_in(truth, detections):
        if kind is Kind.MISNAMED and true_row is not None:
            confusion[truth.labels[true_row], name] += 1
            unexplained[true_row] = False
        elif kind is not Kind.OVERLOOKED:
            confusion[None, name] += 1
    confusion.update((label, None) for label in truth.take(unexplained).labels)
    return Tally(int(hit.sum()), int(false_alarm.sum()), int(missed.sum()), confusion)
