"""`learn --update`, for each kind of tail."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch

from det_lynx import LynxError, Model
from det_lynx.store.model_folder import ModelFolder
from det_lynx.store.task_file import TaskFile, in_section
from det_lynx.verifier.naming import SHARPNESS
from det_lynx.verifier.scenes import SLOTS, Scenes

NIGHT = (200, 10, 60)


@pytest.fixture(scope="module", params=["both", "fast", "faster_rcnn"])
def first(request, tmp_path_factory, squares):
    """A model's folder with "warm", its settings, and the options that it was learned with."""
    fixture = "rcnn_settings" if request.param == "faster_rcnn" else "dense_settings"
    settings = request.getfixturevalue(fixture) | ({"dense.share": 0.5} if request.param == "both" else {})
    path, options = tmp_path_factory.mktemp("first") / "model", {"fast": request.param == "fast"}
    if request.param == "faster_rcnn":  # a base that saw two flat colours proposes no third
        Model(path, settings).learn(squares, name="base")
        Model(path).remove_task("base")
    Model(path, settings).learn(squares, name="warm", classes=["red", "yellow"], **options)
    hold = 8 if request.param == "faster_rcnn" else 3  # the tiny one learns at several times the real rates
    return path, settings | {"train.steps": 60, "train.hold": hold}, options


@pytest.fixture
def update(first, tmp_path):
    model = Model(shutil.copytree(first[0], tmp_path / "model"), first[1])

    def run(data, **options):
        return model.learn(data, name="warm", update=True, **first[2], **options)

    run.model, run.file = model, model.path / "tasks/warm.safetensors"
    return run


def aps(lesson, when):
    return {one.name: getattr(one, f"ap_{when}") for one in lesson.classes}


def test_a_class_is_added_and_the_old_ones_stay(first, update, squares, tmp_path):
    shutil.copy(update.file, other := update.file.with_stem("other"))
    update.model.edit_task("other", rename={"red": "a", "yellow": "b"})
    before, others = update.file.read_bytes(), other.read_bytes()
    settings = {"train.steps": 120} | ({"train.hold": 1} if first[1]["dense.enabled"] else {})  # the default
    lesson = update(tiny.make_dataset(tmp_path / "new", ["blue"], seed=1), val=squares, settings=settings)
    assert lesson.applied and aps(lesson, "after")["blue"] > 60
    assert all(
        aps(lesson, "after")[name] > aps(lesson, "before")[name] - 10 > 50 for name in ("red", "yellow")
    )
    assert [one.action for one in update.model.tasks()[1].versions] == ["learned", "updated"]
    assert other.read_bytes() == others
    update.model.undo_task("warm")
    assert update.file.read_bytes() == before


@pytest.mark.parametrize("verifier", [True, False])
def test_an_added_class_leaves_a_lone_old_one_its_objects(verifier, dense_settings, tmp_path):
    """A softmax over one class has no curvature, and the new images show only the new class."""
    model = Model(tmp_path / "model", dense_settings | {"verifier.enabled": verifier})
    model.learn(tiny.make_dataset(tmp_path / "old", ["red"], seed=2), name="lone", fast=True)
    new = tiny.make_dataset(tmp_path / "new", ["blue"], seed=1)
    model.learn(new, name="lone", update=True, fast=True, settings={"train.steps": 120})
    random = np.random.default_rng(0)
    for name in ("red", "blue"):
        found = model.predict([tiny.draw_scene([name], random)[0] for _ in range(12)])
        best = [one.objects.labels[0] for one in found if len(one.objects)]
        assert best.count(name) >= 10


def test_an_update_is_heard_by_a_verifier_that_had_no_trust_in_the_names(dense_settings, squares, tmp_path):
    model = Model(tmp_path / "model", dense_settings)
    model.learn(squares, name="warm", classes=["red", "yellow"], fast=True)
    file = TaskFile.read(model.path / "tasks/warm.safetensors")
    info = file.info.model_dump()
    info["dense"]["verifier"]["trust"] |= {"naming_proposer": 0, "naming_verifier": 0}
    ModelFolder(model.path).add(TaskFile(file.info.model_validate(info), file.tensors), replace=True)
    options = {"classes": ["red", "yellow"], "settings": {"train.steps": 1}}
    lesson = model.learn(squares, name="warm", update=True, fast=True, **options)
    assert lesson.map50 > max(90, lesson.map50_before + 10)


