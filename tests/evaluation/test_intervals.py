from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from det_lynx.data.records import Objects, Sample
from det_lynx.evaluation import intervals
from det_lynx.evaluation.ap import class_curves, mean_ap
from det_lynx.evaluation.intervals import change_interval, map50_interval

CLASSES, BOXES, NOWHERE = ["cat", "dog"], [[0, 0, 9, 9], [20, 0, 29, 9]], [40, 0, 49, 9]


def images(count, labels=CLASSES):
    objects = Objects.of(BOXES[: len(labels)], labels)
    return [Sample(Path(), str(number), 50, 9, objects) for number in range(count)]


def detections(count, seed, recall=0.8):
    """In each image, some of the true boxes and a false one that scores a little lower."""
    random = np.random.default_rng(seed)
    return [
        Objects.of(
            [*BOXES, NOWHERE], [*CLASSES, random.choice(CLASSES)], scores=random.random(3) * [1, 1, 0.7]
        ).take(np.append(random.random(2) < recall, True))
        for _ in range(count)
    ]


def map50(samples, found):
    return mean_ap(class_curves([one.objects for one in samples], found, CLASSES))


@pytest.mark.parametrize("seed", range(3))
def test_a_draw_scores_as_the_repeated_images_would(seed):
    samples, found = images(12), detections(12, seed)
    whole, draws = intervals._bootstrap(samples, found, CLASSES)
    assert whole == pytest.approx(map50(samples, found))
    for counts, drawn in zip(next(intervals._draws(12))[:10], draws, strict=False):
        repeated = [found[at] for at in np.repeat(range(12), counts.astype(int))]
        assert drawn == pytest.approx(map50(samples, repeated))


def test_the_interval_mostly_holds_the_true_score_and_narrows_with_more_images():
    true = map50(images(4000), detections(4000, 99))
    few = [map50_interval(images(20), detections(20, seed), CLASSES) for seed in range(40)]
    assert sum(low <= true <= high for low, high in few) >= 36
    many = map50_interval(images(500), detections(500, 0), CLASSES)
    assert many == map50_interval(images(500), detections(500, 0), CLASSES)
    assert many.high - many.low < (few[0].high - few[0].low) / 3


def test_a_few_perfect_images_do_not_prove_a_perfect_score():
    assert map50_interval(images(8), [one.objects for one in images(8)], CLASSES) == pytest.approx(
        (63, 100), abs=0.1
    )


@pytest.mark.parametrize(
    "samples",
    [
        [],
        images(7),
        images(3) + images(50, []),
        [replace(one, group=at % 5) for at, one in enumerate(images(50))],
        images(5) + [replace(one, unlabelled=frozenset(CLASSES)) for one in images(50, [])],
    ],
    ids=["none", "seven", "mostly empty", "five scenes", "mostly unlabelled"],
)
def test_a_handful_of_images_gives_no_interval(samples):
    found = detections(len(samples), 0)
    assert map50_interval(samples, found, CLASSES) is change_interval(samples, found, found, CLASSES) is None


def test_a_paired_change_is_clear_where_the_two_scores_overlap():
    samples, before = images(40), detections(40, 0)
    after = [one.only(["cat"]) if at % 5 == 0 else one for at, one in enumerate(before)]
    assert map50_interval(samples, after, CLASSES).high > map50_interval(samples, before, CLASSES).low
    low, high = change_interval(samples, before, after, CLASSES)
    assert low < map50(samples, after) - map50(samples, before) < high < 0
    assert change_interval(samples, after, before, CLASSES) == pytest.approx((-high, -low))
    assert change_interval(samples, before, before, CLASSES) == (0, 0)


def test_an_image_does_not_count_for_a_class_that_nobody_looked_for():
    truths = [Objects.of(BOXES, CLASSES), Objects.of()]
    found = [Objects.of(BOXES, CLASSES, scores=[0.5, 0.5]), Objects.of(BOXES, CLASSES)]
    curves = class_curves(truths, found, CLASSES, [(), {"dog"}])
    assert (curves["cat"].ap, curves["dog"].ap) == (50, 100)
