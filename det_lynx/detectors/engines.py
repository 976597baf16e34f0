"""Engines that run a frozen tower: pixels in, the tokens at every depth out."""

import hashlib
import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from det_lynx.files import cache_folder, replacing
from det_lynx.hardware import Runtime, import_openvino
from det_lynx.progress import log

Engine = Callable[[Tensor], Sequence[Tensor]]


def start_engine(tower: nn.Module, example: Tensor, *, key: str, runtime: Runtime) -> Engine:
    """`example` is a batch of one image. `key` names the tower, for the cache of its graph.

    An engine's outputs may be its own buffers, which the next call overwrites.
    """
    if runtime.engine == "torch":
        return runtime.autocast()(tower)
    graph = cache_folder("graphs") / f"{hashlib.sha256(key.encode()).hexdigest()}.onnx"
    if not graph.exists():
        log.info("Preparing the base for OpenVINO. This happens once.")
        write_graph(tower, example, graph)
    options = {"INFERENCE_PRECISION_HINT": {"fp32": "f32", "bf16": "bf16"}[runtime.precision]}
    request = import_openvino().Core().compile_model(graph, "CPU", options).create_infer_request()

    def run(pixels: Tensor) -> list[Tensor]:
        outputs = request.infer([pixels.numpy()], share_inputs=True, share_outputs=True)
        return [torch.from_numpy(output) for output in outputs.to_tuple()]

    return run


def write_graph(
    module: nn.Module,
    example: Tensor,
    path: Path,
    *,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    metadata: Mapping[str, str] | None = None,
) -> None:
    """Trace a module into one ONNX file."""
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    # The exporter reports on its own internals, which is nothing that a user can act on.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            module, (example,), input_names=inputs, output_names=outputs, opset_version=20, verbose=False
        )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # it notes each node's stack trace, with the user's paths
    program.model.metadata_props.update(metadata or {})
    with replacing(path) as partial:
        program.save(partial, external_data=False)
