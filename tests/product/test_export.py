import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tiny
from PIL import Image

from det_lynx import LynxError, Model
from det_lynx.data.tiles import Tiling
from det_lynx.hardware import import_onnxruntime
from det_lynx.store.task_file import TaskFile


@pytest.fixture(scope="module")
def several(tmp_path_factory, taught, settings, squares):
    """Tasks of three shapes, a shared class and a foreign domain, and images of both domains."""
    folder = tmp_path_factory.mktemp("several")
    night = tiny.make_dataset(folder / "night", ["blue"], background=(200, 10, 60))
    model = Model(shutil.copytree(taught, folder / "model"), settings)
    deeper = {"adapter.blocks": 2, "adapter.layers": "all", "adapter.kind": "lora", "train.novelty": 0.8}
    model.learn(squares, name="mixed", classes=["red", "green"], settings=deeper)
    model.learn(night, name="night", settings={"adapter.kind": "none"})
    model.add_task(Path(__file__).parent / "stored/version-1-several-tasks/model/tasks/cool.safetensors")
    model.add_task(Path(__file__).parent / "stored/version-2/model/tasks/warm.safetensors", name="both")
    paths = [*sorted(squares.glob("val/*.png")), *sorted(night.glob("val/*.png"))[:3]]
    return model, [*map(Image.open, paths), Image.new("RGB", (96, 96), "grey")]


@pytest.mark.parametrize(
    "options", [{}, {"tasks": "both", "prompts": ["a dog"], "threshold": 0.02}], ids=["all", "chosen"]
)
def test_onnx_runtime_gives_the_boxes_of_predict(several, tmp_path, options):
    model, images = several
    classes = model.export(tmp_path / "model.onnx", **options)
    assert [path.name for path in tmp_path.iterdir()] == ["model.onnx"]
    assert b"det_lynx/" not in (tmp_path / "model.onnx").read_bytes()  # no path of this machine
    session = import_onnxruntime().InferenceSession(tmp_path / "model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == classes

    results = model.predict(images, **options)
    assert sum(len(result.objects) for result in results) >= 8
    for image, result in zip(images, results, strict=True):
        boxes, scores, numbers = session.run(None, {"image": np.asarray(image)})
        assert len(boxes) == len(result.objects)
        np.testing.assert_allclose(scores, result.objects.scores, atol=3e-3)
        for box, number in zip(boxes * 96, numbers, strict=True):  # near ties may change places
            assert np.abs(result.objects.only([classes[number]]).boxes - box).max(axis=1).min() < 0.1


def test_a_tiled_task_is_refused(model, tmp_path):
    path = model.path / "tasks/warm.safetensors"
    task = TaskFile.read(path)
    path.write_bytes(replace(task, info=task.info.model_copy(update={"tiling": Tiling(384, 0)})).to_bytes())
    with pytest.raises(LynxError, match=r"warm cannot be exported.*tiles"):
        model.export(tmp_path / "model.onnx")


@pytest.mark.parametrize(("name", "message"), [("mine.onnx", "already exists"), ("mine.txt", "model.onnx")])
def test_export_replaces_no_file_unasked(model, tmp_path, name, message):
    (tmp_path / name).write_text("mine")
    with pytest.raises(LynxError, match=message):
        model.export(tmp_path / name)
    assert (tmp_path / name).read_text() == "mine"
