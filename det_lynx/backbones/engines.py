"""Engines that run a frozen tower: pixels in, the tokens at every depth out."""

import hashlib
import logging
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import batched
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from det_lynx.backbones.identity import BaseIdentity, Pixels
from det_lynx.files import cache_folder, replacing
from det_lynx.hardware import Runtime, import_onnxruntime, import_openvino
from det_lynx.progress import log

Features = dict[str, Tensor]  # a trunk's outputs for one view, with no batch axis
Engine = Callable[[Tensor], Sequence[Tensor]]


class FeatureSource(Protocol):
    """What the feature cache asks of a detector or a classifier's backbone."""

    identity: BaseIdentity
    runtime: Runtime
    trunk_key: str  # changes whenever the same pixels could give other features

    def trunk(self, views: Sequence[Pixels], needs: Collection[str]) -> list[Features]: ...


class Trunk:
    """A frozen tower on the runtime's engine. `version` changes with anything else that alters its output."""

    def __init__(self, tower: nn.Module, identity: BaseIdentity, version: object, runtime: Runtime) -> None:
        self._tower, self._size, self._runtime = tower, identity.preprocessing.size, runtime
        self.key = f"{version} {identity.fingerprint} {identity.preprocessing} {runtime} {runtime.versions}"

    def __call__(self, views: Iterable[Pixels]) -> Iterator[Sequence[Tensor]]:
        """Each view's outputs. They may be the engine's own buffers, which the next view's overwrite."""
        for batch in batched(views, self._runtime.batch_size):
            pixels = torch.from_numpy(np.stack(batch)).to(self._runtime.device)
            yield from zip(*self._engine(pixels), strict=True)

    @cached_property
    def _engine(self) -> Engine:
        runtime = self._runtime
        if runtime.engine == "torch":
            return runtime.autocast()(self._tower)
        graph = cache_folder("graphs") / f"{hashlib.sha256(self.key.encode()).hexdigest()}.onnx"
        if not graph.exists():
            log.info("Preparing the base for %s. This happens once.", runtime)
            with replacing(graph) as partial:
                write_graph(
                    self._tower, torch.zeros(1, self._size, self._size, 3, dtype=torch.uint8), partial
                )
                if runtime.precision == "int8":
                    _quantise(partial)
        return _onnxruntime(graph) if runtime.engine == "onnxruntime" else _openvino(graph, runtime.precision)


def _openvino(graph: Path, precision: str) -> Engine:
    options = {
        "INFERENCE_PRECISION_HINT": {"fp32": "f32", "bf16": "bf16"}[precision],
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),  # by itself it passes over OMP_NUM_THREADS
        "CACHE_DIR": str(cache_folder("compiled")),
    }
    request = import_openvino().Core().compile_model(graph, "CPU", options).create_infer_request()

    def run(pixels: Tensor) -> list[Tensor]:
        outputs = request.infer([pixels.numpy()], share_inputs=True, share_outputs=True)
        return [torch.from_numpy(output) for output in outputs.to_tuple()]

    return run


def _onnxruntime(graph: Path) -> Engine:
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # the tails need the cores next
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    name = session.get_inputs()[0].name
    return lambda pixels: [torch.from_numpy(output) for output in session.run(None, {name: pixels.numpy()})]


def _quantise(graph: Path) -> None:
    """Turn the linear layers to int8, in place. Inputs are scaled as they come, so no images are needed."""
    import_onnxruntime()
    import onnx
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.quantization.quant_utils import add_pre_process_metadata

    model = onnx.load(graph)
    del model.graph.value_info[:]  # the quantiser transposes weights, and would trip over their old shapes
    add_pre_process_metadata(model)  # the exporter has already folded and optimised it
    # Weights get 7 bits, because without VNNI instructions the sums of 8-bit products saturate.
    quantize_dynamic(model, graph, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)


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
