"""The real networks on a sample, with the defaults. It takes minutes, so only `make accuracy` runs it."""

import os
from pathlib import Path

import pytest

from det_lynx import Model

pytestmark = pytest.mark.accuracy


def test_look_alikes_in_three_tasks_and_a_lone_task_on_foreign_images(tmp_path):
    data = Path(os.environ["DET_LYNX_TEST_DATA"])
    tasks = [["ace", "jack"], ["king", "nine"], ["queen", "ten"]]
    metrics = Model.train(
        "voc_4task.yaml", {"data.root": data / "cards", "data.tasks": tasks, "output": tmp_path}
    )
    assert metrics["task_free"]["map50"] > 90
    assert metrics["task_aware"]["forgetting"]["mean"] == 0
    assert metrics["about"]["largest_task_bytes"] < 2e6
    fast = Model(tmp_path / "model").evaluate(data / "cards", out=tmp_path / "fast", fast=True)
    assert fast["task_free"]["map50"] > 83
    foreign = Model(tmp_path / "model").predict(
        sorted((data / "aquarium").rglob("*.jpg"))[::8], tasks="task1"
    )
    assert sum(bool(len(result.objects)) for result in foreign) <= 0.05 * len(foreign)
