"""What holds a tail in place when it learns from new images alone.

It is the old images' Fisher information, in which a change costs as much as it would have moved their
boxes and scores. Each tensor's is a Kronecker product of two factors, as in Shampoo: the sums of `G Gᵀ` and
of `Gᵀ G`, over gradients `G` of random probes. So it adds up across updates, in a fixed size.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from det_lynx.backbones.trunk import Features
from det_lynx.proposers.protocol import Proposals, Trainer
from det_lynx.tensors import Values, stored_rows, stored_tensor

# Directions that are kept of a factor: of a wide matrix's inputs, and of all else. Part of the stored format.
INPUT_RANK, OTHER_RANK, WIDE = 64, 12, 128
BOX_ERROR = 0.1  # in sides of a box: an edge that moves this far counts as one unit of surprise
NEW_ROW_SHARE = 0.1  # a further class's rows are held this firmly, beside those of the old classes
# Layers of class logits, each with the layer that gives the boxes from the same inputs, and the share of that
# one's cost that an equal move of the logits has. They are a dense head's and Faster R-CNN's.
LOGIT_LAYERS = {"names": ("places", 3e-4), "rows": ("adapted.box_rows", 0.03)}
CPU = torch.device("cpu")


class Factor(NamedTuple):
    """The matrix `directionsᵀ directions + diag(rest)`."""

    directions: Tensor  # (rank, n)
    rest: Tensor  # (n,)

    @classmethod
    def of(cls, matrix: Tensor, rank: int) -> Self:
        values, vectors = torch.linalg.eigh(matrix.double().cpu())
        directions = (vectors * values.clamp(min=0).sqrt()).T[-rank:].float()
        return cls(directions, (matrix.cpu().diagonal() - directions.square().sum(dim=0)).clamp(min=0))

    def times(self, rows: Tensor) -> Tensor:
        return rows @ self.directions.T @ self.directions + rows * self.rest

    @property
    def diagonal(self) -> Tensor:
        return self.directions.square().sum(dim=0) + self.rest

    def extended(self, rows: Tensor, length: int) -> Self:
        """To `length` entries, among which the present ones are at `rows`."""
        directions = self.directions.new_zeros(len(self.directions), length).index_copy(
            1, rows, self.directions
        )
        return type(self)(
            directions, (NEW_ROW_SHARE * self.diagonal.mean()).repeat(length).index_copy(0, rows, self.rest)
        )


class Curvature:
    """The factors of each tensor's rows and columns, by its name."""

    def __init__(self, factors: Mapping[str, tuple[Factor, Factor]]) -> None:
        self._factors = factors

    @classmethod
    def measured(
        cls, trainer: Trainer, views: Iterable[Features], weight: float, earlier: Self | None
    ) -> Self:
        """Of an unprepared trainer's tail on views that each stand for `weight`, plus `earlier`."""
        tensors = {name: one.requires_grad_() for name, one in trainer.tensors().items()}
        sums = {
            name: [one.new_zeros(side, side) for side in _matrix(one).shape] for name, one in tensors.items()
        }
        random = torch.Generator().manual_seed(0)
        for features in views:
            probe = _probe(trainer.tail.propose(features), random)
            gradients = torch.autograd.grad(probe, list(tensors.values()), materialize_grads=True)
            for (rows, columns), gradient in zip(sums.values(), gradients, strict=True):
                gradient = _matrix(gradient.detach())  # the zeros for an unused tensor ask for a gradient
                rows.addmm_(gradient, gradient.T, alpha=weight)
                columns.addmm_(gradient.T, gradient, alpha=weight)
        for name, factors in earlier._factors.items() if earlier else ():
            for total, factor in zip(sums[name], factors, strict=True):
                total += factor.times(torch.eye(len(total), device=total.device))
        return cls(
            {
                name: (Factor.of(rows, OTHER_RANK), Factor.of(columns, _column_rank(tensors[name])))
                for name, (rows, columns) in sums.items()
            }
        )

    def penalty(self, changes: Mapping[str, Tensor]) -> Tensor:
        """About what these changes to the tensors add to the loss, summed over the old views."""
        parts = []
        for name, (rows, columns) in self._factors.items():
            change = _matrix(changes[name])
            parts.append(
                (rows.times(change.T).T * columns.times(change)).sum()
                / columns.diagonal.sum().clamp(min=1e-20)
            )
        parts += [self._logit_moves(layer, changes) for layer in LOGIT_LAYERS if f"{layer}.weight" in changes]
        return torch.stack(parts).sum() / 2

    def _logit_moves(self, layer: str, changes: Mapping[str, Tensor]) -> Tensor:
        """The squared changes of a layer's class logits at the old objects.

        A softmax that is sure, or has one class, has no Fisher information, so another class could take every
        object for free. The layer that gives the boxes reads the same inputs, and its factor sums those.
        """
        boxes, share = LOGIT_LAYERS[layer]
        inputs, ones = (self._factors[f"{boxes}.{part}"][1] for part in ("weight", "bias"))
        weight, bias = changes[f"{layer}.weight"], changes[f"{layer}.bias"]
        return share * ((inputs.times(weight) * weight).sum() + ones.diagonal.sum() * bias.square().sum())

    def holds(self, name: str) -> bool:
        """False for a tensor that acts only through choices, which have no gradient."""
        return bool(self._factors[name][1].diagonal.any())

    def values(self) -> dict[str, np.ndarray]:
        values = {}
        for name, factors in self._factors.items():
            for side, (directions, rest) in zip(("rows", "columns"), factors, strict=True):
                scales = directions.abs().amax(dim=1).clamp(min=1e-20) / 127
                values[f"{name}.{side}"] = (
                    (directions / scales[:, None]).round().to(torch.int8).contiguous().numpy()
                )
                values[f"{name}.{side}.scales"], values[f"{name}.{side}.rest"] = scales.numpy(), rest.numpy()
        return values

    @classmethod
    def stored(cls, values: Values, before: Values, now: Mapping[str, Tensor]) -> Self:
        """For the tensors `now`, which may have more rows than those `before`. Raises ValueError."""

        def factor(key: str, rank: int, length: int) -> Factor:
            rank = min(rank, length)
            shapes = {"": (rank, length), ".scales": (rank,), ".rest": (length,)}
            directions, scales, rest = (stored_tensor(values, key + end, shapes[end], CPU) for end in shapes)
            return Factor(directions * scales[:, None], rest)

        factors = {}
        for name, tensor in now.items():
            old = _matrix(torch.from_numpy(before[name]))
            pair = [
                factor(f"{name}.rows", OTHER_RANK, len(old)),
                factor(f"{name}.columns", _column_rank(tensor), old.shape[1]),
            ]
            growing = int(tensor.dim() == 1)
            pair[growing] = pair[growing].extended(
                stored_rows(name, len(before[name]), len(tensor)), len(tensor)
            )
            rows, columns = (Factor(*(part.to(tensor.device) for part in one)) for one in pair)
            factors[name] = rows, columns
        return cls(factors)


def _matrix(tensor: Tensor) -> Tensor:
    return tensor.flatten(1) if tensor.dim() > 1 else tensor[None]


def _column_rank(tensor: Tensor) -> int:
    return INPUT_RANK if tensor.dim() > 1 and tensor[0].numel() >= WIDE else OTHER_RANK


def _probe(proposals: Proposals, random: torch.Generator) -> Tensor:
    """A random sum of the outputs, in units in which the Fisher information is the identity."""
    boxes, scores = proposals
    chances = torch.cat([scores, 1 - scores.sum(dim=1, keepdim=True)], dim=1).clamp(min=1e-6)
    sides = (boxes[:, 2:] - boxes[:, :2]).detach().clamp(min=1e-3).repeat(1, 2)
    edges = boxes / (BOX_ERROR * sides) * scores.detach().sum(dim=1, keepdim=True).sqrt()
    outputs = torch.cat([2 * chances.sqrt(), edges], dim=1)
    return (outputs * torch.randn(outputs.shape, generator=random).to(outputs.device)).sum()
