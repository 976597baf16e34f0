import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch

from det_lynx import LynxError, Model
from det_lynx.config import RunConfig
from det_lynx.config_files import load_config
from det_lynx.proposers.owlvit.trainer import OwlVitTrainer
from det_lynx.store.task_file import TaskFile
from det_lynx.training import tails

ROOT = Path(__file__).parents[2]
DETECTION_CONFIGS = [*ROOT.glob("configs/*.yaml"), *ROOT.glob("configs/baselines/*.yaml")]

# Kills the process outright when the log is given the entry named in the first argument.
KILLED_RUN = """
import json, os, signal, sys
from det_lynx.cli import main
from det_lynx.store.run_folder import RunFolder
from det_lynx.training import loop

loop.CHECKPOINT_SECONDS = 0
moment, log = json.loads(sys.argv[1]), RunFolder.log
def log_or_die(self, **entry):
    if (entry["task"], entry.get("step")) == tuple(moment):
        os.kill(os.getpid(), signal.SIGKILL)
    log(self, **entry)
RunFolder.log = log_or_die
main(sys.argv[2:])
"""


@pytest.fixture(scope="module")
def recipe(settings, squares):
    return settings | {"data.root": squares, "data.tasks": "2-2"}


@pytest.fixture(scope="module")
def finished(tmp_path_factory, recipe):
    output = tmp_path_factory.mktemp("run")
    Model.train("demo.yaml", recipe | {"output": output})
    return output


def command(recipe, output):
    return ["--config", "demo.yaml", f"output={output}", *(f"{key}={value}" for key, value in recipe.items())]


def figures(output):
    return json.loads((output / "metrics.json").read_text()) | {"about": None}


def task_files(output):
    return {path.name: path.read_bytes() for path in (output / "model" / "tasks").iterdir()}


def test_a_run_learns_and_forgets_nothing(finished):
    metrics = figures(finished)
    assert metrics["task_free"]["map50"] > max(80, metrics["zero_shot"]["map50"] + 30)
    assert metrics["task_aware"]["forgetting"]["mean"] == 0
    assert metrics["tasks"] == {"task1": ["blue", "green"], "task2": ["red", "yellow"]}
    assert (finished / "report.html").stat().st_size > 10_000
    assert all(json.loads(line) for line in (finished / "log.jsonl").read_text().splitlines())


def test_the_resolved_config_repeats_the_run(finished, tmp_path):
    Model.train(finished / "config.yaml", {"output": tmp_path})
    assert task_files(tmp_path) == task_files(finished)


def test_evaluate_gives_the_figures_of_the_run(finished, tmp_path, settings, squares):
    metrics, expected = Model(finished / "model", settings).evaluate(squares, out=tmp_path), figures(finished)
    for mode in ("task_free", "task_aware", "zero_shot"):
        assert (metrics[mode]["map50"], metrics[mode]["coco"]) == (
            expected[mode]["map50"],
            expected[mode]["coco"],
        )


def test_a_killed_run_resumes_and_ends_the_same(finished, recipe, tmp_path):
    for moment in (["task1", 20], ["task1", None], ["task2", 41]):
        arguments = [json.dumps(moment), "train", *command(recipe, tmp_path)]
        assert subprocess.run([sys.executable, "-c", KILLED_RUN, *arguments]).returncode == -signal.SIGKILL
    with pytest.raises(LynxError, match="unfinished run with other settings"):
        Model.train("demo.yaml", recipe | {"output": tmp_path, "seed": 1})
    subprocess.run(
        [sys.executable, ROOT / "tools/train_incremental.py", *command(recipe, tmp_path)], check=True
    )
    assert task_files(tmp_path) == task_files(finished)
    assert figures(tmp_path) == figures(finished)
    # No step was taken twice, so the run did resume.
    assert (tmp_path / "log.jsonl").read_text().count('"step"') == 2 * recipe["train.steps"]


def test_two_processes_match_one(recipe, tmp_path):
    recipe = recipe | {"train.steps": 12, "train.batch_size": 3}
    Model.train("demo.yaml", recipe | {"output": tmp_path / "one"})
    tiny.in_two_processes("train", *command(recipe, tmp_path / "two"))
    one, two = (TaskFile.read(tmp_path / run / "model/tasks/task2.safetensors") for run in ("one", "two"))
    for name in (name for name in one.tensors if name.startswith(("adapted", "queries"))):
        np.testing.assert_allclose(two.tensors[name], one.tensors[name], atol=3e-3)
    assert figures(tmp_path / "two")["task_free"]["map50"] == pytest.approx(
        figures(tmp_path / "one")["task_free"]["map50"], abs=0.5
    )
    assert len(json.loads((tmp_path / "two/coco_truth.json").read_text())["images"]) == 8


