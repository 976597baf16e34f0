"""A task's classes as query vectors."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from det_lynx.proposers.owlvit.network import Patches


class Queries(nn.Module):
    """`start` is (C, E + 2): each class's vector, its offset to a patch's shift, and its bias."""

    def __init__(self, start: Tensor) -> None:
        super().__init__()
        self.start = start
        self.basis: Tensor | None = None

    @classmethod
    def from_text(cls, vectors: Tensor) -> Self:
        return cls(F.pad(vectors, (0, 2)))

    def unfreeze(self, basis: Tensor) -> None:
        """Learn a change to the vectors and offsets in a basis (E, E + 1) from `whitening`."""
        self.basis = basis
        self.change = nn.Parameter(torch.zeros_like(self.start[:, :-2]))
        self.bias = nn.Parameter(torch.zeros_like(self.start[:, :1]))

    def table(self) -> Tensor:
        if self.basis is None:
            return self.start
        return self.start + torch.cat([self.change @ self.basis, self.bias], dim=1)

    def forward(self, patches: Patches) -> Tensor:
        """(K, C) logits."""
        table = self.table()
        return patches.logits(table[:, :-2]) + table[:, -2] * patches.scale + table[:, -1]
