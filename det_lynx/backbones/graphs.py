"""From PyTorch modules to ONNX graphs."""

import logging
import tempfile
import threading
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from det_lynx.cache import cache_folder
from det_lynx.hardware import import_onnxruntime

if TYPE_CHECKING:
    import onnx_ir

LARGE_WEIGHTS = 2**15  # values: smaller tensors, such as the verifier's, cost little and need their precision
_TRACING = threading.RLock()  # the exporter keeps its state in globals


def traced(
    module: nn.Module,
    examples: Sequence[Tensor],
    *,
    dynamic: Sequence[Sequence[int]] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    metadata: Mapping[str, str] | None = None,
    compact: bool = False,
    rewritten: bool = True,
) -> bytes:
    """One ONNX file's content. `dynamic` lists each input's axes that may have any length.

    With `compact`, large weights are stored in fp16, and the graph still computes in fp32.
    Without `rewritten`, fusing nodes is left to the runtime, since the exporter's search for patterns takes
    time in the square of the graph's size.
    """
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass, DeduplicateHashedInitializersPass
    from onnxscript import optimizer

    shapes = tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in dynamic) if dynamic else None
    # The exporter reports on its own internals, which is nothing that a user can act on.
    with _TRACING, ExitStack() as stack, warnings.catch_warnings(action="ignore"), torch.no_grad():
        logger = logging.getLogger("torch.onnx")
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        program = torch.onnx.export(
            module,
            tuple(examples),
            dynamic_shapes=shapes,
            input_names=inputs,
            output_names=outputs,
            opset_version=20,
            optimize=rewritten,
            verbose=False,
        )
    assert program is not None
    if not rewritten:
        optimizer.inline(program.model)
        optimizer.fold_constants(program.model, onnx_shape_inference=True)
        optimizer.optimize(program.model, num_iterations=0)  # only its last passes, which drop repeated nodes
    ClearMetadataAndDocStringPass()(program.model)  # it notes each node's stack trace, with the user's paths
    DeduplicateHashedInitializersPass()(program.model)  # one network may run at several sizes
    if compact:
        _store_in_fp16(program.model.graph)
    program.model.metadata_props.update(metadata or {})
    return program.model_proto.SerializeToString()


def _store_in_fp16(graph: "onnx_ir.Graph") -> None:
    import onnx_ir

    for name, value in list(graph.initializers.items()):
        weights = value.const_value
        if weights and weights.dtype == onnx_ir.DataType.FLOAT and weights.size >= LARGE_WEIGHTS:
            half = onnx_ir.val(f"{name}.fp16", const_value=onnx_ir.tensor(weights.numpy().astype("float16")))
            cast = onnx_ir.node("Cast", [half], {"to": onnx_ir.DataType.FLOAT})
            value.replace_all_uses_with(cast.outputs[0])
            del graph.initializers[name]
            graph.register_initializer(half)
            graph.insert_before(graph[0], cast)


def quantised(graph: bytes) -> bytes:
    """With int8 linear layers. Inputs are scaled as they come, so no images are needed."""
    import_onnxruntime()
    import onnx
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.quantization.quant_utils import add_pre_process_metadata

    model = onnx.load_from_string(graph)
    del model.graph.value_info[:]  # the quantiser transposes weights, and would trip over their old shapes
    add_pre_process_metadata(model)  # the exporter has already folded and optimised it
    with tempfile.TemporaryDirectory(dir=cache_folder("graphs")) as folder:
        path = Path(folder) / "int8.onnx"
        # Weights get 7 bits, because without VNNI instructions the sums of 8-bit products saturate.
        quantize_dynamic(model, path, op_types_to_quantize=["MatMul"], per_channel=True, reduce_range=True)
        return path.read_bytes()
