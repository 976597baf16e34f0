"""Learning, sharing and removing tasks, through the Python object."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from PIL import Image
from safetensors.numpy import save_file
from sklearn.datasets import load_sample_image

from det_lynx import LynxError, Model
from det_lynx.data.boxes import iou
from det_lynx.data.formats.opening import open_dataset
from det_lynx.data.tiles import Tiling
from det_lynx.inference.tasks import Task
from det_lynx.store import task_file
from det_lynx.store.task_file import TaskFile


def everything(model, source, **options):
    return model.predict(source, threshold=0, **options)


def test_learn_reports_each_class_before_and_after(model, squares):
    lesson = model.learn(squares, name="mixed", classes=["red", "blue"])
    red, blue = lesson.classes
    assert red.ap_before > 80  # the earlier task knows it
    assert blue.ap_before < 50 < 80 < blue.ap_after
    assert (blue.training_boxes, blue.validation_boxes, blue.has_too_few_boxes) == (8, 4, True)


def test_default_thresholds_give_the_true_objects(model, squares):
    samples = open_dataset(squares).splits["val"]
    for sample, result in zip(samples, model.predict([sample.path for sample in samples]), strict=True):
        assert sorted(result.objects.labels) == sorted(sample.objects.only(["red", "yellow"]).labels)


def test_raw_outputs_are_bit_identical_after_later_tasks_train(model, squares):
    image = Image.open(squares / "val/val0.png")

    def raw():
        task = Task.load(model._loaded.networks(), TaskFile.read(model.path / "tasks/warm.safetensors"))
        return tiny.proposals(task, image)

    before = raw()
    for kind in ("spectral", "lora", "full"):
        model.learn(
            squares, name=kind, settings={"adapter.kind": kind, "adapter.blocks": 2, "train.steps": 5}
        )
    assert all(map(torch.equal, before, raw()))


@pytest.mark.parametrize("blocks", [0, 2])
def test_sharing_and_removing_a_task_of_another_depth(model, squares, settings, tmp_path, blocks):
    photos, before = squares / "val", everything(model, squares / "val")
    deeper = {"adapter.blocks": blocks, "adapter.layers": "all"}
    lesson = model.learn(squares, name="cool", classes=["blue", "green"], settings=deeper)
    assert tiny.same(everything(model, photos, tasks="warm"), before)

    other = Model(tmp_path / "other", settings)
    other.add_task(lesson.path)
    assert tiny.same(everything(other, photos), everything(model, photos, tasks="cool"))
    other.add_task(model.path / "tasks/warm.safetensors")
    assert tiny.same(everything(other, photos), everything(model, photos))

    assert not tiny.same(everything(model, photos), before)
    model.remove_task("cool")
    assert tiny.same(everything(model, photos), before)


def test_a_class_taught_twice_is_one_class_and_others_keep_their_boxes(model, squares, tmp_path):
    model.learn(squares, name="again", classes="red")
    renamed = shutil.copytree(squares, tmp_path / "renamed")
    for path in renamed.glob("*/*.xml"):
        path.write_text(path.read_text().replace(">red<", ">tomato<"))
    model.learn(renamed, name="food", classes="tomato")
    [result] = model.predict(squares / "val/val0.png")
    assert sorted(result.objects.labels) == ["red", "tomato"]
    assert iou(result.objects.boxes, result.objects.boxes).min() > 0.5


def test_with_the_real_verifier_a_lone_task_is_quiet_on_foreign_images(settings, tmp_path):
    data = tiny.make_dataset(tmp_path / "data", ["red"], train=8, val=2, per_image=1)
    model = Model(tmp_path / "model", {key: settings[key] for key in settings if key != "verifier.base"})
    model.learn(data, name="verified")
    model.learn(data, name="bare", settings={"verifier.enabled": False})
    foreign = load_sample_image("flower.jpg")
    assert len(model.predict(foreign, tasks="bare")[0].objects) > 0
    assert len(model.predict(foreign, tasks="verified")[0].objects) == 0
    assert [one.objects.labels for one in model.predict(data / "val", tasks="verified")] == [("red",)] * 2


def test_images_with_no_object_teach_what_to_ignore(settings, tmp_path):
    data = tiny.make_dataset(tmp_path / "data", ["red"], per_image=1)
    empty = tiny.make_dataset(tmp_path / "empty", ["red"], per_image=0, background=(200, 30, 90))

    def false_alarm(name):
        model = Model(tmp_path / name, settings)
        model.learn(data, name="red")
        return max(result.objects.scores.max() for result in everything(model, empty / "val"))

    without = false_alarm("without")
    shutil.copytree(empty / "train", data / "train" / "empty")
    assert false_alarm("with") < without / 2


def test_crowded_images_are_learned_on_tiles_and_the_task_records_it(settings, tmp_path):
    data = tiny.make_dataset(tmp_path / "data", ["red"], train=1, val=1, per_image=170, cells=16, cell=48)
    model = Model(tmp_path / "model", settings | {"train.steps": 3})
    model.learn(data, name="tiled")
    model.learn(data, name="whole", settings={"train.tiles": False})
    assert Model.check(data).tiling
    assert [task.tiling for task in model.tasks()] == [Model.check(data).tiling, None]


def test_predict_follows_a_tasks_tiles(model, squares):
    """Four scenes joined into one image, with a tile on each, give each scene's own boxes."""
    scenes = [Image.open(squares / f"val/val{index}.png").resize((384, 384)) for index in range(4)]
    joined, expected = Image.new("RGB", (768, 768)), []
    for scene, corner in zip(scenes, [(0, 0), (384, 0), (0, 384), (384, 384)], strict=True):
        joined.paste(scene, corner)
        expected.extend(model.predict(scene)[0].objects.boxes + corner * 2)
    path = model.path / "tasks/warm.safetensors"
    task = TaskFile.read(path)
    path.write_bytes(replace(task, info=task.info.model_copy(update={"tiling": Tiling(384, 0)})).to_bytes())
    assert len(expected) == 4
    assert iou(np.array(expected), model.predict(joined)[0].objects.boxes).max(axis=1).min() > 0.99


