"""What a task file says of its own past, and what it keeps to itself."""

import random
import shutil
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from importlib.metadata import version

import pytest
import tiny

from det_lynx import LynxError, Model
from det_lynx.backbones.folders import without_folders
from det_lynx.backbones.identity import BaseIdentity
from det_lynx.config import LearnConfig, Settings
from det_lynx.config_files import load_config
from det_lynx.store.provenance import MOST_VERSIONS, Score
from det_lynx.store.task_file import TaskFile


@pytest.fixture
def no_bases(settings):
    return {key: value for key, value in settings.items() if not key.endswith("base")}


def test_learn_records_its_version_and_tasks_list_shows_it(model, squares, monkeypatch, lynx):
    monkeypatch.delenv("SOURCE_DATE_EPOCH")
    model.learn(squares, name="cool", classes="blue", settings={"train.steps": 2, "seed": 7})
    [record] = model.tasks()[0].versions
    assert (record.number, record.action, record.images, record.boxes) == (1, "learned", 16, 8)
    assert record.release == version("det-lynx")
    assert timedelta(0) <= datetime.now(UTC) - record.time < timedelta(minutes=5)
    assert record.settings == {
        "seed": 7,
        "adapter.mixing": 8,
        "dense.enabled": False,
        "train.steps": 2,
        "train.views": 1,
        "train.query_rate": 0.03,
    }
    _, printed = lynx("tasks", "list", model.path)
    assert f"1. learned {record.time:%Y-%m-%d %H:%M} UTC" in printed
    assert "from 16 images and 8 boxes" in printed and "seed=7" in printed


def test_a_file_does_not_grow_with_its_versions(taught, settings, tmp_path):
    task, draw = TaskFile.read(taught / "tasks/warm.safetensors"), random.Random(0)
    sizes = {len(task.to_bytes())}
    for _ in range(40):
        rates = {
            f"train.{kind}_rate": draw.random() for kind in ("spectral", "mixing", "lora", "full", "bias")
        }
        score = Score(map50=draw.random(), images=draw.randint(1, 999), interval=(0, draw.random()))
        config = load_config(LearnConfig, settings | rates)
        info = task.info.with_version("updated", images=9, boxes=99, config=config, score=score)
        task = replace(task, info=info.model_copy(update={"thresholds": (draw.random(), 0.5)}))
        sizes.add(len(task.to_bytes()))
    assert len(sizes) == 1
    (tmp_path / "task.safetensors").write_bytes(task.to_bytes())
    assert TaskFile.read(tmp_path / "task.safetensors").info == task.info
    first, *latest = (one.number for one in task.info.versions)
    assert 10 <= len(latest) < MOST_VERSIONS
    assert (first, latest) == (1, list(range(42 - len(latest), 42)))


def test_a_task_file_holds_no_path_and_its_model_remembers_them(model, no_bases, squares, tmp_path):
    path, photos = model.path / "tasks/warm.safetensors", squares / "val"
    assert tmp_path.parent.name.encode() not in path.read_bytes()
    assert tiny.same(Model(model.path, no_bases).predict(photos), model.predict(photos))

    neighbour = Model(tmp_path / "neighbour", no_bases)
    neighbour.add_task(path)
    assert tiny.same(neighbour.predict(photos), model.predict(photos))
    assert (neighbour.path / "tasks/warm.safetensors").read_bytes() == path.read_bytes()


def test_a_mailed_task_asks_for_the_folders_that_it_needs(model, settings, no_bases, squares, tmp_path):
    far, photos = tmp_path / "far", squares / "val"
    Model(far).add_task(shutil.copy(model.path / "tasks/warm.safetensors", tmp_path))
    for given, asked in [
        ({}, "add verifier.base=FOLDER"),
        ({"verifier.base": settings["verifier.base"]}, "add base=FOLDER"),
    ]:
        with pytest.raises(LynxError, match=f"holds no path.*{asked}"):
            Model(far, no_bases | given).predict(photos)
    assert tiny.same(Model(far, settings).predict(photos), model.predict(photos))


@pytest.mark.parametrize("folder", ["/home/ann/base", "C:\\Users\\ann\\base", "\\\\server\\ann\\base"])
def test_no_folder_stays_however_deep_it_lies(model, folder):
    class Deep(Settings):
        bases: dict[str, tuple[BaseIdentity, ...]]

    own = model.tasks()[0].base
    bases = tuple(own.model_copy(update={"name": name}) for name in (folder, "owner/published"))
    shared = without_folders(Deep(bases={"key": bases})).model_dump_json()
    assert "ann" not in shared and "owner/published" in shared


def test_a_faster_rcnn_base_file_holds_no_path(rcnn_settings, no_bases, squares, tmp_path):
    model = Model(tmp_path / "model", rcnn_settings | {"train.steps": 2})
    lesson = model.learn(squares, name="all")
    [base_file] = model.path.glob("*.base")
    assert tmp_path.parent.name.encode() not in base_file.read_bytes() + lesson.path.read_bytes()
    photo = squares / "val/val0.png"
    assert tiny.same(*(one.predict(photo, threshold=0) for one in (model, Model(model.path, no_bases))))
