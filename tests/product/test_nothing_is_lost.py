"""Crashes, a full disk and concurrent commands, each in real processes."""

import multiprocessing
import resource
import shutil
import signal
import subprocess
import sys

import pytest
import tiny

from det_lynx import Model

LYNX = [sys.executable, "-m", "det_lynx"]

# Kills the process outright at its nth touch of the model folder.
KILLED_COMMAND = """
import os, signal, sys
from det_lynx.cli import main

folder, left = sys.argv[2], int(sys.argv[1])
def count(event, arguments):
    global left
    if event in ("open", "os.rename", "os.mkdir", "os.remove") and str(arguments[0]).startswith(folder):
        left -= 1
        if left == 0:
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(count)
main(sys.argv[3:])
"""


def killed_at(step, folder, command):
    """The command's exit code. Its process is forked from one that has done the imports, which is quick."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["det_lynx.api", "det_lynx.cli", "det_lynx.printing"])
    words = list(map(str, ["", step, folder, *command]))
    process = context.Process(target=exec, args=(f"import sys; sys.argv = {words}{KILLED_COMMAND}", {}))
    process.start()
    process.join()
    return process.exitcode


@pytest.mark.parametrize("fresh", [False, True], ids=["replacing a task", "creating the model"])
def test_a_kill_at_any_step_of_saving_leaves_a_model_that_opens(model, taught, tmp_path, fresh):
    """`learn` and `tasks add` save through one function, and the second gets there at once."""
    sent, target = taught / "tasks/warm.safetensors", Model(tmp_path / "fresh") if fresh else model
    for step in range(1, 100):
        command = ["tasks", "add", target.path, sent, "--replace"]
        code = killed_at(step, target.path, command)
        if not fresh or (target.path / "model.json").exists():
            assert [task.name for task in target.tasks()] in ([["warm"], []] if fresh else [["warm"]])
        if code != -signal.SIGKILL:
            break
    assert (step > 5, code) == (True, 0)
    assert [path.read_bytes() for path in (target.path / "tasks").iterdir()] == [sent.read_bytes()]


@pytest.mark.parametrize("change", ["add", "remove", "undo"])
def test_a_kill_at_any_step_leaves_the_old_version_or_the_new_and_every_step_back(model, tmp_path, change):
    first, second, third = tiny.variants_of(model.path / "tasks/warm.safetensors", tmp_path, 3)
    for version in (first, second):
        model.add_task(version, replace=True)
    old = [second.read_bytes(), first.read_bytes()]
    new = {"add": [third.read_bytes(), *old], "remove": [None, *old], "undo": old[1:]}[change]
    outcomes = []
    for step in range(1, 100):
        target = Model(shutil.copytree(model.path, tmp_path / f"copy{step}"))
        command = ["tasks", change, target.path, *([third, "--replace"] if change == "add" else ["warm"])]
        code = killed_at(step, target.path, command)
        outcomes.append(tiny.every_step_back(target, "warm")[:-1])
        if code != -signal.SIGKILL:
            break
    assert (outcomes[0], outcomes[-1], code) == (old, new, 0)
    assert all(outcome in (old, new) for outcome in outcomes)


def test_a_full_disk_is_explained_and_keeps_the_old_task(model, squares, arguments):
    before = model.predict(squares / "val")

    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    command = [
        *LYNX,
        "learn",
        model.path,
        squares,
        "--name",
        "warm",
        "--replace",
        "--classes",
        "red",
        *arguments,
    ]
    done = subprocess.run([*command, "train.views=2"], capture_output=True, text=True, preexec_fn=no_room)
    assert done.returncode == 1
    assert "warm.safetensors" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert [path.name for path in (model.path / "tasks").iterdir()] == ["warm.safetensors"]
    assert tiny.same(model.predict(squares / "val"), before)


def test_learn_commands_at_once_keep_every_task_and_one_of_each_name(tmp_path, squares, arguments):
    def start(name, classes):
        command = [*LYNX, "learn", tmp_path, squares, "--name", name, "--classes", classes, *arguments]
        return subprocess.Popen([*command, "train.steps=5"])

    runs = [start("a", "red"), start("b", "green"), start("b", "blue")]
    first, green, blue = (run.wait() for run in runs)
    assert (first, sorted([green, blue])) == (0, [0, 1])
    expected = [("a", ("red",)), ("b", ("blue",) if green else ("green",))]
    assert [(task.name, task.classes) for task in Model(tmp_path).tasks()] == expected
