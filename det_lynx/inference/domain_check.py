"""What keeps an OWL-ViT task of format version 1 quiet on another task's images.

Such a task stored a subspace that describes its patches. It gives way where a patch is unusual for it *and*
another task knows that patch much better. The limits are part of that format.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

from det_lynx.backbones.trunk import Features
from det_lynx.overlaps import box_iou
from det_lynx.proposers.protocol import Proposals
from det_lynx.tensors import Values, stored_tensor

# From no effect to silence, in a task's distance over the nearest task's, and over its own typical one.
FURTHER_THAN_ANOTHER, FURTHER_THAN_USUAL = (1.1, 1.35), (1.25, 1.45)
FOREIGN_VIEW = (0.3, 0.8)  # a view's mean doubt: the higher, the less evidence is asked of a patch
KINDRED = 0.4  # a cosine of names: "worker" and "person" have 0.54, "jellyfish" and "platelets" 0.14


class Domain(NamedTuple):
    """A flat subspace through the patch embeddings of a task's objects and their surroundings."""

    centre: Tensor  # (E,)
    axes: Tensor  # (rank, E), orthonormal
    typical: Tensor  # (), the median distance of the task's own objects
    names: Tensor  # (C, E), unit length: what sets each class name apart from names in general

    @classmethod
    def stored(cls, values: Values, classes: int) -> Self | None:
        if (axes := values.get("axes")) is None:
            return None
        shapes = (axes.shape[-1:], axes.shape[-2:], (), (classes, *axes.shape[-1:]))
        named = zip(cls._fields, shapes, strict=True)
        return cls(*(stored_tensor(values, name, shape, torch.device("cpu")) for name, shape in named))

    def distances(self, embeddings: Tensor) -> Tensor:
        """(P, E) of unit length to (P,): how far each lies from the subspace."""
        products = embeddings @ torch.cat([self.centre[None], self.axes]).T
        from_centre = 1 - 2 * products[:, 0] + self.centre.square().sum()
        within = (products[:, 1:] - self.axes @ self.centre).square().sum(dim=1)
        return (from_centre - within).clamp(min=1e-8).sqrt()


def checked[Key](
    found: Mapping[Key, Proposals], domains: Mapping[Key, Domain], features: Features, claimed: Tensor
) -> dict[Key, Proposals]:
    """One view's candidates, with the scores of the tasks in `domains` lowered where it is not theirs.

    `claimed` () is whether a verified task finds an object in the view, and so may know it better.
    """
    embeddings, others = features["embeddings"].float().cpu(), list(domains.values())
    distances = torch.stack([domain.distances(embeddings) for domain in others])
    nearest, owners = distances.min(dim=0)
    than_usual = distances / torch.stack([domain.typical for domain in others])[:, None]
    foreign = _ramp(_doubt(distances / nearest, than_usual).mean(dim=1, keepdim=True), *FOREIGN_VIEW)
    # A patch that the task knows best has a ratio of 1, and keeps it however foreign the rest is.
    to_stored = _doubt(1 + (distances / nearest - 1) * (1 + 3 * foreign), than_usual + 0.2 * foreign)
    to_verified = claimed * _ramp(_ramp(than_usual, *FURTHER_THAN_USUAL).mean(dim=1), *FOREIGN_VIEW)
    result = dict(found)
    for at, (key, domain) in enumerate(domains.items()):
        if key in found:
            boxes, scores = found[key]
            patches = box_iou(boxes, features["boxes"].cpu().clamp(0, 1)).argmax(dim=1)
            doubt = to_stored[at][patches, None] * _unrelated(domain, others)[owners[patches]]
            result[key] = Proposals(boxes, scores * (1 - doubt.maximum(to_verified[at])))
    return result


def _unrelated(own: Domain, others: Sequence[Domain]) -> Tensor:
    """(T, C): whether a class gives way to each task. "Person" does not, to "worker"."""
    return torch.stack([(own.names @ other.names.T).amax(dim=1) for other in others]) < KINDRED


def _doubt(than_another: Tensor, than_usual: Tensor) -> Tensor:
    return torch.minimum(_ramp(than_another, *FURTHER_THAN_ANOTHER), _ramp(than_usual, *FURTHER_THAN_USUAL))


def _ramp(values: Tensor, low: float, high: float) -> Tensor:
    return ((values - low) / (high - low)).clamp(0, 1)
