"""From PyTorch modules to ONNX graphs."""

import logging
import tempfile
import threading
import warnings
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

import torch
from torch import Tensor, nn

from det_lynx.cache import cache_folder
from det_lynx.hardware import import_onnxruntime

_TRACING = threading.RLock()  # the exporter keeps its state in globals


def traced(
    module: nn.Module,
    examples: Sequence[Tensor],
    *,
    dynamic: Sequence[Sequence[int]] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    metadata: Mapping[str, str] | None = None,
) -> bytes:
    """One ONNX file's content. `dynamic` lists each input's axes that may have any length."""
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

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
            verbose=False,
        )
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # it notes each node's stack trace, with the user's paths
    program.model.metadata_props.update(metadata or {})
    return program.model_proto.SerializeToString()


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
