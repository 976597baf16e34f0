"""The dense head: alone, beside the base's tail, under a teacher, and exported."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import tiny
from PIL import Image

from det_lynx import LynxError, Model
from det_lynx.data.media.video import video_writer
from det_lynx.data.tiles import Tiling
from det_lynx.hardware import import_onnxruntime, import_openvino
from det_lynx.store.task_file import TaskFile
from det_lynx.training import schedule


@pytest.fixture(scope="module")
def blended(tmp_path_factory, dense_settings, squares):
    """ "warm" runs both proposers, and "cool" is a dense head alone."""
    model = Model(tmp_path_factory.mktemp("blended") / "model", dense_settings)
    model.learn(squares, name="cool", classes=["blue", "green"], fast=True)
    model.learn(squares, name="warm", classes=["red", "yellow"], settings={"dense.share": 0.5})
    return model


@pytest.fixture
def no_base(blended, dense_settings, tmp_path):
    """The same model on a machine that lacks OWL-ViT."""
    (tmp_path / "empty").mkdir()
    return Model(
        shutil.copytree(blended.path, tmp_path / "model"), dense_settings | {"base": str(tmp_path / "empty")}
    )


@pytest.mark.parametrize("fast", [False, True])
def test_both_kinds_of_task_find_their_objects_together(blended, squares, tmp_path, fast):
    metrics = blended.evaluate(squares, out=tmp_path, fast=fast)
    assert min(metrics["task_free"]["per_task"].values()) > 75


def test_fast_never_loads_the_base(no_base, blended, squares, tmp_path):
    assert tiny.same(*(model.predict(squares / "val", fast=True) for model in (no_base, blended)))
    assert len(no_base.predict(squares / "val/val1.png", tasks="cool")[0].objects)
    no_base.visualize(squares / "val/val0.png", out=tmp_path / "drawn", fast=True)
    no_base.evaluate(squares, out=tmp_path / "report", fast=True)
    no_base.learn(squares, name="more", fast=True, settings={"train.steps": 2})
    with pytest.raises(LynxError, match="has no model"):
        no_base.predict(squares / "val/val0.png")


def test_fast_imports_no_library_that_it_does_not_need(blended, squares):
    command = ["predict", str(blended.path), str(squares / "val/val0.png"), "--fast", "runtime.device=cpu"]
    Model(blended.path, command[-1:]).predict(command[2], fast=True)  # which caches the graph
    program = "import atexit, sys, det_lynx.cli; atexit.register(lambda: print(*sys.modules)); "
    program += f"det_lynx.cli.main({command})"
    modules = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert "openvino" in modules
    assert not modules & {"matplotlib", "scipy", "sympy", "timm", "torchvision", "transformers"}


def test_what_fast_cannot_do_is_refused_with_the_way_out(model, blended, squares):
    with pytest.raises(LynxError, match=r"no dense head.*--name warm --replace --fast"):
        model.predict(squares / "val", fast=True)
    with pytest.raises(LynxError, match="A prompt needs OWL-ViT"):
        blended.predict(squares / "val", prompts="a dog", fast=True)
    with pytest.raises(LynxError, match="multiple of 4"):
        blended.learn(squares, name="odd", fast=True, settings={"dense.size": 50})


def test_the_command_learns_fast_and_refuses_a_setting_of_the_base(lynx, dense_settings, squares):
    given = [f"{key}={value}" for key, value in (dense_settings | {"train.steps": 2}).items()]
    command = ["learn", "model", squares, "--name", "all", "--fast"]
    assert "does not use the setting adapter.mixing" in lynx(*command, *given)[0]
    assert lynx(*command, *(one for one in given if not one.startswith("adapter")))[0] == 0
    assert "48 px, 100%" in lynx("tasks", "list", "model")[1]


def test_learn_keeps_the_proposer_that_pays_and_says_so(dense_settings, squares, tmp_path, caplog):
    model = Model(tmp_path / "model", dense_settings)
    with caplog.at_level("INFO", "det_lynx"):
        stalled = {"train.dense_rate": 1e-9, "dense.size": "auto", "train.novelty": 0.49}
        model.learn(squares, name="tail", classes="red", settings=stalled)
        stalled = {"train.novelty": 1e-9}
        model.learn(squares, name="head", classes="blue", settings=stalled)
    head, tail = model.tasks()
    assert (head.dense.share, tail.dense.share) == (1, 0)
    assert "looks at 64 px" in caplog.text and "runs the tail" in caplog.text
    assert not TaskFile.read(model.path / "tasks/head.safetensors").section(None)


def test_weak_folds_do_not_rule_out_the_dense_head_for_classes_new_to_the_base(
    dense_settings, squares, tmp_path, caplog
):
    model = Model(tmp_path / "model", dense_settings | {"train.dense_rate": 1e-9, "train.novelty": 0.5})
    with caplog.at_level("INFO", "det_lynx"):
        model.learn(squares, name="new", classes="red")
    assert 0 < model.tasks()[0].dense.share < 1
    assert "It runs both" in caplog.text


@pytest.mark.parametrize(
    ("side", "in_use", "grid"),
    [(0.3, [], 16), (0.07, [], 32), (0.01, [], 40), (0.07, [16, 24], 24), (0.3, [40], 16)],
)
def test_the_size_follows_the_boxes_and_shares_a_pass_that_is_near(side, in_use, grid):
    assert schedule.dense_grid(side, in_use) == grid


def test_it_learns_in_bf16(dense_settings, squares, tmp_path):
    model = Model(tmp_path / "model", dense_settings | {"runtime.precision": "bf16"})
    assert model.learn(squares, name="warm", classes=["red", "yellow"], fast=True).map50 > 75


def test_a_teacher_labels_images_and_video_but_no_validation_image(dense_settings, tmp_path, caplog):
    data, random = (
        tiny.make_dataset(tmp_path / "data", ["red"], train=4, per_image=1),
        np.random.default_rng(1),
    )
    footage = shutil.copytree(data / "val", tmp_path / "footage")
    (footage / "broken.jpg").write_text("no image")
    for index in range(20):
        tiny.draw_scene(["red"] * 2, random)[0].save(footage / f"{index}.png")
    with video_writer(footage / "clip.mp4", 2) as add:
        for _ in range(12):
            add(tiny.draw_scene(["red"] * 2, random)[0])
    model = Model(tmp_path / "model", dense_settings | {"train.views": 1})
    alone = model.learn(data, name="red", fast=True).path.read_bytes()
    with caplog.at_level("INFO", "det_lynx"):
        taught = model.learn(data, name="red", fast=True, unlabelled=footage, replace=True)
    assert "26 more images are model-labelled" in caplog.text and "broken.jpg" in caplog.text
    assert taught.map50 > 75 and taught.path.read_bytes() != alone
    with pytest.raises(LynxError, match="no image or video"):
        model.learn(data, name="other", unlabelled=model.path)


def test_an_exported_tiled_task_gives_the_boxes_of_predict_on_both_engines(no_base, tmp_path):
    path = no_base.path / "tasks/cool.safetensors"
    task = TaskFile.read(path)
    tiled = {"tiling": Tiling(256, 64), "image_size": (448, 256)}
    path.write_bytes(replace(task, info=task.info.model_copy(update=tiled)).to_bytes())
    scene, _ = tiny.draw_scene(list(tiny.COLOURS) * 2, np.random.default_rng(0), cells=11)
    image = scene.crop((0, 0, 168, 96)).resize((448, 256), Image.Resampling.BICUBIC)
    out = tmp_path / "model.onnx"
    options = {"tasks": "cool", "fast": True, "threshold": 0.2}
    classes, [result] = no_base.export(out, **options), no_base.predict(image, **options)
    assert len(result.objects.only(["blue", "green"]))
    compiled = import_openvino().Core().compile_model(out, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    for boxes, scores, numbers in (
        import_onnxruntime().InferenceSession(out).run(None, {"image": np.asarray(image)}),
        compiled(np.asarray(image)).to_tuple(),
    ):
        assert tuple(classes[number] for number in numbers) == result.objects.labels
        np.testing.assert_allclose(scores, result.objects.scores, atol=0.01)
        np.testing.assert_allclose(boxes * (image.size * 2), result.objects.boxes, atol=0.5)
