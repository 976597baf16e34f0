"""What is particular to Faster R-CNN: its backbone, its learned base, and Detectron2's catalogues."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import timm
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from det_lynx import LynxError, Model
from det_lynx.adapters.adapt import Adapters
from det_lynx.backbones.hub import find_checkpoint
from det_lynx.backbones.vit import Vit
from det_lynx.config import AdapterSettings
from det_lynx.proposers.faster_rcnn.jitter import jitter
from det_lynx.proposers.faster_rcnn.voting import voted
from det_lynx.proposers.protocol import Example, Proposals, Target
from det_lynx.store.model_folder import ModelFolder
from det_lynx.store.run_folder import RunFolder
from det_lynx.store.task_file import TaskFile

QUICK = {"train.steps": 2}


@pytest.fixture(scope="module")
def founded(tmp_path_factory, rcnn_settings, squares):
    model = Model(tmp_path_factory.mktemp("founded") / "model", rcnn_settings)
    lesson = model.learn(squares, name="warm", classes=["red", "yellow"])
    assert lesson.map50_before is None and lesson.map50 > 70
    return model.path


@pytest.fixture
def model(founded, rcnn_settings, tmp_path):
    return Model(shutil.copytree(founded, tmp_path / "model"), rcnn_settings)


def base_path(model):
    [path] = model.path.glob("*.base")
    return path


def test_neutral_adapters_on_q_k_and_v_give_timms_tokens(vit):
    ours, theirs = Vit(find_checkpoint(str(vit)), 96), timm.create_model(f"local-dir:{vit}", pretrained=True)
    adapter = AdapterSettings(blocks=1, layers="all", mixing=0)
    end = ours.end(adapter, lambda stage: Adapters().adapt(stage, adapter))
    gains = {name: one for name, one in end.named_parameters() if one.requires_grad}
    layers = [name.split(".")[-2] for name in gains]
    assert layers == ["q", "k", "v", "proj", "fc1", "fc2"]
    for one in gains.values():
        one.data.zero_()
    pixels = torch.randint(256, (1, 96, 96, 3), generator=torch.Generator().manual_seed(0))
    expected = theirs.eval().forward_features(ours.normalise(pixels))
    torch.testing.assert_close(end(ours(pixels)[ours.adapted(adapter).start]), expected, atol=1e-4, rtol=1e-4)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(seed=st.integers(0, 10**6), left=st.integers(0, 30), top=st.integers(0, 30), mirror=st.booleans())
def test_jitter_moves_a_box_with_its_tokens(seed, left, top, mirror):
    tokens = torch.zeros(48, 48, 1)
    tokens[top : top + 18, left : left + 12] = 1
    box, no = torch.tensor([[left, top, left + 12, top + 18]]) / 48, torch.tensor([False])
    torch.manual_seed(seed)
    moved, target = jitter(tokens, Target(box, torch.tensor([0]), no, no, ~no, torch.ones(1)), mirror=mirror)
    rows, columns, _ = (moved > 0.3).nonzero().T
    if len(target.boxes) and not target.ignored:
        seen = torch.stack([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
        torch.testing.assert_close(48 * target.boxes[0], seen.float(), atol=1.2, rtol=0)
    elif not len(target.boxes):
        assert moved.max() < 0.6


def test_regions_on_one_object_give_one_candidate_with_the_best_score():
    regions = [
        ([0.10, 0.1, 0.50, 0.5], [0.4, 0]),
        ([0.14, 0.1, 0.54, 0.5], [0.4, 0]),
        ([0.20, 0.1, 0.50, 0.5], [0.02, 0]),  # too faint to move the box
        ([0.10, 0.1, 0.50, 0.6], [0, 0.3]),  # another class
        ([1.10, 0.1, 1.20, 0.5], [0, 0]),  # outside the view
    ]
    boxes, scores = voted(Proposals(*map(torch.tensor, zip(*regions, strict=True))))
    np.testing.assert_allclose(boxes, [[0.12, 0.1, 0.52, 0.5], regions[3][0], [1, 0.1, 1, 0.5]], atol=1e-5)
    np.testing.assert_allclose(scores, [[0.4, 0], [0, 0.3], [0, 0]])


@pytest.mark.parametrize(
    ("boxes", "crowd"),
    [([], []), ([[0, 0, 0.7, 1]], [True]), ([[0, 0, 0.7, 1], [0.2, 0.3, 0.5, 0.6]], [True, False])],
    ids=["no objects", "a crowd", "an object in a crowd"],
)
def test_proposals_are_not_taught_that_a_crowd_is_background(model, boxes, crowd):
    from detectron2.utils.events import EventStorage

    proposer = model._loaded.networks().proposer
    trainer = proposer.trainer(["red"], model._config)
    tail = trainer.tail
    [patches] = tail.patches(proposer.trunk([np.zeros((96, 96, 3), np.uint8)], tail.needs))
    outputs = []
    tail.body.rpn.rpn_head.register_forward_hook(lambda _, __, output: outputs.append(output))
    flags = torch.tensor(crowd, dtype=torch.bool)
    target = Target(
        torch.tensor(boxes).view(-1, 4),
        torch.zeros(len(crowd), dtype=torch.long),
        flags,
        flags,
        torch.tensor([True]),
        torch.ones(len(crowd)),
    )
    torch.manual_seed(0)
    with EventStorage():
        loss = sum(trainer._losses(patches, target))
    [([finest, *_], _)] = outputs
    [pushes] = torch.autograd.grad(loss, finest)  # (1, anchors, 12, 12): positive where taught as background
    inside, outside = pushes[..., 3:9, 3:7], pushes[..., 11]
    assert (outside > 0).any()
    assert (inside > 0).any() == (not crowd)
    assert (inside < 0).any() == (False in crowd)


def test_neither_stage_is_taught_against_a_class_that_nobody_looked_for(model):
    proposer = model._loaded.networks().proposer
    trainer = proposer.trainer(["red", "blue"], model._config)
    [features] = proposer.trunk([np.zeros((96, 96, 3), np.uint8)], trainer.tail.needs)
    bias, objectness = (
        trainer.tail.heads.rows.cls_score.bias,
        trainer.tail.body.rpn.rpn_head.objectness_logits.bias,
    )
    bias.data[1] = 5  # every region looks blue
    no = torch.zeros(0, dtype=torch.bool)

    def pushes(labelled):
        target = Target(torch.zeros(0, 4), no.long(), no, no, torch.tensor([True, labelled]), no.float())
        loss = trainer.loss([Example(features, target)], model._config.train)
        (red, blue, _), of_anchors = torch.autograd.grad(loss, [bias, objectness])
        assert red > 0 and (blue > 0) == labelled
        return of_anchors.sum()

    assert pushes(labelled=False) < 0.9 * pushes(labelled=True)  # only the anchors under a region are spared


def test_later_tasks_leave_the_base_alone_and_hold_none_of_it(model, squares):
    before = base_path(model).read_bytes()
    later = TaskFile.read(model.learn(squares, name="cool", classes="blue", settings=QUICK).path)
    assert base_path(model).read_bytes() == before
    assert later.info.base.name == base_path(model).name
    assert later.tensors.keys() == TaskFile.read(model.path / "tasks/warm.safetensors").tensors.keys()
    assert {name.split(".")[-2] for name in later.tensors if name.endswith("weight")} == {
        *("objectness_logits", "anchor_deltas", "box_rows", "rows")
    }
    assert later.tensors["adapted.box_head.fc1.mixing"].any()


def test_a_base_file_starts_another_model_whose_tasks_fit_this_one(model, rcnn_settings, squares, tmp_path):
    other = Model(tmp_path / "other", rcnn_settings | {"base": str(base_path(model))})
    mailed = shutil.copy(other.learn(squares, name="cool", classes="blue", settings=QUICK).path, tmp_path)
    assert base_path(other).read_bytes() == base_path(model).read_bytes()
    assert model.add_task(mailed).classes == ("blue",)

    with pytest.raises(LynxError, match=f"base file {base_path(model).name} is missing"):
        Model(tmp_path / "third").add_task(mailed)
    assert not (tmp_path / "third").exists()
    shutil.copy(base_path(model), tmp_path)
    Model(tmp_path / "third").add_task(mailed)
    assert base_path(Model(tmp_path / "third")).read_bytes() == base_path(model).read_bytes()


def test_a_task_of_another_first_task_is_refused(model, rcnn_settings, squares, tmp_path):
    lesson = Model(tmp_path / "other", rcnn_settings | QUICK).learn(squares, name="cool")
    with pytest.raises(LynxError, match="needs the base faster-rcnn-"):
        model.add_task(lesson.path)


@pytest.mark.parametrize("damage", ["cut", "changed", "emptied"])
def test_a_damaged_base_is_refused(model, squares, damage):
    content = base_path(model).read_bytes()
    changed = content[:-1] + bytes([content[-1] ^ 1])
    base_path(model).write_bytes({"cut": content[:-9], "changed": changed, "emptied": b""}[damage])
    with pytest.raises(LynxError, match=r"\.base is damaged"):
        model.predict(squares / "val/val0.png")


def test_a_backbone_may_move_but_not_change(model, vit, rcnn_settings, squares, tmp_path):
    photo = squares / "val/val0.png"
    moved = Model(model.path, rcnn_settings | {"base": str(shutil.copytree(vit, tmp_path / "moved"))})
    assert tiny.same(moved.predict(photo, threshold=0), model.predict(photo, threshold=0))
    with pytest.raises(LynxError, match="is built on"):
        Model(model.path, {"base": str(tiny.make_vit(tmp_path / "new", seed=1))}).predict(photo)


def test_what_it_cannot_do_is_refused_with_the_reason(model, rcnn_settings, base, squares, tmp_path):
    with pytest.raises(LynxError, match="no text tower"):
        model.predict(squares / "val", prompts="a cat")
    with pytest.raises(LynxError, match="cannot be exported: Detectron2"):
        model.export(tmp_path / "model.onnx")
    with pytest.raises(LynxError, match="by cross-entropy"):
        model.learn(squares, name="other", settings={"head.loss": "focal"})
    for folder, change, reason in [
        (model.path, {"network.channels": 32}, "first task fixed"),
        (tmp_path / "new", {"network.size": 100}, "multiple of 16"),
        (tmp_path / "new", {"base": str(base)}, "is an OWL-ViT"),
        (tmp_path / "new", {"train.body_rate": 1e30}, "not finite"),
    ]:
        with pytest.raises(LynxError, match=reason):
            Model(folder, rcnn_settings | change).learn(squares, name="other")
    assert not (tmp_path / "new").exists()


def test_without_detectron2_owlvit_works_and_this_gives_the_install_line(vit, taught, squares, tmp_path):
    def command(*arguments):
        hidden = "import sys; sys.modules['detectron2'] = None; from det_lynx.cli import main; main()"
        return subprocess.run([sys.executable, "-c", hidden, *arguments], capture_output=True, text=True)

    assert "red" in command("predict", taught, squares / "val/val0.png", "runtime.engine=torch").stdout
    refused = command("learn", tmp_path / "model", squares, "--name=all", f"base={vit}")
    assert ".venv-detectron2/bin/det-lynx" in refused.stderr


@pytest.mark.parametrize("moment", [("task1", 4), ("task2", 4)], ids=str)
def test_an_interrupted_run_ends_with_the_same_files(rcnn_settings, squares, tmp_path, monkeypatch, moment):
    def files(output):
        recipe = {"data.root": squares, "data.tasks": "2-2", "train.steps": 6, "output": tmp_path / output}
        Model.train("demo.yaml", rcnn_settings | recipe)
        stored = [*(tmp_path / output).glob("model/*.base"), *(tmp_path / output).glob("model/tasks/*")]
        return {path.name: path.read_bytes() for path in stored}

    def interrupt(self, **entry):
        if (entry["task"], entry.get("step")) == moment:
            raise KeyboardInterrupt

    monkeypatch.setattr("det_lynx.training.loop.CHECKPOINT_SECONDS", 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "log", interrupt)
        files("resumed")
    assert files("resumed") == files("whole")


def test_detectron2s_evaluator_agrees_on_the_registered_splits(model, squares, tmp_path):
    from detectron2.data import DatasetCatalog
    from detectron2.evaluation import COCOEvaluator
    from detectron2.structures import Boxes, Instances

    data = shutil.copytree(squares, tmp_path / "data")
    label = data / "val/val0.xml"
    label.write_text(label.read_text().replace("<difficult>0", "<difficult>1"))
    tasks = [["red", "yellow"], ["blue"]]
    names = Model.register_with_detectron2(data, name="squares", tasks=tasks)
    assert names == [f"squares_task{task}_{split}" for task in (1, 2) for split in ("train", "val")]
    with pytest.raises(LynxError, match="already has a data set"):
        Model.register_with_detectron2(data, name="squares", tasks=tasks)
    later = DatasetCatalog.get("squares_task2_train")
    assert [[one["category_id"] for one in image["annotations"]] for image in later] == [[2]] * 8

    evaluator = COCOEvaluator("squares_task1_val", output_dir=tmp_path / "theirs", distributed=False)
    evaluator.reset()
    records = DatasetCatalog.get("squares_task1_val")
    assert sum(one["iscrowd"] for image in records for one in image["annotations"]) == 1
    for record in records:
        found = model.predict(record["file_name"], threshold=0)[0].objects
        instances = Instances(
            (record["height"], record["width"]),
            pred_boxes=Boxes(torch.tensor(found.boxes)),
            scores=torch.tensor(found.scores),
            pred_classes=torch.tensor([tasks[0].index(name) for name in found.labels]),
        )
        evaluator.process([record], [{"instances": instances}])
    theirs = evaluator.evaluate()["bbox"]
    model.evaluate(data, out=tmp_path / "ours")
    ours = json.loads((tmp_path / "ours/metrics.json").read_text())["task_free"]["coco"]
    assert 0 < ours["ap"] < 100
    np.testing.assert_allclose([theirs["AP"], theirs["AP50"]], [ours["ap"], ours["ap50"]], atol=0.01)


def test_two_processes_found_the_base_that_one_does(rcnn_settings, squares, tmp_path):
    recipe = rcnn_settings | {"data.root": squares, "data.tasks": "2-2", "train.steps": 3}
    Model.train("demo.yaml", recipe | {"output": tmp_path / "one"})
    given = [f"{key}={value}" for key, value in recipe.items()]
    tiny.in_two_processes("train", "--config", "demo.yaml", f"output={tmp_path / 'two'}", *given)
    one, two = (ModelFolder(tmp_path / run / "model").base_file().tensors() for run in ("one", "two"))
    for name in one:
        np.testing.assert_allclose(two[name], one[name], atol=3e-4)
