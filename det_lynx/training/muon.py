"""Muon: momentum, then a step of equal length along each of a matrix's singular directions.

PyTorch's own takes only 2-D parameters and works in bf16, which most CPUs emulate very slowly.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.775, 2.0315), 5  # Jordan et al., 2024


class Muon(torch.optim.Optimizer):
    """For weights with no more rows than columns, once a convolution's filters are flattened."""

    def __init__(self, groups: Iterable[dict[str, Any]], weight_decay: float) -> None:
        super().__init__(list(groups), {"lr": 0, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weight in group["params"]:
                momentum = self.state[weight].setdefault("momentum", torch.zeros_like(weight))
                ahead = weight.grad.lerp(momentum.lerp_(weight.grad, 1 - MOMENTUM), MOMENTUM)
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.sub_(_orthogonal(ahead.flatten(1)).view(weight.shape), alpha=group["lr"])


def _orthogonal(matrix: Tensor) -> Tensor:
    """The iteration runs on the small Gram matrix, so the wide one is multiplied twice in all."""
    a, b, c = NEWTON_SCHULZ
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    gram, identity = (matrix @ matrix.T).double(), torch.eye(len(matrix), device=matrix.device).double()
    total = identity
    for _ in range(ITERATIONS):
        factor = a * identity + b * gram + c * gram @ gram
        gram, total = factor @ gram @ factor, factor @ total
    return total.float() @ matrix
