"""Model folders as past releases wrote them. They are never regenerated: each must keep opening."""

import filecmp
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny

from det_lynx import Model
from det_lynx.data.boxes import iou

STORED = Path(__file__).parent / "stored"
TOGETHER = STORED / "version-1-several-tasks"


@pytest.mark.parametrize("folder", sorted(set(STORED.iterdir()) - {TOGETHER}), ids=lambda path: path.name)
def test_a_stored_model_gives_the_boxes_it_gave(folder, settings, vit, request):
    expected = json.loads((folder / "expected.json").read_text())
    if "faster-rcnn" in folder.name:
        request.getfixturevalue("detectron2")
    model = Model(
        folder / "model",
        settings if folder.name in ("version-1", "version-2") else settings | {"base": str(vit)},
    )
    assert [task.name for task in model.tasks()] == list(expected)
    # Version 1 averaged neighbouring boxes, and could store words that lowered its scores.
    overlap, tolerance = (
        (0.6, 0.04) if folder.name in ("version-1", "version-1-faster-rcnn") else (0.98, 0.01)
    )
    for name, boxes in expected.items():
        [result] = model.predict(folder / "image.png", tasks=name, threshold=0.1)
        assert list(result.objects.labels) == boxes["labels"] != []
        assert iou(result.objects.boxes, np.array(boxes["boxes"])).diagonal().min() > overlap
        np.testing.assert_allclose(result.objects.scores, boxes["scores"], atol=tolerance)


def test_a_stored_version_2_model_runs_fast_and_is_updated(settings, squares, tmp_path):
    model = Model(shutil.copytree(STORED / "version-2/model", tmp_path / "model"), settings)
    [before] = model.predict(STORED / "version-2/image.png", fast=True)
    assert sorted(before.objects.labels) == ["azure", "yellow"]
    lesson = model.learn(squares, name="warm", classes="red", update=True, settings={"train.steps": 5})
    assert lesson.applied and lesson.map50 > 80


def test_stored_tasks_find_their_objects_and_stay_quiet_on_another_domain(settings):
    model = Model(TOGETHER / "model", settings)
    for image, boxes in json.loads((TOGETHER / "expected.json").read_text()).items():
        found = model.predict(TOGETHER / image)[0].objects.only(boxes["labels"])
        assert list(found.labels) == boxes["labels"]
        np.testing.assert_allclose(found.boxes, boxes["boxes"], atol=1)
    alone, together = (model.predict(TOGETHER / "night.png", tasks=tasks)[0] for tasks in ("warm", ()))
    assert "red" in alone.objects.labels and "red" not in together.objects.labels


def test_a_stored_task_mixes_with_a_new_one_and_its_file_stays(settings, tmp_path):
    model = Model(shutil.copytree(TOGETHER / "model", tmp_path / "model"), settings)
    for name in ("cool", "night"):
        model.remove_task(name)
    before = model.predict(TOGETHER / "day0.png")
    model.learn(tiny.make_dataset(tmp_path / "night", ["blue"], background=(200, 10, 60)), name="new")
    assert tiny.same(model.predict(TOGETHER / "day0.png"), before)
    assert set(model.predict(TOGETHER / "night.png")[0].objects.labels) == {"blue"}
    assert filecmp.cmp(
        *(folder / "tasks/warm.safetensors" for folder in (model.path, TOGETHER / "model")), shallow=False
    )
