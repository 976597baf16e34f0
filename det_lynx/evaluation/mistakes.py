"""What goes right and wrong in an image once thresholds have been applied."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from det_lynx.data.boxes import iou
from det_lynx.data.records import Objects
from det_lynx.evaluation.ap import MIN_OVERLAP, match

# Counts by (true class, detected class). None is the background, since any name could be a class's.
Confusion = Counter[tuple[str | None, str | None]]


@dataclass(frozen=True)
class Tally:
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


def tally(truth: Objects, detections: Objects) -> Tally:
    """Count one image's outcomes, with the matching that AP uses.

    A false alarm is put down to the true box of another class that it covers best, or else to the
    background. A missed box that no false alarm is put down to was taken for background.
    """
    hit, false_alarm, missed = match(truth, detections)
    confusion = Confusion((label, label) for label in detections.take(hit).labels)
    wrong, unexplained = detections.take(false_alarm), missed.copy()
    true_labels = np.array(truth.labels, object)
    for label, overlaps in zip(wrong.labels, iou(wrong.boxes, truth.boxes), strict=True):
        overlaps[truth.crowd | (true_labels == label)] = 0
        if overlaps.max(initial=0) >= MIN_OVERLAP:
            confusion[truth.labels[overlaps.argmax()], label] += 1
            unexplained[overlaps.argmax()] = False
        else:
            confusion[None, label] += 1
    confusion.update((label, None) for label in truth.take(unexplained).labels)
    return Tally(int(hit.sum()), len(wrong), int(missed.sum()), confusion)
