"""Precision, recall and average precision at IoU 0.5, by the rules of PASCAL VOC."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from det_lynx.data.boxes import Doubles, iou, share_inside
from det_lynx.data.records import Floats, Objects

MIN_OVERLAP = 0.5
Mask = NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Curve:
    """One class's n hits and false alarms over all images, best score first."""

    scores: Floats  # (n,) descending
    precision: Doubles  # (n,) from 0 to 1, of the detections up to this one
    recall: Doubles  # (n,) likewise; 0 when there is no true box
    positives: int  # the true boxes that are not ignored

    @property
    def envelope(self) -> Doubles:
        """(n,) the best precision at this detection or any later one."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]

    @property
    def ap(self) -> float | None:
        """The area under the envelope, in percent. None when the class has no true boxes."""
        if not self.positives:
            return None
        is_hit = np.diff(self.recall, prepend=0) > 0
        return 100 * float(self.envelope[is_hit].sum()) / self.positives

    @property
    def ap_11point(self) -> float | None:
        """VOC 2007's AP, in percent: the mean precision at recall 0, 0.1, ... 1."""
        return 100 * float(self.precision_at(np.arange(11) / 10).mean()) if self.positives else None

    @property
    def f1(self) -> Doubles:
        """(n,) from 0 to 1: the F1 of keeping every detection that scores at least this much."""
        # A threshold cannot split equal scores, so they all take the figure of the last of them.
        last = np.searchsorted(-self.scores, -self.scores, side="right") - 1
        precision, recall = self.precision[last], self.recall[last]
        return np.divide(
            2 * precision * recall, precision + recall, out=np.zeros(len(last)), where=recall > 0
        )

    def precision_at(self, recalls: Doubles) -> Doubles:
        """The best precision at each of these recalls or above; 0 for one that is never reached."""
        return np.append(self.envelope, 0)[np.searchsorted(self.recall, recalls)]


class Match(NamedTuple):
    """How one image's n detections met its m true boxes."""

    hit: Mask  # (n,)
    false_alarm: Mask  # (n,) a detection that is neither of the two lies on an ignored box
    missed: Mask  # (m,) never an ignored box


def match(truth: Objects, detections: Objects) -> Match:
    hit, missed = np.zeros(len(detections), bool), ~truth.ignored
    if not len(truth):
        return Match(hit, ~hit, missed)
    same_class = np.array(detections.labels, object)[:, None] == np.array(truth.labels, object)
    overlaps = iou(detections.boxes, truth.boxes) * (same_class & ~truth.crowd)
    nearest = overlaps.argmax(axis=1)
    close = overlaps.max(axis=1) >= MIN_OVERLAP
    excused = close & truth.ignored[nearest]

    # Each true box goes to its best-scoring claimant. The others get no second choice.
    ranked = np.argsort(-detections.scores, kind="stable")
    claimants = ranked[(close & ~excused)[ranked]]
    hit[claimants[np.unique(nearest[claimants], return_index=True)[1]]] = True
    missed[nearest[hit]] = False

    if truth.crowd.any():
        inside = share_inside(detections.boxes, truth.boxes) >= MIN_OVERLAP
        excused |= (inside & same_class & truth.crowd).any(axis=1)
    return Match(hit, ~hit & ~excused, missed)


def class_curves(
    truths: Sequence[Objects], detections: Sequence[Objects], classes: Iterable[str]
) -> dict[str, Curve]:
    """The curve of each of `classes`, from the true and detected boxes of each image."""
    matches = [match(truth, found) for truth, found in zip(truths, detections, strict=True)]
    hit, false_alarm = np.hstack([np.zeros((2, 0), bool), *((one.hit, one.false_alarm) for one in matches)])
    found, true = Objects.join(detections), Objects.join(truths)

    numbers = {name: number for number, name in enumerate(dict.fromkeys(classes))}
    found_class = np.array([numbers.get(label, -1) for label in found.labels], int)
    true_class = np.array([numbers.get(label, -1) for label in true.labels], int)[~true.ignored]

    curves = {}
    for name, number in numbers.items():
        rows = np.flatnonzero((found_class == number) & (hit | false_alarm))
        rows = rows[np.argsort(-found.scores[rows], kind="stable")]
        hits = hit[rows].cumsum()
        positives = int((true_class == number).sum())
        precision, recall = hits / np.arange(1, len(rows) + 1), hits / max(positives, 1)
        curves[name] = Curve(found.scores[rows], precision, recall, positives)
    return curves


def mean_ap(curves: Mapping[str, Curve]) -> float | None:
    """The mean all-point AP, in percent, of the classes that have true boxes."""
    return mean_of_known(curve.ap for curve in curves.values())


def mean_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