def test_a_large_batch_runs_in_parts_and_learns_as_the_whole_does(recipe, tmp_path, monkeypatch):
    sizes, loss = [], OwlVitTrainer.loss
    monkeypatch.setattr(
        OwlVitTrainer,
        "loss",
        lambda self, batch, settings: sizes.append(len(batch)) or loss(self, batch, settings),
    )
    recipe = recipe | {"train.steps": 6, "train.batch_size": 18, "train.folds": 1, "dense.enabled": False}
    Model.train("demo.yaml", recipe | {"output": tmp_path / "parts"})
    assert max(sizes) < 18
    monkeypatch.setattr(tails, "VIEWS_AT_ONCE", 18)
    Model.train("demo.yaml", recipe | {"output": tmp_path / "whole"})
    assert max(sizes) == 18
    parts, whole = (
        TaskFile.read(tmp_path / run / "model/tasks/task2.safetensors") for run in ("parts", "whole")
    )
    for name in (name for name in whole.tensors if name.startswith(("adapted", "queries"))):
        np.testing.assert_allclose(parts.tensors[name], whole.tensors[name], atol=3e-3)


def test_two_processes_evaluate_as_one_does_and_report_once(finished, squares, runtime_arguments, tmp_path):
    printed = tiny.in_two_processes(
        "evaluate", finished / "model", squares, "--out", tmp_path, *runtime_arguments
    )
    assert printed.count("Results (%)") == 1
    assert figures(tmp_path)["task_free"]["coco"] == pytest.approx(
        figures(finished)["task_free"]["coco"], abs=0.1
    )


def test_a_finished_run_is_replaced_only_on_request(finished, recipe, tmp_path):
    output = shutil.copytree(finished, tmp_path / "run")
    again = recipe | {"output": output, "data.tasks": "4", "train.steps": 2}
    with pytest.raises(LynxError, match="holds a finished run"):
        Model.train("demo.yaml", again)
    assert task_files(output) == task_files(finished)
    Model.train("demo.yaml", again, overwrite=True)
    assert list(task_files(output)) == ["task1.safetensors"]


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["notes.txt", "config.yaml"])
def test_a_folder_of_other_things_is_never_used(recipe, tmp_path, overwrite, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(LynxError, match=r"not empty|no run wrote"):
        Model.train("demo.yaml", recipe | {"output": tmp_path}, overwrite=overwrite)
    assert (tmp_path / name).read_text() == "mine"


def test_no_other_tasks_label_reaches_the_loss(finished, recipe, tmp_path, squares):
    """With the second task's labels swapped, the first task comes out the same, byte for byte."""
    data = shutil.copytree(squares, tmp_path / "data")
    for path in data.glob("train/*.xml"):
        path.write_text(
            path.read_text().replace(">red<", ">@<").replace(">yellow<", ">red<").replace(">@<", ">yellow<")
        )
    Model.train("demo.yaml", recipe | {"output": tmp_path / "run", "data.root": data})
    ours, theirs = task_files(tmp_path / "run"), task_files(finished)
    assert ours["task1.safetensors"] == theirs["task1.safetensors"]
    assert ours["task2.safetensors"] != theirs["task2.safetensors"]


def test_forgetting_shows_when_tasks_share_an_adapter(recipe, tmp_path):
    shared = {"shared_adapter": True, "adapter.kind": "full", "train.full_rate": 0.02, "head.scout": False}
    metrics = Model.train("demo.yaml", recipe | shared | {"output": tmp_path})
    assert metrics["task_aware"]["forgetting"]["mean"] > 0


@pytest.mark.parametrize(
    "config", sorted(path.relative_to(ROOT / "configs") for path in DETECTION_CONFIGS), ids=str
)
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_every_shipped_config_trains(config, precision, settings, squares, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    blocks = min(2, load_config(RunConfig, (), file=config).adapter.blocks)
    small = {
        "base": settings["base"],
        "verifier.base": settings["verifier.base"],
        "data.root": squares,
        "data.tasks": [["red"], ["blue"]],
        "adapter.blocks": blocks,
    }
    if "faster_rcnn" in str(config):
        small |= request.getfixturevalue("rcnn_settings")
    small["runtime.precision"] = precision
    metrics = Model.train(config, small | {"train.steps": 2, "train.views": 1, "runtime.engine": "torch"})
    assert list(metrics["task_free"]["per_class"]) == ["red", "blue"]


def test_a_loss_that_is_not_finite_is_explained(recipe, tmp_path, monkeypatch):
    loss = OwlVitTrainer.loss
    monkeypatch.setattr(OwlVitTrainer, "loss", lambda *arguments: loss(*arguments) * torch.nan)
    with pytest.raises(LynxError, match="not finite at step 1"):
        Model.train("demo.yaml", recipe | {"output": tmp_path})


def test_a_wild_rate_is_explained_and_saves_nothing(recipe, tmp_path):
    with pytest.raises(LynxError, match="not finite"):
        Model.train("demo.yaml", recipe | {"output": tmp_path, "train.mixing_rate": 1e30})
    assert not (tmp_path / "model").exists()


def test_images_that_hold_no_class_of_a_task_stay_out_of_it(recipe, tmp_path, caplog):
    data = tiny.make_dataset(tmp_path / "data", ["red", "blue"], per_image=1)
    caplog.set_level("INFO", "det_lynx")
    Model.train(
        "demo.yaml",
        recipe | {"output": tmp_path / "run", "data.root": data, "data.tasks": "1-1", "train.steps": 1},
    )
    assert "learning blue from 8 images" in caplog.text
