"""Precision, recall and average precision at IoU 0.5, by the rules of PASCAL VOC."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple, Self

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

    @classmethod
    def of(cls, scores: Floats, hit: Mask, positives: int) -> Self:
        hits = hit.cumsum()
        return cls(scores, hits / np.arange(1, len(hits) + 1), hits / max(positives, 1), positives)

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


def same_class(detections: Objects, truth: Objects) -> Mask:
    """(n, m), of n detections and m true boxes."""
    return np.asarray(np.array(detections.labels, object)[:, None] == np.array(truth.labels, object))


def match(truth: Objects, detections: Objects) -> Match:
    hit, missed = np.zeros(len(detections), bool), ~truth.ignored
    if not len(truth):
        return Match(hit, ~hit, missed)
    alike = same_class(detections, truth)
    overlaps = iou(detections.boxes, truth.boxes) * (alike & ~truth.crowd)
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
        excused |= (inside & alike & truth.crowd).any(axis=1)
    return Match(hit, ~hit & ~excused, missed)


class Ranking(NamedTuple):
    """One class's n hits and false alarms, best score first, and its m true boxes that are not ignored."""

    scores: Floats  # (n,)
    hit: Mask  # (n,)
    images: NDArray[np.int32]  # (n,) the number of the image that each is in
    true_images: NDArray[np.int32]  # (m,)

    def curve(self) -> Curve:
        return Curve.of(self.scores, self.hit, len(self.true_images))


def numbered(
    images: Sequence[Objects], classes: Sequence[str], unlabelled: Sequence[Collection[str]] = ()
) -> NDArray[np.int32]:
    """(2, boxes): each box's place in `images`, and its class's in `classes` or -1 if it does not count."""
    numbers = {name: number for number, name in enumerate(classes)}
    of_class = (
        -1 if unlabelled and label in unlabelled[at] else numbers.get(label, -1)
        for at, objects in enumerate(images)
        for label in objects.labels
    )
    of_image = np.repeat(np.arange(len(images), dtype=np.int32), list(map(len, images)))
    return np.stack([of_image, np.fromiter(of_class, np.int32, len(of_image))])


def rankings(
    truths: Sequence[Objects],
    detections: Sequence[Objects],
    classes: Iterable[str],
    unlabelled: Sequence[Collection[str]] = (),
) -> dict[str, Ranking]:
    """The ranking of each of `classes`, with the arguments of `class_curves`."""
    matches = [match(truth, found) for truth, found in zip(truths, detections, strict=True)]
    hit, false_alarm = np.hstack([np.zeros((2, 0), bool), *((one.hit, one.false_alarm) for one in matches)])
    names, scores = list(dict.fromkeys(classes)), Objects.join(detections).scores
    found_image, found_class = numbered(detections, names, unlabelled)
    true_image, true_class = numbered(truths, names, unlabelled)[:, ~Objects.join(truths).ignored]
    ranked = {}
    for number, name in enumerate(names):
        rows = np.flatnonzero((found_class == number) & (hit | false_alarm))
        rows = rows[np.argsort(-scores[rows], kind="stable")]
        ranked[name] = Ranking(scores[rows], hit[rows], found_image[rows], true_image[true_class == number])
    return ranked


def class_curves(
    truths: Sequence[Objects],
    detections: Sequence[Objects],
    classes: Iterable[str],
    unlabelled: Sequence[Collection[str]] = (),
) -> dict[str, Curve]:
    """The curve of each of `classes`, from the true and detected boxes of each image.

    An image does not count for its `unlabelled` classes, if those are given for each.
    """
    return {name: one.curve() for name, one in rankings(truths, detections, classes, unlabelled).items()}


def mean_ap(curves: Mapping[str, Curve]) -> float | None:
    """The mean all-point AP, in percent, of the classes that have true boxes."""
    return mean_of_known(curve.ap for curve in curves.values())


def mean_of_known(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
