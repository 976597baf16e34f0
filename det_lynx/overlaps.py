"""Overlaps of xyxy boxes in PyTorch, without the seconds that importing torchvision takes."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor


def box_area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def paired_iou(first: Tensor, second: Tensor) -> Tensor:
    """Two (..., 4) that broadcast, to (...)."""
    sides = (first[..., 2:].minimum(second[..., 2:]) - first[..., :2].maximum(second[..., :2])).clamp(min=0)
    shared = sides[..., 0] * sides[..., 1]
    return shared / (box_area(first) + box_area(second) - shared).clamp(min=1e-12)


def box_iou(first: Tensor, second: Tensor) -> Tensor:
    """(n, 4) and (m, 4) to (n, m)."""
    return paired_iou(first[:, None], second)


def nms(boxes: Tensor, scores: Tensor, overlap: float) -> Tensor:
    """The rows that are kept, best first."""
    return _torchvision_nms()(boxes, scores, overlap)


def promise(fact: bool) -> None:
    """Tell an export what it cannot know by itself. Outside one, PyTorch would import SymPy to check it."""
    if torch.compiler.is_exporting():
        torch._check(fact)


@cache
def _torchvision_nms() -> Callable[[Tensor, Tensor, float], Tensor]:
    spec = find_spec("torchvision")
    for library in Path(spec.origin).parent.glob("_C*.so") if spec and spec.origin else ():
        torch.ops.load_library(str(library))
    if not hasattr(torch.ops.torchvision, "nms"):  # laid out otherwise, as on Windows
        import_module("torchvision")
    return torch.ops.torchvision.nms
