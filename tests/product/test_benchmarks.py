"""The benchmark scripts run to their tables on the tiny base. No time is asserted."""

import os
import runpy
import sys
from pathlib import Path

import pytest
import tiny

from det_lynx import Model

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"


@pytest.fixture
def rows_of(monkeypatch, capsys):
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.setenv("DET_LYNX_CACHE", os.environ["DET_LYNX_CACHE"])  # so that a script's change is undone

    def run(script, *arguments):
        monkeypatch.setattr(sys, "argv", [script, *map(str, arguments)])
        runpy.run_path(str(BENCHMARKS / script), run_name="__main__")
        lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("| ")]
        return {title: cells for title, *cells in (line[2:-2].split(" | ") for line in lines)}

    return run


def test_speed_and_the_peers_agree_with_each_other(rows_of, taught, squares, arguments):
    rows = rows_of("speed.py", taught, squares, "--images=3", *arguments)
    accuracy = {
        title: float(cells[-1]) for title, cells in rows.items() if len(cells) == 5 and title != "Contestant"
    }
    peers = [figure for title, figure in accuracy.items() if not title.startswith("det-lynx")]
    assert len(peers) == 3
    assert max(peers) - min(peers) < 0.5  # an untrained LoRA is the base
    assert accuracy["det-lynx, 1 task"] > 80


def test_labelling_times_both_classifiers(rows_of, vit, colours, tmp_path):
    small = {"base": str(vit), "size": 32, "adapter.blocks": 1, "data.root": colours, "data.tasks": 2}
    Model.classify("cifar100_10task.yaml", small | {"output": tmp_path, "runtime.engine": "torch"})
    rows = rows_of("labelling.py", tmp_path / "model", colours, "--blocks=2", "runtime.engine=torch")
    assert list(rows) == ["Classifier", "The default", "Every adapter in full"]


def test_learning_gives_the_peer_its_time(rows_of, squares, arguments):
    rows = rows_of("learning.py", squares, "--times=1", *arguments)
    *_, peer = rows
    assert float(rows["det-lynx"][1]) > 80
    assert int(peer.split()[-2]) > 0


def test_the_teacher_table(rows_of, dense_settings, squares, tmp_path):
    given = [
        f"{key}={value}" for key, value in (dense_settings | {"train.steps": 3, "train.folds": 1}).items()
    ]
    rows = rows_of("teacher.py", tmp_path, squares, "--labelled=6", *given)
    assert "--fast, with 10 more as --unlabelled" in rows and len(rows) == 5


def test_domains_and_few_images(rows_of, taught, settings, squares, tmp_path, monkeypatch):
    night = tiny.make_dataset(tmp_path / "night", ["blue"], val=2, background=(200, 10, 60))
    assert len(rows_of("domains.py", taught, squares, night, "--altered=2")[squares.name]) == 3
    monkeypatch.setattr("det_lynx.Model", lambda path: Model(path, settings))
    before, after, _ = rows_of("few_images.py", tmp_path, squares, "--images=8", "--draws=1")[squares.name]
    assert float(after) > float(before) + 30


def test_each_part_is_scored(rows_of, taught, dense_settings, squares, tmp_path):
    model = Model(tmp_path / "model", dense_settings | {"dense.share": 0.5})
    model.learn(squares, name="warm", classes=["red", "yellow"])
    settings = [f"{key}={value}" for key, value in dense_settings.items()]
    rows = rows_of("accuracy.py", model.path, squares, "--queries", taught, "--set", *settings)
    assert len(rows[squares.name]) == 6 and min(map(float, rows[squares.name])) > 50
