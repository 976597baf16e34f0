"""What a task has learned, on its way into a task file and back out of one."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

Values = Mapping[str, np.ndarray]  # a task as it is stored
BACKGROUND_LAST = "rows."  # how the names of Faster R-CNN's class rows start


def learned_parameters(module: nn.Module, prefix: str) -> dict[str, nn.Parameter]:
    """By the names that a task file gives them."""
    return {name: one for name, one in module.named_parameters(prefix) if one.requires_grad}


def as_stored(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.detach().half().cpu().contiguous().numpy() for name, tensor in tensors.items()}


def stored_tensor(values: Values, name: str, shape: Sequence[int], device: torch.device) -> Tensor:
    if name not in values or values[name].shape != tuple(shape) or not np.isfinite(values[name]).all():
        raise ValueError(f"it lacks a finite tensor {name!r} of the shape {tuple(shape)}.")
    return torch.tensor(values[name], dtype=torch.float32, device=device)


def load_into(tensors: Mapping[str, Tensor], values: Values) -> None:
    for name, tensor in tensors.items():
        tensor.data = stored_tensor(values, name, tensor.shape, tensor.device)


def stored_rows(name: str, stored: int, now: int) -> Tensor:
    """Where a stored tensor's rows lie once it has more, for further classes. A background row stays last."""
    rows = torch.arange(stored)
    if name.startswith(BACKGROUND_LAST):
        rows[-1] = now - 1
    return rows


def load_rows(tensors: Mapping[str, Tensor], values: Values) -> None:
    """The rows of further classes stay as they are."""
    for name, tensor in tensors.items():
        count = min(len(values.get(name, ())), len(tensor))
        stored = stored_tensor(values, name, (count, *tensor.shape[1:]), tensor.device)
        tensor.data[stored_rows(name, count, len(tensor))] = stored


def refuse_unused(values: Values, used: Collection[str]) -> None:
    if unused := values.keys() - set(used):
        raise ValueError(f"it has a tensor {min(unused)!r} that its settings have no place for.")
