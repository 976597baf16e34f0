"""What a task's images look like to the frozen base, in a few kilobytes and with no image's features."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

RANK = 24
SCENERY_SHARE = 0.35  # a task must know its backgrounds too, since other tasks see things in them


class Domain(NamedTuple):
    """A flat subspace through the patch embeddings of a task's objects and their surroundings."""

    centre: Tensor  # (E,)
    axes: Tensor  # (rank, E), orthonormal
    typical: Tensor  # (), the median distance of the task's own objects
    names: Tensor  # (C, E), unit length: what sets each class name apart from names in general

    @classmethod
    def fit(cls, objects: Tensor, scenery: Tensor, names: Tensor) -> Self:
        """From the embeddings (n, E) of patches on true objects, and (m, E) of patches anywhere."""
        shares = ((objects, 1 - SCENERY_SHARE), (scenery, SCENERY_SHARE))
        weights = torch.cat([torch.full_like(part[:, 0], share / len(part)) for part, share in shares])
        patches = torch.cat([objects, scenery])
        centre = weights @ patches
        spread = (patches - centre).T * weights @ (patches - centre)
        axes = torch.linalg.eigh(spread.double()).eigenvectors.T[-min(RANK, len(centre) // 2) :]
        domain = cls(centre, axes.float(), centre.new_ones(()), names)
        return domain._replace(typical=domain.distances(objects).median())

    def distances(self, embeddings: Tensor) -> Tensor:
        """(P, E) to (P,): how far each lies from the subspace."""
        # Embeddings have unit length, so one product gives both distances with no centred copy of them.
        products = embeddings @ torch.cat([self.centre[None], self.axes]).T
        from_centre = 1 - 2 * products[:, 0] + self.centre.square().sum()
        within = (products[:, 1:] - self.axes @ self.centre).square().sum(dim=1)
        return (from_centre - within).clamp(min=1e-8).sqrt()
