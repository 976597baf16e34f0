import json
from pathlib import Path

import numpy as np
import pytest

from det_lynx.data.records import Objects, Sample
from det_lynx.evaluation.results import Pass, Stage, summarise_run, write_results

BOXES = {"cat": [0, 0, 10, 10], "dog": [20, 0, 30, 10], "犬": [40, 0, 50, 10]}


def seen(*names, false_alarms=()):
    """One image's detections; the false alarms outrank the hits."""
    boxes = [BOXES[name] for name in names] + [[80, 0, 90, 10]] * len(false_alarms)
    return [Objects.of(boxes, [*names, *false_alarms], scores=[0.5] * len(names) + [0.9] * len(false_alarms))]


def summarise(tasks, *stages, zero_shot=None):
    samples = [Sample(Path("a.jpg"), "a.jpg", 100, 10, Objects.of(list(BOXES.values()), list(BOXES)))]
    return summarise_run(
        samples=samples, tasks=tasks, stages=stages, zero_shot=zero_shot, about={"images": 1}
    )


def test_forgetting_is_the_best_earlier_figure_minus_the_last():
    alone = {"1": seen("cat"), "2": seen("dog"), "3": seen("犬")}
    metrics = summarise(
        {"1": ["cat"], "2": ["dog"], "3": ["犬"]},
        Stage(seen("cat"), {"1": alone["1"]}),
        Stage(seen("cat", "dog", false_alarms=["cat", "dog"]), {"1": alone["1"], "2": alone["2"]}),
        Stage(seen("dog", "犬"), alone),
    ).metrics
    assert metrics["task_free"]["matrix"] == {
        "1": {"1": 100},
        "2": {"1": 50, "2": 50},
        "3": {"1": 0, "2": 100, "3": 100},
    }
    assert metrics["task_free"]["forgetting"] == {"per_task": {"1": 100, "2": -50, "3": None}, "mean": 25}
    assert metrics["task_free"]["map50"] == pytest.approx(200 / 3)
    assert (metrics["task_aware"]["map50"], metrics["task_aware"]["forgetting"]["mean"]) == (100, 0)


def test_a_shared_class_counts_once_and_its_tasks_do_not_duplicate_each_other():
    alone = {"pets": seen("cat", "dog"), "cats": seen("cat", false_alarms=["cat"])}
    metrics = summarise({"pets": ["cat", "dog"], "cats": ["cat"]}, Stage(seen("cat", "dog"), alone)).metrics
    aware = metrics["task_aware"]
    assert aware["per_task"] == {"pets": 100, "cats": 50}
    assert aware["per_class"] == {"cat": 75, "dog": 100}
    assert [aware["map50"], aware["map50_11point"], aware["coco"]["ap"]] == pytest.approx([87.5] * 3)
    assert aware["matrix"] is aware["forgetting"] is metrics["zero_shot"] is None


def test_only_the_tasks_classes_are_scored_and_written(tmp_path):
    everything = seen("cat", "dog", "犬")
    results = summarise(
        {"one": ["犬", "unicorn"]},
        Stage(everything, {"one": everything}, {"one": np.array([[0.5, 0.25, 1]])}),
        zero_shot=Pass(seen(), {}),
    )
    write_results(results, tmp_path)
    files = {path.name: json.loads(path.read_bytes()) for path in tmp_path.iterdir()}
    metrics = files["metrics.json"]
    assert metrics == results.metrics
    assert metrics["about"] == {"images": 1}
    assert metrics["task_free"]["per_class"] == {"犬": 100, "unicorn": None}
    assert [metrics["task_aware"][key] for key in ("iou", "giou", "class_accuracy")] == [50, 25, 100]
    assert (metrics["zero_shot"]["map50"], metrics["zero_shot"]["iou"]) == (0, None)
    assert len(files["coco_results.json"]) == len(files["coco_truth.json"]["annotations"]) == 1


def test_the_last_stage_must_hold_every_task():
    with pytest.raises(ValueError, match="last stage"):
        summarise({"1": ["cat"], "2": ["dog"]}, Stage(seen("cat"), {"1": seen("cat")}))
