"""Sums over descriptions, and the linear discriminant (LDA) that they define.

Shapes: n boxes, K groups (a task's classes, then "none"), P parts of a description, D a part's width.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from det_lynx.tensors import Values, as_stored, stored_tensor

NEVER = -1e4  # the logit of a group with no box
CPU = torch.device("cpu")


class Discriminant(NamedTuple):
    """Each group's logit is minus its mean squared Mahalanobis distance, up to a term that all share."""

    origin: Tensor  # (P · D,)
    weights: Tensor  # (K, P · D)
    biases: Tensor  # (K,)

    def __call__(self, descriptions: Tensor) -> Tensor:
        """(n, P, D) to (n, K)."""
        return F.linear(descriptions.flatten(1) - self.origin, self.weights, self.biases)


@dataclass(frozen=True, eq=False)
class Statistics:
    """Those of two sets of boxes add up to those of both. Parts count as independent, to keep them small.

    Each group is kept as two halves, from different images. How far those lie apart shows a mean's error.
    """

    counts: Tensor  # (2, K)
    means: Tensor  # (2, K, P, D)
    scatter: Tensor  # (P, D, D), about the mean of each box's own half

    @classmethod
    def of(cls, descriptions: Tensor, groups: Tensor, halves: Tensor, count: int) -> Self:
        """From descriptions (n, P, D), each one's group (n,) among `count`, and its half (n,)."""
        members = F.one_hot(halves * count + groups, 2 * count).T.float()
        means = (F.normalize(members, p=1) @ descriptions.flatten(1)).view(2, count, *descriptions.shape[1:])
        return cls(members.sum(dim=1).view(2, count), means, _outer(descriptions - means[halves, groups]))

    def __add__(self, other: Self) -> Self:
        counts, means, between = _joined(self.counts, self.means, other.counts, other.means)
        return type(self)(counts, means, self.scatter + other.scatter + between)

    @classmethod
    def side_by_side(cls, tasks: Sequence[Self]) -> Self:
        """As if the groups of all had been gathered together."""
        counts, means = (
            torch.cat(part, dim=1) for part in zip(*((one.counts, one.means) for one in tasks), strict=True)
        )
        return cls(counts, means, sum((one.scatter for one in tasks[1:]), tasks[0].scatter))

    def with_classes(self, count: int) -> Self:
        """With empty groups for further classes, before "none"."""
        more = count + 1 - self.counts.shape[1]
        counts, means = (
            torch.cat([one[:, :-1], one.new_zeros(2, more, *one.shape[2:]), one[:, -1:]], dim=1)
            for one in (self.counts, self.means)
        )
        return type(self)(counts, means, self.scatter)

    @cached_property
    def centres(self) -> Tensor:
        """(K, P, D): each group's mean."""
        return (F.normalize(self.counts, p=1, dim=0)[..., None, None] * self.means).sum(dim=0)

    def discriminant(self, shrinkage: float) -> Discriminant:
        """A group with no box is never the answer."""
        counts, means, between = _joined(self.counts[0], self.means[0], self.counts[1], self.means[1])
        origin = torch.tensordot(F.normalize(counts, p=1, dim=0), means, dims=1)
        solved = self._solved(self.scatter + between, shrinkage, means - origin) / origin.numel()
        biases = -(solved * (means - origin)).sum(dim=(1, 2))
        return Discriminant(origin.flatten(), 2 * solved.flatten(1), biases.where(counts > 0, NEVER))

    def separations(self, shrinkage: float) -> Tensor:
        """(K, K): a lower bound on two means' squared Mahalanobis distance, in the part where it is largest.

        Error in the means adds to their distance. Taking it off once is unbiased, and twice is safe.
        """
        errors = (self.means[0] - self.means[1]) / 2 * (self.counts > 0).all(dim=0)[:, None, None]
        centres = self.centres - self.centres.mean(dim=0)
        for_centres, for_errors = self._solved(self.scatter, shrinkage, torch.cat([centres, errors])).chunk(2)
        products = torch.einsum("apd,bpd->pab", for_centres, centres)
        own = products.diagonal(dim1=1, dim2=2) - 2 * (for_errors * errors).sum(dim=2).T
        return (own[:, :, None] + own[:, None] - 2 * products).amax(dim=0).clamp(min=0)

    def _solved(self, scatter: Tensor, shrinkage: float, rows: Tensor) -> Tensor:
        """Rows (n, P, D) times the inverse of each part's covariance, which is shrunk towards a sphere."""
        covariance = scatter / self.counts.sum().clamp(min=1)
        variance = covariance.diagonal(dim1=1, dim2=2).mean(dim=1).clamp(min=1e-6)[:, None, None]
        shrunk = (1 - shrinkage) * covariance + shrinkage * variance * torch.eye(covariance.shape[-1])
        return torch.cholesky_solve(rows.permute(1, 2, 0), torch.linalg.cholesky(shrunk)).permute(2, 0, 1)

    def values(self) -> dict[str, np.ndarray]:
        rows, columns = torch.triu_indices(*self.scatter.shape[1:])
        covariance = self.scatter[:, rows, columns] / self.counts.sum()
        rounded = as_stored({"means": self.means, "covariance": covariance})
        return rounded | {"counts": self.counts.numpy()}

    @classmethod
    def stored(cls, values: Values, groups: int, parts: int, width: int) -> Self:
        rows, columns = torch.triu_indices(width, width)
        shapes = {"counts": (2, groups), "means": (2, groups, parts, width), "covariance": (parts, len(rows))}
        counts, means, upper = (stored_tensor(values, name, shapes[name], CPU) for name in shapes)
        scatter = torch.empty(parts, width, width)
        scatter[:, rows, columns] = scatter[:, columns, rows] = upper * counts.sum()
        return cls(counts, means, scatter)


def _joined(
    counts: Tensor, means: Tensor, more_counts: Tensor, more_means: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """The counts and means of two sets together, and the scatter that lies between the two."""
    total, apart = counts + more_counts, more_means - means
    share = (more_counts / total.clamp(min=1))[..., None, None]
    between = (counts[..., None, None] * share).sqrt() * apart
    return total, means + share * apart, _outer(between.flatten(0, -3))


def _outer(rows: Tensor) -> Tensor:
    """(n, P, D) to the sum of each part's outer products (P, D, D)."""
    return rows.permute(1, 2, 0) @ rows.transpose(0, 1)
