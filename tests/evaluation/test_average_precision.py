import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from det_lynx.data.records import Objects, Sample
from det_lynx.evaluation.ap import class_curves, match, mean_ap
from det_lynx.evaluation.coco_figures import FIGURES, class_figures
from det_lynx.evaluation.results import Stage, summarise_run, write_results

quick = settings(derandomize=True, max_examples=15, deadline=None)
seeds = st.integers(0, 10_000)
CLASSES = ["a", "b", "c"]
A, B, C, NOWHERE = ([x, 0, x + 10, 10] for x in (0, 20, 40, 80))


def cats(*boxes, **fields):
    return Objects.of(boxes, ["cat"] * len(boxes), **fields)


def curve_of(truth, found):
    return class_curves([truth], [found], ["cat"])["cat"]


def samples_of(truths):
    return [Sample(Path(f"{n}.jpg"), f"{n}.jpg", 2000, 200, truth) for n, truth in enumerate(truths)]


def random_scenes(seed):
    """True boxes lie apart, and none is `difficult`, because there VOC's and COCO's matching agree."""
    rng = np.random.default_rng(seed)
    truths, detections = [], []
    for count in [6, *rng.integers(0, 7, 8)]:
        corners = np.column_stack([300 * np.arange(count), np.zeros(count)])
        sides = rng.uniform(10, 150, (count, 2))
        labels = [CLASSES[n % 3] for n in range(count)]
        crowd = (np.arange(count) > 2) & (rng.random(count) < 0.3)
        truths.append(Objects.of(np.hstack([corners, corners + sides]), labels, crowd=crowd))
        boxes = np.tile(truths[-1].boxes, (3, 1)) + np.tile(sides, (3, 2)) * rng.normal(
            0, 0.12, (3 * count, 4)
        )
        guesses = [label if rng.random() < 0.8 else "a" for label in labels * 3]
        detections.append(Objects.of(boxes, guesses, scores=rng.random(3 * count)))
    return truths, detections


def test_worked_curve():
    curve = curve_of(cats(A, B, C), cats(B, A, NOWHERE, A, scores=[0.6, 0.9, 0.8, 0.7]))
    assert curve.scores == pytest.approx([0.9, 0.8, 0.7, 0.6])
    assert curve.precision == pytest.approx([1, 1 / 2, 1 / 3, 1 / 2])
    assert curve.recall == pytest.approx([1 / 3, 1 / 3, 1 / 3, 2 / 3])
    assert curve.f1 == pytest.approx([1 / 2, 2 / 5, 1 / 3, 4 / 7])
    assert curve.ap == pytest.approx(100 * (1 + 1 / 2) / 3)
    assert curve.ap_11point == pytest.approx(100 * (4 * 1 + 3 / 2) / 11)


def test_f1_is_one_that_a_threshold_can_reach():
    assert curve_of(cats(A), cats(A, NOWHERE, scores=[0.5, 0.5])).f1 == pytest.approx([2 / 3, 2 / 3])


@pytest.mark.parametrize(("right", "ap"), [(5, 100), (4.9, 0)])
def test_half_overlap_is_a_hit(right, ap):
    assert curve_of(cats(A), cats([0, 0, right, 10])).ap == ap


def test_a_duplicate_gets_no_second_choice():
    outcome = match(cats(A, [2, 0, 12, 10]), cats(A, A, scores=[0.8, 0.9]))
    assert outcome.hit.tolist() == outcome.missed.tolist() == [False, True]


def test_nothing_detected_scores_0_and_no_true_boxes_scores_none():
    curves = class_curves([cats(A)], [Objects.of([A], ["dog"])], ["cat", "dog"])
    assert (curves["cat"].ap, curves["cat"].ap_11point) == (0, 0)
    assert (curves["dog"].ap, curves["dog"].ap_11point, curves["dog"].f1.tolist()) == (None, None, [0])
    assert mean_ap(curves) == 0
    assert mean_ap(class_curves([], [], ["cat"])) is None


@pytest.mark.parametrize(
    ("kind", "box", "ap"),
    [
        ("ignored", [50, 0, 100, 50], 100),
        ("ignored", NOWHERE, 50),  # inside the difficult box, but far smaller
        ("crowd", NOWHERE, 100),
        ("crowd", B, 50),
    ],
)
def test_ignored_boxes_are_neither_hits_nor_misses(kind, box, ap):
    truth, found = cats(A, [50, 0, 100, 50], **{kind: [False, True]}), cats(box, A, scores=[0.9, 0.8])
    assert curve_of(truth, found).ap == ap
    assert class_figures(samples_of([truth]), [found], ["cat"])["cat"]["ap50"] == pytest.approx(ap)


