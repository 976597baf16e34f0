"""Singular value decompositions that are the same on every machine."""

import hashlib
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save
from torch import Tensor

from det_lynx.files import cache_folder, write_atomically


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
    digest = hashlib.sha256(matrix.numpy().data).hexdigest()
    path = cache_folder("factors") / f"{digest}-{len(matrix)}.safetensors"
    if not path.exists():
        left, values, right = torch.linalg.svd(matrix.double(), full_matrices=False)
        signs = right.gather(1, right.abs().argmax(dim=1, keepdim=True)).sign()
        factors = Factors(left * signs.T, values, right * signs)
        write_atomically(
            path, save({key: part.float().contiguous() for key, part in factors._asdict().items()})
        )
    return Factors(**load_file(path, device=str(weight.device)))