def test_one_image_and_any_class_name_can_be_learned(settings, tmp_path):
    name = "très <long> = a/b 犬 " * 5 + "end"
    data = tiny.make_dataset(tmp_path / "data", ["red"], train=1, val=0, per_image=1)
    label = data / "train/train0.xml"
    label.write_text(label.read_text().replace("red", name.replace("<", "&lt;")), encoding="utf-8")
    model = Model(tmp_path / "model", settings | {"train.views": "auto"})
    lesson = model.learn(data, name="one")
    assert lesson.map50 is None
    assert set(everything(model, data / "train/train0.png")[0].objects.labels) == {name}


def test_a_name_is_used_once_unless_replaced(model, squares):
    for name in ("warm", "WARM"):
        with pytest.raises(LynxError, match="already has a task 'warm'"):
            model.learn(squares, name=name)
    model.predict(squares / "val/val0.png")
    model.learn(squares, name="warm", classes="green", replace=True)
    assert set(everything(model, squares / "val/val0.png")[0].objects.labels) == {"green"}


@pytest.mark.parametrize("name", ["", "..", "../up", "/top", "a/b", "a\\b", ".hidden", "a\n", "x" * 51])
def test_a_task_name_cannot_leave_the_folder(model, squares, tmp_path, name):
    task = TaskFile.read(model.path / "tasks/warm.safetensors")
    sent = tmp_path / "sent.safetensors"
    sent.write_bytes(replace(task, info=task.info.model_copy(update={"name": name})).to_bytes())
    before = set(tmp_path.rglob("*"))
    for attempt in (
        lambda: model.learn(squares, name=name),
        lambda: model.add_task(sent),
        lambda: model.remove_task(name),
    ):
        with pytest.raises(LynxError, match=r"cannot name a task|has no task"):
            attempt()
    assert set(tmp_path.rglob("*")) == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-100],
        lambda content: content[:-1] + bytes([content[-1] ^ 1]),
        lambda content: content.replace(b"yellow", b"yelloW"),
    ],
    ids=["empty", "cut", "a tensor's bit", "a class name"],
)
def test_a_damaged_task_is_refused_by_name_and_can_be_replaced(model, squares, damage, caplog):
    path = model.path / "tasks/broken.safetensors"
    path.write_bytes(damage((model.path / "tasks/warm.safetensors").read_bytes()))
    for attempt in (
        lambda: model.predict(squares / "val"),
        lambda: model.add_task(path, name="new"),
    ):
        with pytest.raises(LynxError, match=r"broken\.safetensors.* damaged"):
            attempt()
    assert [task.name for task in model.tasks()] == ["warm"]
    assert "broken.safetensors" in caplog.text
    model.learn(squares, name="broken", replace=True, settings={"train.steps": 1})
    assert [task.name for task in model.tasks()] == ["broken", "warm"]
    model.remove_task("broken")
    assert [task.name for task in model.tasks()] == ["warm"]


