"""Singular value decompositions that are the same on every machine."""

import hashlib
from typing import NamedTuple

import torch
from safetensors.torch import load, save
from torch import Tensor

from det_lynx.cache import cached


class Factors(NamedTuple):
    """`weight = left @ diag(values) @ right`, with r = min(rows, columns)."""

    left: Tensor  # (rows, r)
    values: Tensor  # (r,), descending
    right: Tensor  # (r, columns)


def factorise(weight: Tensor) -> Factors:
    """Factorise a (rows, columns) matrix, or read the factors that were cached under its hash.

    Where singular values are close, float32 leaves the vectors to rounding, and a task file would mean
    other weights on another machine. So this works in float64 on the CPU and fixes each vector's sign.
    """
    matrix = weight.detach().float().cpu().contiguous()
    key = hashlib.sha256(matrix.numpy().data).hexdigest(), len(matrix)
    stored = load(bytes(cached("factors", key, lambda: _factorised(matrix))))
    return Factors(**{name: part.to(weight.device) for name, part in stored.items()})


def _factorised(matrix: Tensor) -> bytes:
    left, values, right = torch.linalg.svd(matrix.double(), full_matrices=False)
    signs = right.gather(1, right.abs().argmax(dim=1, keepdim=True)).sign()
    factors = Factors(left * signs.T, values, right * signs)
    return save({name: part.float().contiguous() for name, part in factors._asdict().items()})
