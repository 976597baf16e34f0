"""Engines that run a frozen tower: pixels in, the tokens at every depth out."""

import hashlib
import io
import logging
import tempfile
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from det_lynx.files import cache_folder, write_atomically
from det_lynx.hardware import Runtime, import_openvino
from det_lynx.progress import log

Engine = Callable[[Tensor], Sequence[Tensor]]


def export_onnx(module: nn.Module, example: tuple[Tensor, ...], **options: Any) -> torch.onnx.ONNXProgram:
    # The exporter reports on its own internals, which is nothing that a user can act on.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(module.eval(), example, opset_version=20, verbose=False, **options)
    assert program is not None
    return program


def start_engine(tower: nn.Module, example: Tensor, *, key: str, runtime: Runtime) -> Engine:
    """`example` is a batch of one image. `key` names the tower and the runtime, for the cache.

    An engine's outputs may be its own buffers, which the next call overwrites.
    """
    if runtime.engine == "torch":
        return runtime.autocast()(tower)
    request = _compile(tower, example, key, runtime.precision).create_infer_request()

    def run(pixels: Tensor) -> list[Tensor]:
        outputs = request.infer([pixels.numpy()], share_inputs=True, share_outputs=True)
        return [torch.from_numpy(output) for output in outputs.to_tuple()]

    return run


def _compile(tower: nn.Module, example: Tensor, key: str, precision: str) -> Any:
    openvino = import_openvino()
    core = openvino.Core()
    options = {"INFERENCE_PRECISION_HINT": {"fp32": "f32", "bf16": "bf16"}[precision]}
    path = cache_folder("compiled") / f"{hashlib.sha256(key.encode()).hexdigest()}.blob"
    if path.exists():
        with suppress(RuntimeError):  # compiled for another CPU, or damaged: compile again
            return core.import_model(openvino.Tensor(_mapped(path), shared_memory=True), "CPU", options)
    log.info("Compiling the base for this CPU. This happens once.")
    with tempfile.TemporaryDirectory() as folder:
        graph = Path(folder) / "tower.onnx"
        export_onnx(tower, (example,)).save(graph)
        compiled = core.compile_model(core.read_model(graph), "CPU", options)
    blob = io.BytesIO()
    compiled.export_model(blob)
    write_atomically(path, blob.getvalue())
    return compiled


def _mapped(path: Path) -> Any:
    return torch.from_file(str(path), size=path.stat().st_size, dtype=torch.uint8).numpy()