def test_new_crops_dilute_what_was_chosen_for_the_old_ones(dense_settings, squares, tmp_path):
    model, options = Model(tmp_path / "model", dense_settings), {"name": "warm", "classes": ["red", "yellow"]}
    model.learn(squares, **options, settings={"train.steps": 10})
    first = TaskFile.read(path := model.path / "tasks/warm.safetensors")
    info = first.info.model_dump()
    info["verifier"]["trust"] |= {"naming_proposer": 0.1, "naming_verifier": 0}
    info["verifier"]["shrinkage"] = 0.6
    first = TaskFile(first.info.model_validate(info), first.tensors)
    ModelFolder(model.path).add(first, replace=True)
    model.learn(squares, **options, update=True, force=True, settings={"train.steps": 1})
    second = TaskFile.read(path)
    trust = second.info.verifier.trust
    assert trust.naming_proposer == 0.1 and 0.3 < trust.naming_verifier / SHARPNESS < 0.7
    before, after = (one.tensors["verifier.counts"].sum() for one in (first, second))
    assert after > 1.5 * before and second.info.verifier.shrinkage == pytest.approx(0.6 * before / after)


@pytest.fixture(scope="module")
def good_and_poor(dense_settings, squares, tmp_path_factory):
    """Two tasks that run the tail alone, as the user asked."""
    model = Model(tmp_path_factory.mktemp("unused") / "model", dense_settings | {"dense.share": 0})
    options = {"name": "warm", "classes": ["red", "yellow"], "replace": True}
    return model.path, {
        quality: TaskFile.read(model.learn(squares, **options, settings={"train.steps": steps}).path)
        for quality, steps in (("good", 120), ("poor", 1))
    }


@pytest.mark.parametrize(
    ("tail", "head", "asked", "share"),
    [("poor", "good", False, 0.25), ("poor", "good", True, 0), ("good", "poor", False, 0)],
)
def test_an_unused_dense_head_runs_once_it_clearly_helps(
    tail, head, asked, share, good_and_poor, dense_settings, tmp_path
):
    model, files = Model(shutil.copytree(good_and_poor[0], tmp_path / "m"), dense_settings), good_and_poor[1]
    info = files[tail].info if asked else files[tail].info.model_copy(update={"versions": ()})
    tensors = files[tail].tensors | in_section("dense", files[head].section("dense"))
    ModelFolder(model.path).add(TaskFile(info, tensors), replace=True)
    new = tiny.make_dataset(tmp_path / "new", ["red", "yellow"], seed=3)
    lesson = model.learn(new, name="warm", update=True, force=True, settings={"train.steps": 1})
    assert TaskFile.read(lesson.path).info.dense.share == share


def test_empty_images_silence_a_scene(first, update, squares, tmp_path):
    """Its orange squares are taken for the task's own."""
    random, (folder, kept) = np.random.default_rng(2), (tmp_path / "empty", [])
    folder.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(tiny.COLOURS, "orange", (230, 110, 30))
        for index in range(12):
            tiny.draw_scene(["orange"] * 2, random)[0].save(folder / f"{index}.png")
            kept.append(tiny.draw_scene(["orange"] * 2, random)[0])
    before = sum(len(one.objects) for one in update.model.predict(kept))
    # A tiny random ViT can hardly tell orange from red, so a head on it alone needs a firm hold.
    firm = {"train.hold": 8} if first[2]["fast"] else {}
    lesson = update(folder, classes=["red", "yellow"], val=squares, settings=firm)
    assert sum(len(one.objects) for one in update.model.predict(kept)) <= before / 2 and before >= 6
    assert lesson.map50 > lesson.map50_before - 10