def test_files_that_are_no_task_of_this_model_are_refused(model, squares, settings, tmp_path, monkeypatch):
    save_file({"weight": np.zeros(3)}, tmp_path / "plain.safetensors")
    with pytest.raises(LynxError, match="not a det-lynx task file"):
        model.add_task(tmp_path / "plain.safetensors")

    other = settings | {"base": str(tiny.make_base(tmp_path / "other-base", seed=1)), "train.steps": 1}
    foreign = Model(tmp_path / "other", other).learn(squares, name="foreign").path
    with pytest.raises(LynxError, match=r"foreign\.safetensors needs the base .*other-base"):
        model.add_task(foreign)
    with pytest.raises(LynxError, match="is built on"):
        Model(model.path, other).predict(squares / "val")

    with monkeypatch.context() as patch:
        patch.setattr(task_file, "FORMAT_VERSION", 3)
        (tmp_path / "newer.safetensors").write_bytes(TaskFile.read(foreign).to_bytes())
    with pytest.raises(LynxError, match=r"format version 3.*Upgrade"):
        model.add_task(tmp_path / "newer.safetensors")


def test_tensors_that_do_not_fit_their_settings_are_refused(model, squares):
    path = model.path / "tasks/warm.safetensors"
    task = TaskFile.read(path)
    path.write_bytes(replace(task, tensors=task.adapters).to_bytes())
    with pytest.raises(LynxError, match=r"'warm' is damaged.*queries\.scout"):
        model.predict(squares / "val")


def test_predict_at_threshold_0_gives_what_evaluate_scores(model, squares, tmp_path):
    model.learn(squares, name="cool", classes=["red", "blue"])
    model.evaluate(squares, out=tmp_path / "report")
    scored = json.loads((tmp_path / "report/coco_results.json").read_text())
    results = everything(model, [sample.path for sample in open_dataset(squares).splits["val"]])
    assert [one["score"] for one in scored] == pytest.approx(
        [s for one in results for s in one.objects.scores], abs=1e-6
    )


def test_a_task_needs_the_verifier_that_it_was_learned_with(model, settings, squares, tmp_path):
    other = settings | {
        "verifier.base": str(tiny.make_vit(tmp_path / "vit", 1, patch_size=4)),
        "train.steps": 1,
    }
    foreign = Model(tmp_path / "other", other).learn(squares, name="foreign").path
    for attempt in (
        lambda: model.add_task(foreign),
        lambda: Model(model.path, other).predict(squares / "val"),
    ):
        with pytest.raises(LynxError, match="needs the verifier"):
            attempt()
    del other["verifier.base"]
    Model(model.path, other).learn(squares, name="later")
    assert len({task.verifier.base for task in model.tasks()}) == 1


def test_without_a_verifier_a_task_stores_none_and_others_leave_it_alone(model, squares):
    lesson = model.learn(squares, name="plain", classes="blue", settings={"verifier.enabled": False})
    assert not [name for name in TaskFile.read(lesson.path).tensors if name.startswith("verifier")]
    together = [
        replace(one, objects=one.objects.only(["blue"])) for one in everything(model, squares / "val")
    ]
    assert tiny.same(together, everything(model, squares / "val", tasks="plain"))


def test_a_task_learned_in_bf16_works_in_fp32(settings, squares, tmp_path):
    lesson = Model(tmp_path / "model", settings | {"runtime.precision": "bf16"}).learn(squares, name="all")
    metrics = Model(tmp_path / "model", settings).evaluate(squares, out=tmp_path / "report")
    assert lesson.map50 > 80
    assert metrics["task_free"]["map50"] == pytest.approx(lesson.map50, abs=2)


def test_evaluate_scores_all_of_an_unsplit_folder_unless_a_task_learned_from_it(model, squares, tmp_path):
    def scored(split):
        folder = shutil.copytree(squares / split, tmp_path / f"{split}-copy" / "photos")
        return model.evaluate(folder, out=folder.with_name("report"))["about"]["images"]

    assert scored("val") == 8
    assert scored("train") < 16 / 2
