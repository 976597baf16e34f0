"""Going back to a task's earlier versions."""

import errno
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tiny

from det_lynx import LynxError, Model
from det_lynx.store import history
from det_lynx.store.model_folder import ModelFolder
from det_lynx.store.task_file import TaskFile


@pytest.fixture
def warm(model):
    return model.path / "tasks/warm.safetensors"


def test_a_replacement_and_a_removal_are_undone_exactly(model, warm, squares, lynx):
    first, boxes = warm.read_bytes(), model.predict(squares / "val")
    model.learn(squares, name="warm", classes="green", replace=True, settings={"train.steps": 2})
    second = warm.read_bytes()
    assert lynx("tasks", "remove", model.path, "warm")[0] == 0
    code, printed = lynx("tasks", "undo", model.path, "warm")
    assert (code, warm.read_bytes()) == (0, second)
    assert "Restored warm: green." in printed and "1. learned" in printed

    model.predict(squares / "val/val0.png")
    assert model.undo_task("warm").classes == ("red", "yellow")
    assert warm.read_bytes() == first
    assert tiny.same(model.predict(squares / "val"), boxes)
    model.add_task(model.path / "history/undone.safetensors", replace=True)
    assert warm.read_bytes() == second


def test_a_first_version_or_an_unknown_name_is_refused(model, warm, lynx, tmp_path):
    assert "no earlier version" in lynx("tasks", "undo", model.path, "warm")[0]
    assert warm.exists()
    with pytest.raises(LynxError, match=r"no task '\.\./cold'"):
        model.undo_task("../cold")
    with pytest.raises(LynxError, match="not a model folder"):
        Model(tmp_path / "nowhere").undo_task("warm")
    assert not (tmp_path / "nowhere").exists()


@pytest.mark.parametrize("seed", range(3))
def test_any_changes_are_undone_in_order_and_leave_other_tasks_alone(model, warm, tmp_path, seed):
    variants, draw = iter(tiny.variants_of(warm, tmp_path, 80)), random.Random(seed)
    now, earlier = {"warm": warm.read_bytes(), "2-b": None}, {"warm": [], "2-b": []}
    for _ in range(80):
        name, change = draw.choice(list(now)), draw.choice(["add", "add", "add", "remove", "undo"])
        if change == "undo" and earlier[name]:
            model.undo_task(name.upper())
            now[name] = earlier[name].pop()
        elif change != "undo":
            earlier[name] = [*earlier[name], *filter(None, [now[name]])][-history.MOST_STEPS :]
            if change == "add":
                model.add_task(next(variants), name=name, replace=True)
                now[name] = (model.path / f"tasks/{name}.safetensors").read_bytes()
            elif now[name]:
                model.remove_task(name.upper())
                now[name] = None
        stored = {path.stem: path.read_bytes() for path in (model.path / "tasks").iterdir()}
        assert stored == {name: content for name, content in now.items() if content}
    for name in now:
        assert tiny.every_step_back(model, name) == [now[name], *earlier[name][::-1]]


def test_the_same_file_again_is_no_step(model, warm, tmp_path):
    first = warm.read_bytes()
    for _ in range(3):
        model.add_task(*tiny.variants_of(warm, tmp_path, 1), replace=True)
    assert tiny.every_step_back(model, "warm")[1:] == [first]


def test_a_name_in_other_letter_case_is_the_same_task(model, warm, tmp_path):
    first, [other] = warm.read_bytes(), tiny.variants_of(warm, tmp_path, 1)
    model.remove_task("warm")
    model.add_task(other, name="WARM")
    model.undo_task("Warm")
    assert {path.stem: path.read_bytes() for path in warm.parent.iterdir()} == {"WARM": first}


@pytest.mark.parametrize(("files", "kept"), [(3.5, "cde"), (0.5, "e")])
def test_removed_tasks_stay_within_the_bound_on_disk(model, warm, monkeypatch, files, kept):
    monkeypatch.setattr(history, "MOST_BYTES", int(files * warm.stat().st_size))
    for name in "abcde":
        model.add_task(warm, name=name)
        model.remove_task(name)
    assert "".join(sorted(path.stem[-1] for path in (model.path / "history").iterdir())) == kept
    assert model.undo_task("e").name == "e"


@pytest.mark.parametrize("folder", ["tasks", "history"])
def test_a_full_disk_changes_nothing(model, warm, tmp_path, monkeypatch, folder):
    second, third = tiny.variants_of(warm, tmp_path, 2)
    steps, write = [second.read_bytes(), warm.read_bytes()], Path.write_bytes
    model.add_task(second, replace=True)

    def half_written(path, content):
        if path.parent.name != folder:
            return write(path, content)
        write(path, content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "write_bytes", half_written)
        model.add_task(third, replace=True)
    assert not list(model.path.rglob(".partial*"))
    assert tiny.every_step_back(model, "warm") == steps


def test_a_version_that_is_damaged_or_no_longer_fits_is_not_restored(
    model, warm, settings, squares, tmp_path
):
    model.remove_task("warm")
    other = settings | {"verifier.base": str(tiny.make_vit(tmp_path / "vit", 1, patch_size=4))}
    Model(model.path, other).learn(squares, name="later", settings={"train.steps": 1})
    with pytest.raises(LynxError, match="needs the verifier"):
        model.undo_task("warm")
    [kept] = (model.path / "history").iterdir()
    kept.write_bytes(kept.read_bytes()[:-9])
    with pytest.raises(LynxError, match=r"0001-warm\.safetensors is damaged.*delete its file"):
        model.undo_task("warm")
    assert not warm.exists()


def test_of_changes_to_one_version_only_one_is_saved(model, warm, tmp_path):
    folder = ModelFolder(model.path)
    start, changes = folder.read("warm"), list(map(TaskFile.read, tiny.variants_of(warm, tmp_path, 4)))
    with ThreadPoolExecutor(4) as threads:
        attempts = [threads.submit(folder.add, one, replace=True, based_on=start) for one in changes]
    [saved] = [one for one, attempt in zip(changes, attempts, strict=True) if not attempt.exception()]
    assert sum("meanwhile" in str(attempt.exception()) for attempt in attempts) == 3
    assert warm.read_bytes() == saved.to_bytes()
    latest = folder.read("warm")
    model.remove_task("warm")
    with pytest.raises(LynxError, match="changed or removed"):
        folder.add(start, replace=True, based_on=latest)


@pytest.mark.parametrize(
    ("stored", "name"), [("version-1", "lora"), ("version-1-lynx", "task1")], ids=["detector", "classifier"]
)
def test_a_file_of_format_version_1_comes_back_as_it_was(tmp_path, stored, name):
    model = Model(shutil.copytree(Path(__file__).parent / "stored" / stored / "model", tmp_path / "model"))
    before = (model.path / f"tasks/{name}.safetensors").read_bytes()
    model.remove_task(name)
    assert tiny.every_step_back(model, name) == [None, before]


def test_a_benchmark_run_keeps_no_history(settings, squares, tmp_path):
    recipe = {"data.root": squares, "data.tasks": "1-1", "train.steps": 1, "shared_adapter": True}
    Model.train("demo.yaml", settings | recipe | {"output": tmp_path, "verifier.enabled": False})
    assert {path.name for path in tmp_path.glob("model/*") if path.is_dir()} == {"tasks"}
