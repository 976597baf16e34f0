"""The package as a guest in another program: its threads, its processes and its libraries."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
import tiny
import torch

from det_lynx import Cancelled, Model


def run(code, tmp_path, **environment):
    environment = os.environ | {"HOME": str(tmp_path), "CI": "true"} | environment
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize(("engine", "precision"), [("openvino", "fp32"), ("torch", "bf16")])
def test_threads_that_share_a_model_get_their_own_boxes(taught, settings, squares, engine, precision):
    model = Model(taught, settings | {"runtime.engine": engine, "runtime.precision": precision})
    photos = sorted(squares.glob("val/*.png")) * 12
    with ThreadPoolExecutor(6) as threads:  # they also race to load it
        together = list(threads.map(lambda photo: model.predict(photo, threshold=0)[0], photos))
    assert tiny.same(together, model.predict(photos[:8], threshold=0) * 12)


def test_learning_neither_uses_nor_minds_the_global_generator(settings, squares, tmp_path):
    def learned(name, progress):
        model = Model(tmp_path / name, settings | {"train.steps": 5})
        return model.learn(squares, name="task", progress=progress).path.read_bytes()

    state = torch.get_rng_state()
    undisturbed = learned("undisturbed", None)
    assert torch.equal(torch.get_rng_state(), state)
    assert learned("disturbed", lambda _: torch.rand(1)) == undisturbed


def test_learn_reports_progress_and_a_cancelled_one_changes_nothing(model, squares):
    before, cancel, seen = (model.path / "tasks/warm.safetensors").read_bytes(), Event(), []

    def progress(step):
        seen.append(step)
        if "training" in step.stage and step.done == 3:
            cancel.set()

    with pytest.raises(Cancelled):
        model.learn(squares, name="warm", replace=True, progress=progress, cancel=cancel)
    assert (seen[-1].done, seen[-1].total) == (3, 60)
    assert (model.path / "tasks/warm.safetensors").read_bytes() == before


def test_openvino_keeps_its_converter_and_loads_no_telemetry_for_us(tmp_path):
    code = """
import sys, types
from det_lynx.hardware import import_openvino
import_openvino().Core()
print([name for name in sys.modules if "telemetry" in name and "openvino" in name or "tools.ovc" in name])
sys.modules["openvino.tools.ovc"] = types.SimpleNamespace(convert_model="theirs")  # the real one reports
from openvino import convert_model
print(convert_model)
"""
    assert run(code, tmp_path).split() == ["[]", "theirs"]


@pytest.mark.skipif(os.process_cpu_count() < 2 or sys.platform != "linux", reason="needs two cores on Linux")
def test_a_one_thread_process_is_not_pinned_to_a_core(taught, squares, tmp_path):
    code = f"""
import os, threading, time
from det_lynx import Model
model, cores, seen = Model({str(taught)!r}, ["runtime.precision=fp32"]), os.sched_getaffinity(0), set()
work = threading.Thread(target=lambda: [model.predict({str(squares / "val")!r}) for _ in range(5)])
work.start()
while work.is_alive():
    for thread in os.listdir("/proc/self/task"):
        try:
            seen.add(os.sched_getaffinity(int(thread)) == cores)
        except OSError:
            pass
    time.sleep(0.001)
print(seen)
"""
    assert run(code, tmp_path, OMP_NUM_THREADS="1") == "{True}"