def test_the_verifier_counts_add_up_and_the_file_does_not_grow(update, squares, tmp_path):
    def true_crops():
        tensors = TaskFile.read(update.file).tensors
        return sum(one[:, :-1].sum() for name, one in tensors.items() if name.endswith("verifier.counts"))

    data = tiny.make_dataset(tmp_path / "new", ["red", "yellow"], train=3, seed=3) / "train"
    crops, sizes = [true_crops()], set()
    for _ in range(3):
        lesson = update(data, settings={"train.steps": 0})
        crops.append(true_crops())
        sizes.add(update.file.stat().st_size)
    assert lesson.map50 is None and len(sizes) == 1
    assert np.diff(crops).min() >= 6 and np.ptp(np.diff(crops)) <= 2


def test_a_clearly_worse_update_is_saved_only_by_force(first, update, squares, tmp_path):
    swapped, before = shutil.copytree(squares / "train", tmp_path / "swapped"), update.file.read_bytes()
    for path in swapped.glob("*.xml"):
        text = path.read_text()
        path.write_text(
            text.replace(">red<", ">x<").replace(">green<", ">red<").replace(">blue<", ">yellow<")
        )
    harmful = {"train.hold": 1e-6} | ({"train.steps": 200} if first[2]["fast"] else {})
    options = {"classes": ["red", "yellow"], "val": squares / "val", "settings": harmful}
    lesson = update(swapped, **options)
    assert not lesson.applied and lesson.change.high < 0 and update.file.read_bytes() == before
    assert update(swapped, force=True, **options).applied and update.file.read_bytes() != before


def test_an_edited_task_is_updated_under_its_new_names(update, squares, tmp_path):
    update.model.edit_task("warm", rename={"red": "blue", "yellow": "blue"})
    update(
        tiny.make_dataset(tmp_path / "new", ["blue", "green"], seed=1) / "train", settings={"train.steps": 5}
    )
    update.model.edit_task("warm", drop="blue")
    update(tmp_path / "new/train", settings={"train.steps": 5})
    [task] = update.model.tasks()
    assert (task.classes, task.outputs) == (("green", "blue"), (None, None, "green", "blue"))


def test_what_cannot_be_updated_says_what_to_do(model, squares):
    model.add_task(Path(__file__).parent / "stored/version-1-several-tasks/model/tasks/cool.safetensors")
    for options, message in [
        ({"name": "cool"}, "--name cool --replace"),
        ({"name": "absent"}, "has no task 'absent'"),
        ({"fast": True}, "no dense head"),
        ({"replace": True}, "takes no --replace"),
        ({"unlabelled": squares}, "takes no --unlabelled"),
        ({"settings": {"adapter.kind": "lora"}}, "keeps the task's adapter.kind=spectral"),
        ({"update": False, "force": True}, "goes with --update"),
    ]:
        with pytest.raises(LynxError, match=message):
            model.learn(squares, **{"name": "warm", "update": True} | options)


def test_a_new_camera_gets_a_scene_of_its_own_and_empty_images_get_none(model, tmp_path):
    def scenes():
        return np.count_nonzero(
            TaskFile.read(model.path / "tasks/warm.safetensors").tensors["verifier.scene_counts"]
        )

    night = tiny.make_dataset(tmp_path / "night", ["yellow"], train=4, background=NIGHT) / "train"
    model.learn(night, name="warm", classes="red", update=True, settings={"train.steps": 1})
    assert scenes() == 1
    model.learn(night, name="warm", update=True, settings={"train.steps": 1})
    assert scenes() == 2


def test_scenes_keep_their_sum_in_a_fixed_size():
    lessons = torch.randn(SLOTS + 3, 5, 8, generator=torch.Generator().manual_seed(0))
    scenes = Scenes.of(lessons[0])
    for views in lessons[1:]:
        scenes = scenes.with_more(views)
    assert scenes.means.shape == (SLOTS, 8)
    torch.testing.assert_close(scenes.counts @ scenes.means, lessons.sum(dim=(0, 1)))
