"""What holds for every proposer, through the interfaces that users call."""

import json
import shutil
from dataclasses import replace

import pytest
import tiny
import torch
from PIL import Image

from det_lynx import LynxError, Model
from det_lynx.data.formats.opening import open_dataset
from det_lynx.evaluation.mistakes import tally
from det_lynx.proposers.protocol import Example, Target
from det_lynx.store.task_file import TaskFile


@pytest.fixture(scope="module", params=["settings", "rcnn_settings"], ids=["owlvit", "faster_rcnn"])
def own(request):
    """Each proposer's settings."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def run(own, squares, tmp_path_factory):
    """task1 has blue and green, and task2 red and yellow."""
    output = tmp_path_factory.mktemp("run")
    recipe = {"data.root": squares, "data.tasks": "2-2", "output": output}
    if "network.size" in own:  # a half-trained Faster R-CNN's second boxes come and go with a CPU's rounding
        recipe["train.steps"] = 2 * own["train.steps"]
    Model.train("demo.yaml", own | recipe)
    return output


@pytest.fixture
def model(run, own, tmp_path):
    return Model(shutil.copytree(run / "model", tmp_path / "model"), runtime_of(own))


def runtime_of(settings):
    """A model folder remembers all the rest."""
    return {key: value for key, value in settings.items() if key.startswith("runtime.")}


def everything(model, source, **options):
    return model.predict(source, threshold=0, **options)


def test_both_tasks_are_learned_and_the_first_is_not_forgotten(run):
    metrics = json.loads((run / "metrics.json").read_text())
    assert min(metrics["task_free"]["per_task"].values()) > 70
    assert metrics["task_aware"]["forgetting"]["per_task"]["task1"] == 0


def test_evaluate_repeats_the_run(run, model, squares, tmp_path):
    expected = json.loads((run / "metrics.json").read_text())["task_free"]
    assert model.evaluate(squares, out=tmp_path / "report")["task_free"]["coco"] == expected["coco"]


def test_default_thresholds_keep_mostly_true_objects(model, squares):
    samples = open_dataset(squares).splits["val"]
    results = model.predict([sample.path for sample in samples])
    tallies = [tally(sample.objects, found.objects) for sample, found in zip(samples, results, strict=True)]
    assert sum(one.hits for one in tallies) > sum(one.mistakes for one in tallies)


def test_visualize_draws(model, squares, tmp_path):
    assert model.visualize(squares / "val/val0.png", out=tmp_path / "out") == []
    assert Image.open(tmp_path / "out/val0.png").tobytes() != Image.open(squares / "val/val0.png").tobytes()


@pytest.mark.parametrize(
    ("kind", "blocks", "layers"),
    [
        ("spectral", 0, "mlp"),
        ("spectral", 2, "all"),
        ("lora", 2, "mlp"),
        ("full", 1, "all"),
        ("none", 1, "mlp"),
    ],
)
def test_learning_and_removing_a_task_changes_no_other(model, own, squares, kind, blocks, layers):
    photo, before = squares / "val/val0.png", everything(model, squares / "val/val0.png")
    alone = everything(model, photo, tasks="task1")
    adapter = {"adapter.kind": kind, "adapter.blocks": blocks, "adapter.layers": layers}
    lesson = model.learn(squares, name="more", settings=adapter | {"train.steps": 3, "train.views": 1})
    assert lesson.map50_before > 70
    assert tiny.same(everything(model, photo, tasks="task1"), alone)
    assert tiny.same(everything(Model(model.path, runtime_of(own)), photo), everything(model, photo))
    model.remove_task("more")
    assert tiny.same(everything(model, photo), before)


def test_a_shared_task_gives_the_same_boxes_without_the_first(model, own, squares, tmp_path):
    expected = everything(model, squares / "val", tasks="task2")
    other = Model(tmp_path / "other", runtime_of(own))
    other.add_task(model.path / "tasks/task2.safetensors")
    model.remove_task("task1")
    assert tiny.same(everything(Model(model.path, runtime_of(own)), squares / "val"), expected)
    shutil.rmtree(model.path)
    assert tiny.same(everything(other, squares / "val"), expected)


def test_the_default_engine_gives_the_same_boxes(model, squares):
    [ours], [fast] = (
        one.predict(squares / "val/val0.png")
        for one in (model, Model(model.path, ["runtime.precision=fp32"]))
    )
    assert ours.objects.labels == fast.objects.labels != ()
    assert ours.objects.boxes == pytest.approx(fast.objects.boxes, abs=0.1)


def test_proposals_are_boxes_with_a_score_for_each_class(model, squares):
    task = model._loaded.task("task1")
    boxes, scores = tiny.proposals(task, Image.open(squares / "val/val0.png"))
    assert boxes.shape == (len(scores), 4) and scores.shape[1] == len(task.classes)
    assert boxes.dtype == scores.dtype == torch.float32
    assert (boxes[:, 2:] >= boxes[:, :2]).all() and 0 <= scores.min() < scores.max() <= 1


def test_a_threshold_only_cuts_the_list_short(model, squares):
    """Although it spares the verifier the candidates that cannot reach it."""
    expected = [
        replace(one, objects=one.objects.take(one.objects.scores >= 0.4))
        for one in everything(model, squares / "val")
    ]
    for ours, theirs in zip(model.predict(squares / "val", threshold=0.4), expected, strict=True):
        assert ours.objects.labels == theirs.objects.labels
        assert ours.objects.scores == pytest.approx(theirs.objects.scores, abs=1e-4)


def test_a_class_within_another_leaves_both_boxes(model, own, squares, tmp_path):
    data = shutil.copytree(squares, tmp_path / "data")
    for path in data.glob("*/*.xml"):
        path.write_text(path.read_text().replace(">red<", ">warm<").replace(">yellow<", ">warm<"))
    before = model.predict(squares / "val")
    model.learn(
        data,
        name="broad",
        classes="warm",
        settings={key: own[key] for key in own if key.startswith(("train", "adapter"))},
    )
    narrow = sum(len(one.objects.only(["red", "yellow"])) for one in before)
    after = model.predict(squares / "val")
    assert sum(len(one.objects.only(["red", "yellow"])) for one in after) >= narrow >= 6
    assert sum(len(one.objects.only(["warm"])) for one in after) >= 6


@pytest.mark.parametrize("part", ["adapted", "verifier"])
@pytest.mark.parametrize("change", ["missing", "extra", "misshapen"])
def test_a_task_whose_tensors_do_not_fit_is_refused(model, squares, change, part):
    path = model.path / "tasks/task2.safetensors"
    task = TaskFile.read(path)
    name, tensors = min(name for name in task.tensors if name.startswith(part)), dict(task.tensors)
    if change == "missing":
        del tensors[name]
    else:
        tensors[f"{part}.stray" if change == "extra" else name] = tensors[name][:1]
    path.write_bytes(replace(task, tensors=tensors).to_bytes())
    with pytest.raises(LynxError, match="'task2' is damaged"):
        model.predict(squares / "val/val0.png")


@pytest.mark.parametrize("objects", ["none", "ignored", "crowd", "plain"])
def test_the_loss_is_finite_adds_up_and_repeats(model, squares, objects):
    proposer, config = model._loaded.networks().proposer, model._config
    trainer = proposer.trainer(["red", "blue"], config)
    pixels = proposer.identity.preprocessing.pixels(Image.open(squares / "val/val0.png"))
    [features] = proposer.trunk([pixels], trainer.tail.needs)
    count = int(objects != "none")
    flags = (torch.full((count,), objects in names) for names in (("ignored", "crowd"), ("crowd",)))
    target = Target(
        torch.tensor([[0.3, 0.3, 0.6, 0.6]])[:count],
        torch.ones(count, dtype=torch.long),
        *flags,
        torch.ones(2, dtype=torch.bool),
        torch.ones(count),
    )
    batch = [Example(features, target, seed) for seed in (1, 2)]

    whole = trainer.loss(batch, config.train)
    assert whole.isfinite() and whole > 0
    assert torch.equal(whole, trainer.loss(batch, config.train))
    torch.testing.assert_close(whole, sum(trainer.loss([one], config.train) for one in batch))
