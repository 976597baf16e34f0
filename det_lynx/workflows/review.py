"""Judging images by a model's detections: which would teach it most, and which labels look wrong."""

from collections.abc import Collection, Iterator, Mapping
from typing import Literal, NamedTuple

import numpy as np

from det_lynx.data.boxes import iou
from det_lynx.data.records import Objects
from det_lynx.evaluation.ap import MIN_OVERLAP

NEAR = 0.3  # boxes that overlap less are of different objects
SURE = 0.6  # the margin that a detection needs to contradict a label
SAME_BOX = 0.7


class Suspect(NamedTuple):
    """A label that may be wrong or missing. One of its boxes is None where the other has no partner."""

    kind: Literal["missing", "misnamed", "misplaced", "stray"]
    labelled: int | None  # a row of the labels
    detected: int | None  # a row of the detections
    weight: float  # from 0 to 1, for ordering


def margins(found: Objects, thresholds: Mapping[str, float]) -> np.ndarray:
    """Scores on one scale for all classes, on which each class's threshold is one half."""
    scores, floors = found.scores, np.clip([thresholds[label] for label in found.labels], 1e-3, 1 - 1e-3)
    return scores * (1 - floors) / (scores * (1 - floors) + floors * (1 - scores))


def one_name_each(found: Objects, thresholds: Mapping[str, float], group_of: Mapping[str, str]) -> Objects:
    """Of the classes of one group on one object, the likeliest. Those of two groups may both be right."""
    found = found.take(np.argsort(-margins(found, thresholds), kind="stable"))
    groups = np.array([group_of[label] for label in found.labels], object)
    clashes = (iou(found.boxes, found.boxes) >= SAME_BOX) & (groups[:, None] == groups)
    return found.take(~np.tril(clashes, -1).any(axis=1))


def worth_labelling(found: Objects, thresholds: Mapping[str, float], boxes_of: Mapping[str, int]) -> float:
    """Uncertainty sampling: detections near their thresholds count, and more for classes with few boxes."""
    chances = margins(found, thresholds)
    rarity = np.array([(1 + boxes_of.get(label, 0)) ** -0.5 for label in found.labels])
    return float((4 * chances * (1 - chances) * rarity).sum())


def suspects(
    truth: Objects, found: Objects, thresholds: Mapping[str, float], classes: Collection[str]
) -> Iterator[Suspect]:
    """Only `classes` are judged. `found` should reach well below the thresholds."""
    overlaps = iou(found.boxes, truth.boxes)
    agrees = np.array(found.labels, object)[:, None] == np.array(truth.labels, object)
    support = (found.scores[:, None] * (agrees & (overlaps >= MIN_OVERLAP))).max(axis=0, initial=0)
    judged = np.array([label in classes for label in truth.labels], bool) & ~truth.ignored
    unexplained = judged & (overlaps.max(axis=0, initial=0) < NEAR)
    if unexplained.sum() == 1:  # where there are several, it is more likely the model that fails
        yield Suspect("stray", int(unexplained.argmax()), None, 0)

    sureness = margins(found, thresholds)
    for row in np.argsort(-sureness).tolist():
        label, score = found.labels[row], float(found.scores[row])
        if label not in classes or sureness[row] < SURE:
            continue
        if overlaps[row].max(initial=0) < NEAR:
            yield Suspect("missing", None, row, float(sureness[row]))
            continue
        nearest = int(overlaps[row].argmax())
        is_close, is_labelled = overlaps[row] >= MIN_OVERLAP, agrees[row]
        if not judged[nearest] or support[nearest] >= score / 2 or (is_close & is_labelled).any():
            continue
        if is_labelled[nearest] or is_close[nearest]:
            judged[nearest] = False  # one doubt for each label
            yield Suspect(
                "misplaced" if is_labelled[nearest] else "misnamed", nearest, row, float(sureness[row])
            )