def test_a_crowd_does_not_take_the_hit_of_an_object_in_it():
    assert curve_of(cats([0, 0, 11, 11], A, crowd=[True, False]), cats([0, 0, 11, 11])).ap == 100


@quick
@given(seeds)
def test_true_boxes_score_100(seed):
    truths, _ = random_scenes(seed)
    curves = class_curves(truths, truths, CLASSES)
    assert {(curve.ap, curve.ap_11point) for curve in curves.values()} == {(100, 100)}
    assert class_figures(samples_of(truths), truths, ["a"])["a"]["ap"] == pytest.approx(100)


@quick
@given(seeds)
def test_only_the_order_of_scores_matters(seed):
    truths, detections = random_scenes(seed)
    shuffled = [
        replace(found, scores=found.scores / 2).take(np.arange(len(found))[::-1]) for found in detections
    ]
    before = mean_ap(class_curves(truths, detections, CLASSES))
    assert 0 <= before <= 100
    assert mean_ap(class_curves(truths[::-1], shuffled[::-1], CLASSES)) == pytest.approx(before)


def test_coco_is_silent_and_copes_with_nothing_detected(capsys):
    figures = class_figures(samples_of([cats(A)]), [Objects.of()], ["cat", "dog"])
    assert (figures["cat"]["ap"], figures["cat"]["ap_small"], figures["cat"]["ap_large"]) == (0, 0, None)
    assert figures["dog"] == dict.fromkeys(FIGURES)
    assert capsys.readouterr().out == ""


def rescore(truths, detections, folder):
    """Our results, and what plain pycocotools makes of the files written from them."""
    stage = Stage(detections, {"all": detections})
    results = summarise_run(
        samples=samples_of(truths), tasks={"all": CLASSES}, stages=[stage], zero_shot=None, about={}
    )
    write_results(results, folder)
    truth = COCO(folder / "coco_truth.json")
    evaluation = COCOeval(truth, truth.loadRes(str(folder / "coco_results.json")), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return results, evaluation


@pytest.mark.parametrize("seed", range(4))
def test_curves_agree_with_pycocotools(seed, tmp_path):
    results, evaluation = rescore(*random_scenes(seed), tmp_path)
    ours = [results.curves[name].precision_at(evaluation.params.recThrs) for name in CLASSES]
    assert np.transpose(ours) == pytest.approx(evaluation.eval["precision"][0, :, :, 0, -1])


def test_the_written_files_give_the_twelve_figures_again(tmp_path):
    truths, detections = random_scenes(0)
    truths = [replace(truth, ignored=truth.ignored | (np.arange(len(truth)) == 3)) for truth in truths]
    results, evaluation = rescore(truths, detections, tmp_path)
    theirs = [None if value == -1 else 100 * value for value in evaluation.stats]
    assert list(results.metrics["task_free"]["coco"].values()) == pytest.approx(theirs)


@pytest.mark.parametrize("seed", range(3))
def test_coco_figures_of_crowded_scenes_with_equal_scores_are_pycocotools(seed, tmp_path, monkeypatch):
    """Some images hold over 100 detections of one class, and some hold no true box."""
    monkeypatch.setattr("det_lynx.evaluation.coco_figures.IMAGES_AT_ONCE", 3)
    rng, truths, detections = np.random.default_rng(seed), [], []
    for count in [30, 0, *rng.integers(0, 30, 6)]:
        corners, sides = rng.uniform(0, 100, (count, 2)), rng.uniform(5, 150, (count, 2))
        labels = rng.choice(CLASSES, count, p=[0.7, 0.2, 0.1]).tolist()
        ignored, crowd = rng.random((2, count)) < 0.1
        truths.append(Objects.of(np.hstack([corners, corners + sides]), labels, ignored=ignored, crowd=crowd))
        boxes = np.tile(truths[-1].boxes, (8, 1)) + np.tile(sides, (8, 2)) * rng.uniform(
            -0.3, 0.3, (8 * count, 4)
        )
        scores = rng.random(8 * count + 1).round(1)
        detections.append(Objects.of([*boxes, A], [*labels * 8, "a"], scores=scores))
    results, evaluation = rescore(truths, detections, tmp_path)
    assert list(results.metrics["task_free"]["coco"].values()) == pytest.approx(100 * evaluation.stats)


def test_scoring_takes_little_more_memory_than_the_boxes(tmp_path):
    truths, detections = [cats(A)] * 100, [cats(A, *[NOWHERE] * 99)] * 100
    samples, stages = samples_of(truths), [Stage(detections, {"all": detections})]
    tracemalloc.start()
    results = summarise_run(samples=samples, tasks={"all": ["cat"]}, stages=stages, zero_shot=None, about={})
    write_results(results, tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * 100 * 100  # bytes for each detection
