"""How far mAP50 can be trusted on so many images: a seeded bootstrap over them.

Near-identical images are drawn together, as one *scene*. Shapes: B draws, G scenes.
"""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from det_lynx.data.boxes import Doubles
from det_lynx.data.records import Objects, Sample, by_group
from det_lynx.evaluation.ap import Ranking, rankings

DRAWS, DRAWS_AT_ONCE = 1000, 50
TAIL = 0.025  # on each side, so an interval is of 95%
FEWEST_SCENES, FEWEST_SCENES_WITH_BOXES = 8, 4


class Interval(NamedTuple):
    """A 95% interval, in points of mAP50."""

    low: float
    high: float


def can_be_scored(samples: Sequence[Sample], classes: Sequence[str]) -> bool:
    """Whether there are more than a handful of different images."""
    scenes, with_boxes = _counts(samples, classes)
    return scenes >= FEWEST_SCENES and with_boxes >= FEWEST_SCENES_WITH_BOXES


def map50_interval(
    samples: Sequence[Sample], detections: Sequence[Objects], classes: Sequence[str]
) -> Interval | None:
    """None if there are too few images."""
    if not can_be_scored(samples, classes):
        return None
    whole, draws = _bootstrap(samples, detections, classes)
    low, high = _middle(draws)
    # Eight perfect images give "100 to 100" in every draw. But a kind of image that is all wrong, or all
    # right, could make up the rest of this share and never have been met.
    met = TAIL ** (1 / _counts(samples, classes)[1])
    return Interval(min(low, met * whole), max(high, 100 - met * (100 - whole)))


def change_interval(
    samples: Sequence[Sample], before: Sequence[Objects], after: Sequence[Objects], classes: Sequence[str]
) -> Interval | None:
    """Of mAP50 after less mAP50 before, on the same draws. With `high` below 0, after is clearly worse."""
    if not can_be_scored(samples, classes):
        return None
    old, new = (_bootstrap(samples, detections, classes)[1] for detections in (before, after))
    return _middle(new - old)


def counting(samples: Sequence[Sample], classes: Sequence[str]) -> list[Sample]:
    """The images in which one of the classes at least was looked for."""
    return [sample for sample in samples if not sample.unlabelled.issuperset(classes)]


def _counts(samples: Sequence[Sample], classes: Sequence[str]) -> tuple[int, int]:
    """The scenes, and those of them that hold a box."""
    scenes, wanted = by_group(counting(samples, classes)), set(classes)
    return len(scenes), sum(any((one.shown - one.unlabelled) & wanted for one in scene) for scene in scenes)


def _middle(draws: Doubles) -> Interval:
    return Interval(*np.nanquantile(draws, [TAIL, 1 - TAIL]).tolist())


def _bootstrap(
    samples: Sequence[Sample], detections: Sequence[Objects], classes: Sequence[str]
) -> tuple[float, Doubles]:
    """mAP50 of the images as they are, and (B,) of each draw: NaN for one that holds no box."""
    scenes = by_group(samples)
    number_of = {sample: number for number, scene in enumerate(scenes) for sample in scene}
    ranked = rankings(
        [one.objects for one in samples], detections, classes, [one.unlabelled for one in samples]
    ).values()

    def map50(counts: Doubles) -> Doubles:
        aps = np.stack([_aps(ranking, counts) for ranking in ranked])
        known = np.isfinite(aps).sum(axis=0)
        return np.divide(np.nansum(aps, axis=0), known, out=np.full(len(counts), np.nan), where=known > 0)

    scene_of = [number_of[sample] for sample in samples]
    draws = [map50(counts[:, scene_of]) for counts in _draws(len(scenes))]
    return float(map50(np.ones((1, len(samples))))[0]), np.concatenate(draws)


def _draws(scenes: int) -> Iterator[Doubles]:
    """(B, G) in parts: how often each scene is drawn."""
    random = np.random.RandomState(0)  # its stream never changes
    for part in batched(range(DRAWS), DRAWS_AT_ONCE):
        yield random.multinomial(scenes, np.full(scenes, 1 / scenes), len(part)).astype(float)


def _aps(ranking: Ranking, counts: Doubles) -> Doubles:
    """(B,): `Curve.ap` with each image taken `counts` (B, images) times, or NaN where no true box is."""
    last = np.flatnonzero(ranking.hit).max(initial=-1) + 1  # later false alarms cost nothing
    weights, hit = counts[:, ranking.images[:last]], ranking.hit[:last]
    of_hits = weights[:, hit]
    precision = of_hits.cumsum(axis=1) / weights.cumsum(axis=1)[:, hit].clip(min=1)
    envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    positives = counts[:, ranking.true_images].sum(axis=1)
    areas = 100 * (envelope * of_hits).sum(axis=1)
    return np.divide(areas, positives, out=np.full(len(counts), np.nan), where=positives > 0)
