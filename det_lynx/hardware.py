"""The device, precision and engine that a network runs with."""

import os
import sys
import threading
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version
from types import ModuleType
from typing import Self

import torch

from det_lynx.config import RuntimeSettings
from det_lynx.data.extras import needing_extra
from det_lynx.errors import LynxError

_IMPORTING = threading.Lock()


def import_openvino() -> ModuleType:
    """OpenVINO's runtime. Its conversion tools send telemetry on import, so they wait until they are used."""
    tools = "openvino.tools.ovc"

    def on_first_use(name: str) -> object:
        if name != "convert_model":
            raise AttributeError(f"module 'openvino' has no attribute {name!r}")
        return import_module(tools).convert_model

    with _IMPORTING:
        if "openvino" not in sys.modules:
            sys.modules[tools] = None  # type: ignore[assignment]
            try:
                vars(import_module("openvino")).setdefault("__getattr__", on_first_use)
            finally:
                del sys.modules[tools]
    return import_module("openvino")


def import_onnxruntime() -> ModuleType:
    """ONNX Runtime without its telemetry, which is on unless this is set before it starts."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    with needing_extra("export", "Running int8 or an exported file"):
        import onnxruntime

    return onnxruntime


def _has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    # OpenVINO prefers bf16 only on CPUs that have instructions for it.
    openvino = import_openvino()
    return bool(openvino.Core().get_property("CPU", "INFERENCE_PRECISION_HINT") == openvino.Type.bf16)


@dataclass(frozen=True)
class Runtime:
    """Where the networks run, in which precision and on which engine."""

    device: torch.device
    precision: str  # of the wide matrix products: boxes, scores and losses are always fp32
    engine: str  # runs the trunk: tails always run in PyTorch

    @classmethod
    def choose(cls, settings: RuntimeSettings) -> Self:
        """Settle every `auto` from the hardware."""
        cuda = torch.cuda.is_available()
        if settings.device == "cuda" and not cuda:
            raise LynxError("runtime.device is cuda, but PyTorch sees no GPU. Use runtime.device=auto.")
        if settings.precision == "int8":
            if settings.device == "cuda" or settings.engine != "auto":
                raise LynxError("runtime.precision=int8 runs on the CPU, and needs runtime.engine=auto.")
            import_onnxruntime()
            return cls(torch.device("cpu"), "int8", "onnxruntime")
        gpu = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"  # launchers number each machine's processes
        device = torch.device(gpu if cuda and settings.device != "cpu" else "cpu")
        if settings.engine == "openvino" and device.type != "cpu":
            raise LynxError("runtime.engine=openvino runs on the CPU only. Add runtime.device=cpu.")
        precision, engine = str(settings.precision), str(settings.engine)
        if precision == "auto":
            precision = "bf16" if _has_fast_bf16(device) else "fp32"
        if engine == "auto":
            engine = "openvino" if device.type == "cpu" else "torch"
        return cls(device, precision, engine)

    @property
    def dtype(self) -> torch.dtype:
        return torch.bfloat16 if self.precision == "bf16" else torch.float32

    @property
    def batch_size(self) -> int:
        """Images in one trunk pass. One image already keeps a CPU's cores busy."""
        return 16 if self.device.type == "cuda" else 1

    @property
    def versions(self) -> str:
        """Of the libraries that decide how the trunk's results are rounded."""
        return " ".join(version(name) for name in dict.fromkeys(["torch", self.engine]))

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bf16")

    def __str__(self) -> str:
        return f"{self.engine}-{self.device.type}-{self.precision}"
