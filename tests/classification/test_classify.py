"""Every method, through the benchmark and back from its saved model, on tiny backbones."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tiny
from PIL import Image

from det_lynx import LynxError, Model
from det_lynx.classifier_config import RECIPES, ClassifyConfig
from det_lynx.config_files import load_config
from det_lynx.data.formats.class_folders import fetch_cifar100, open_class_folders, shuffled_tasks
from det_lynx.store.run_folder import RunFolder
from det_lynx.store.task_file import TaskFile

ROOT = Path(__file__).parents[2]
CONFIG = "cifar100_10task.yaml"
RUNTIME = {"runtime.engine": "torch", "runtime.precision": "fp32"}


@pytest.fixture(scope="module")
def recipe(vit, colours):
    small = {"base": str(vit), "size": 32, "adapter.blocks": 2, "adapter.rank": 4}
    short = {"train.epochs": 4, "train.batch_size": 6, "train.head_rate": 0.02, "train.rate": 0.01}
    return RUNTIME | small | short | {"data.root": colours, "data.tasks": 2}


@pytest.fixture(scope="module")
def run_of(recipe, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")

    def run(method):
        if not (folder / method).exists():
            Model.classify(CONFIG, recipe | {"method": method, "output": folder / method})
        return folder / method

    return run


def metrics_of(run):
    return json.loads((run / "metrics.json").read_text())


def accuracy(results):
    return 100 * np.mean([one.objects.labels == (Path(one.name).parent.name,) for one in results])


def task_files(run):
    return {path.name: path.read_bytes() for path in run.glob("model/tasks/*")}


@pytest.mark.parametrize("method", RECIPES)
def test_a_method_learns_and_its_saved_model_gives_the_reported_labels(run_of, colours, method):
    metrics, model = metrics_of(run_of(method)), Model(run_of(method) / "model", RUNTIME)
    assert metrics["task_aware"]["accuracy"] > 80
    assert metrics["task_free"]["accuracy"] > 40
    assert metrics["frozen"]["accuracy"] > 80
    assert accuracy(model.predict(colours / "test")) == pytest.approx(metrics["task_free"]["accuracy"])
    folders = [colours / "test" / name for name in metrics["tasks"]["task1"]]
    assert accuracy(model.predict(folders, tasks="task1")) == metrics["task_aware"]["per_task"]["task1"]
    assert (run_of(method) / "report.html").read_text().count("<circle") == 8 * (
        1 if method in ("ridge", "class_means") else 2
    )


def test_the_frozen_rows_are_the_methods_of_those_names(run_of):
    frozen = metrics_of(run_of("lynx_ridge"))["frozen"]
    assert metrics_of(run_of("ridge"))["task_free"]["matrix"] == frozen["matrix"]
    assert metrics_of(run_of("class_means"))["task_free"] == frozen["class_means"]["task_free"]


@pytest.mark.parametrize("method", ["lynx", "lora"])
def test_separate_tasks_are_shared_and_removed(run_of, colours, tmp_path, method):
    whole = Model(shutil.copytree(run_of(method) / "model", tmp_path / "whole"), RUNTIME)
    alone, other = whole.predict(colours / "test", tasks="task2"), Model(tmp_path / "other", RUNTIME)
    other.add_task(whole.path / "tasks/task2.safetensors")
    whole.remove_task("task1")
    assert tiny.same(other.predict(colours / "test"), alone)
    assert tiny.same(whole.predict(colours / "test"), alone)
    foreign = run_of("lora" if method == "lynx" else "lynx") / "model/tasks/task1.safetensors"
    with pytest.raises(LynxError, match="another method"):
        other.add_task(foreign)


@pytest.mark.parametrize("method", ["lynx_ridge", "ridge", "inc_lora", "o_lora", "plan", "inflora", "l2p"])
def test_cumulative_tasks_stay_together(run_of, colours, tmp_path, method):
    model = Model(shutil.copytree(run_of(method) / "model", tmp_path / "model"), RUNTIME)
    with pytest.raises(LynxError, match="none can be removed"):
        model.remove_task("task2")
    with pytest.raises(LynxError, match="share the whole model"):
        Model(tmp_path / "other").add_task(model.path / "tasks/task2.safetensors")
    (model.path / "tasks/task1.safetensors").unlink()
    with pytest.raises(LynxError, match="one is missing"):
        model.predict(colours / "test")


def test_a_classifier_refuses_a_detectors_verbs(run_of, squares, tmp_path):
    model = Model(run_of("ridge") / "model", RUNTIME)
    for action in (
        lambda: model.learn(squares, name="more"),
        lambda: model.evaluate(squares, out=tmp_path),
        lambda: model.export(tmp_path / "model.onnx"),
        lambda: model.predict(squares / "val", prompts="a cat"),
    ):
        with pytest.raises(LynxError, match="is a classifier"):
            action()


def test_the_script_runs_on_the_default_engine_and_prints(recipe, tmp_path):
    given = [f"{key}={value}" for key, value in recipe.items() if not key.startswith("runtime")]
    command = [
        sys.executable,
        ROOT / "tools/train_classification.py",
        "--config",
        CONFIG,
        f"output={tmp_path}",
    ]
    assert "Frozen, ridge" in subprocess.check_output([*command, *given], text=True)
    assert metrics_of(tmp_path)["task_free"]["accuracy"] > 80


@pytest.mark.parametrize("method", ["lynx_ridge", "plan", "inflora", "dual_prompt"])
def test_an_interrupted_run_ends_the_same(run_of, recipe, tmp_path, monkeypatch, method):
    def interrupt(self, **entry):
        if entry["task"] == "task1" and "accuracy" in entry:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RunFolder, "log", interrupt)
        Model.classify(CONFIG, recipe | {"method": method, "output": tmp_path})
    metrics = Model.classify(CONFIG, recipe | {"method": method, "output": tmp_path})
    assert task_files(tmp_path) == task_files(run_of(method))
    assert metrics["task_free"] == metrics_of(run_of(method))["task_free"]


@pytest.mark.parametrize(
    ("switch", "values"),
    [({}, 384), ({"adapter.layers": "mlp"}, 128), ({"adapter.layers": "attention"}, 256)],
    ids=str,
)
def test_lynxs_ablations_adapt_what_they_name(recipe, tmp_path, switch, values):
    metrics = Model.classify(CONFIG, recipe | switch | {"method": "lynx", "output": tmp_path})
    assert metrics["cost"]["adapter_values"] == {"task1": values, "task2": values}
    assert metrics["task_aware"]["forgetting"]["mean"] == 0


@pytest.mark.parametrize(
    ("method", "switch"),
    [("lynx", "lynx.normalise"), ("plan", "plan.select"), ("plan", "plan.perturb")],
)
def test_a_switch_changes_what_is_learned(run_of, recipe, tmp_path, method, switch):
    Model.classify(CONFIG, recipe | {"method": method, switch: False, "output": tmp_path})
    on, off = (TaskFile.read(run / "model/tasks/task2.safetensors") for run in (run_of(method), tmp_path))
    assert any((on.adapters[name] != off.adapters[name]).any() for name in on.adapters)


@pytest.mark.parametrize("config", sorted(path.name for path in ROOT.glob("configs/classification/*.yaml")))
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_every_shipped_config_runs(config, precision, recipe, resnet, tmp_path):
    recipe = recipe | {"runtime.precision": precision}
    shipped = load_config(ClassifyConfig, (), file=config)
    assert f"_{shipped.data.tasks}task" in config
    base = {"base": str(resnet)} if "resnet" in shipped.base else {}
    metrics = Model.classify(config, recipe | base | {"output": tmp_path, "train.epochs": 1})
    assert metrics["task_free"]["accuracy"] > 80


@pytest.mark.parametrize("method", ["inflora", "sd_lora", "l2p", "dual_prompt"])
def test_the_baselines_train_in_bf16(recipe, tmp_path, method):
    given = {"method": method, "runtime.precision": "bf16", "output": tmp_path}
    assert Model.classify(CONFIG, recipe | given)["task_aware"]["accuracy"] > 80


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"method": "plan", "adapter.rank": 20}, "basis runs out.*adapter.rank=16"),
        ({"method": "plan", "adapter.kind": "spectral"}, "has adapter.kind=lora"),
        ({"method": "plan", "adapter.layers": "mlp"}, "keys and values"),
        ({"method": "dual_prompt", "adapter.blocks": 1}, "adapter.blocks=2 or more"),
        ({"method": "l2p", "adapter.layers": "mlp"}, "whole blocks"),
        ({"method": "pan"}, "method: Input should be"),
        ({"adapter.blocks": 0}, "nothing to adapt"),
        ({"data.tasks": 5}, "only 4 classes"),
    ],
)
def test_what_cannot_work_is_refused_before_any_training(recipe, tmp_path, change, reason):
    with pytest.raises(LynxError, match=reason):
        Model.classify(CONFIG, recipe | change | {"output": tmp_path / "run"})
    assert not (tmp_path / "run").exists()


def test_imagenet_r_and_a_are_split_80_20(recipe, colours, tmp_path):
    """Both unpack to a README and a folder for each WordNet id, with no splits."""
    data = tmp_path / "imagenet-r"
    for number, name in enumerate(tiny.COLOURS):
        for split in ("train", "test"):
            shutil.copytree(colours / split / name, data / f"n0144353{number}", dirs_exist_ok=True)
    (data / "README.txt").write_text("n01443530 red\n")
    about = Model.classify("imagenet_r_5task", recipe | {"data.root": data, "output": tmp_path / "run"})[
        "about"
    ]
    assert (about["training_images"], about["images"]) == (32, 8)


def test_class_folders_as_users_keep_them(tmp_path):
    def read(*names):
        root = tmp_path / str(len(list(tmp_path.iterdir())))
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            Image.new("RGB", (4, 4)).save(root / name, "PNG")
        splits = open_class_folders(root).splits
        return {split: sorted(one.objects.labels[0] for one in samples) for split, samples in splits.items()}

    assert read("train/a.png", "bus/more/b.PNG", ".cache/c.png") == {"train": ["bus", "train"]}
    assert read("Train/train/a.png", "valid/cafe\u0301/b.png") == {"train": ["train"], "val": ["café"]}
    for names, reason in [
        (["cat/a.png", "b.png"], "b.png is in no class's folder"),
        (["train/a.png", "test/b.png"], "is in no class's folder"),
        (["train/cat/a.png", "test/cat/b.png", "spare/c.png"], "spare lies beside"),
    ]:
        with pytest.raises(LynxError, match=reason):
            read(*names)


def test_the_class_order_is_the_conventional_one():
    assert shuffled_tasks(tuple(range(100)), 20)[0] == [68, 56, 78, 8, 23]


def test_cifar100_comes_through_torchvision(tmp_path, monkeypatch):
    pixels = np.random.default_rng(0).integers(0, 256, (3, 3072), np.uint8)
    files = {
        "train": {"data": pixels[:2], "fine_labels": [1, 0]},
        "test": {"data": pixels[2:], "fine_labels": [1]},
        "meta": {"fine_label_names": ["apple", "train"]},
    }
    (tmp_path / "cifar-100-python").mkdir()
    for name, content in files.items():
        (tmp_path / "cifar-100-python" / name).write_bytes(pickle.dumps(content))
    monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *_: True)
    dataset = open_class_folders(fetch_cifar100(tmp_path))
    [image] = dataset.splits["test"]
    assert (dataset.classes, image.objects.labels) == (("apple", "train"), ("train",))
    assert np.array_equal(Image.open(image.path), pixels[2].reshape(3, 32, 32).transpose(1, 2, 0))


def test_two_processes_match_one(run_of, recipe, tmp_path):
    given = [f"{key}={value}" for key, value in recipe.items()]
    tiny.in_two_processes("classify", "--config", CONFIG, "method=plan", f"output={tmp_path}", *given)
    one, two = (TaskFile.read(run / "model/tasks/task2.safetensors") for run in (run_of("plan"), tmp_path))
    for name in one.tensors:
        np.testing.assert_allclose(two.tensors[name], one.tensors[name], atol=3e-3)
    assert metrics_of(tmp_path)["task_free"] == metrics_of(run_of("plan"))["task_free"]
