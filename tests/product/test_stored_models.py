"""Model folders as past releases wrote them. They are never regenerated: each must keep opening."""

import json
from pathlib import Path

import numpy as np
import pytest

from det_lynx import Model

STORED = Path(__file__).parent / "stored"
TOGETHER = STORED / "version-1-several-tasks"


@pytest.mark.parametrize("folder", sorted(set(STORED.iterdir()) - {TOGETHER}), ids=lambda path: path.name)
def test_a_stored_model_gives_the_boxes_it_gave(folder, settings, vit, request):
    expected = json.loads((folder / "expected.json").read_text())
    if "faster-rcnn" in folder.name:
        request.getfixturevalue("detectron2")
    model = Model(folder / "model", settings if folder.name == "version-1" else settings | {"base": str(vit)})
    assert [task.name for task in model.tasks()] == list(expected)
    for name, boxes in expected.items():
        [result] = model.predict(folder / "image.png", tasks=name, threshold=0.1)
        assert list(result.objects.labels) == boxes["labels"] != []
        np.testing.assert_allclose(result.objects.boxes, boxes["boxes"], atol=0.2)
        np.testing.assert_allclose(result.objects.scores, boxes["scores"], atol=0.01)


def test_stored_tasks_of_two_domains_find_their_objects_and_no_others(settings):
    model = Model(TOGETHER / "model", settings)
    for image, boxes in json.loads((TOGETHER / "expected.json").read_text()).items():
        [result] = model.predict(TOGETHER / image)
        assert list(result.objects.labels) == boxes["labels"]
        np.testing.assert_allclose(result.objects.boxes, boxes["boxes"], atol=1)
