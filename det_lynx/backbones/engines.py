"""Engines that run a frozen tower on pixels. Any number of threads may share one."""

import io
import platform
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from det_lynx.backbones.graphs import quantised, traced
from det_lynx.cache import cached
from det_lynx.hardware import Runtime, import_onnxruntime, import_openvino
from det_lynx.progress import log

# Bytes (B, S, S, 3) to the tower's outputs. They may be buffers that the same thread's next call overwrites.
Engine = Callable[[Tensor], Sequence[Tensor]]


def open_engine(
    tower: Callable[[], nn.Module], size: int, key: str, runtime: Runtime, *, any_batch: bool = False
) -> Engine:
    """`tower` is not called if its graph is cached under `key`. It takes one image unless `any_batch`."""
    if runtime.engine == "torch":
        return _pytorch(tower(), runtime)

    def graph() -> bytes:
        log.info("Preparing a network for %s. This happens once.", runtime)
        example = torch.zeros(2 if any_batch else 1, size, size, 3, dtype=torch.uint8)
        return traced(tower(), [example], dynamic=[[0]] if any_batch else None)

    if runtime.engine == "onnxruntime":
        return _onnxruntime(bytes(cached("graphs", key, lambda: quantised(graph()))))
    return _openvino(graph, key, runtime.precision)


def _pytorch(tower: nn.Module, runtime: Runtime) -> Engine:
    def run(pixels: Tensor) -> Sequence[Tensor]:
        with torch.no_grad(), runtime.autocast():
            return tower(pixels.to(runtime.device))

    return run


def _openvino(graph: Callable[[], bytes], key: str, precision: str) -> Engine:
    openvino = import_openvino()
    core = openvino.Core()
    options = {
        "INFERENCE_PRECISION_HINT": {"fp32": "f32", "bf16": "bf16"}[precision],
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),  # by itself it passes over OMP_NUM_THREADS
        "ENABLE_CPU_PINNING": False,  # every process would choose the same cores
    }

    def compiled() -> memoryview:
        stream = io.BytesIO()
        core.compile_model(core.read_model(graph()), "CPU", options).export_model(stream)
        return stream.getbuffer()

    cpu = [core.get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
    blob = np.frombuffer(cached("compiled", (key, platform.machine(), cpu), compiled), np.uint8)
    model = core.import_model(openvino.Tensor(blob, shared_memory=True), "CPU", options)

    class Requests(threading.local):
        def __init__(self) -> None:
            self.own: Any = model.create_infer_request()  # one serves one thread at a time
            self.weights = blob  # the model reads them in place

    requests = Requests()

    def run(pixels: Tensor) -> list[Tensor]:
        outputs = requests.own.infer([pixels.numpy()], share_inputs=True, share_outputs=True)
        return [torch.from_numpy(output) for output in outputs.to_tuple()]

    return run


def _onnxruntime(graph: bytes) -> Engine:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # the tails need the cores next
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda pixels: [torch.from_numpy(output) for output in session.run(None, {name: pixels.numpy()})]
