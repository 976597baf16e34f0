"""A task's classes as query vectors, and the everyday words that argue against them."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from det_lynx.config import prompt_for
from det_lynx.detectors.owlvit.network import Patches

Embed = Callable[[Sequence[str]], Tensor]

WHITENING_FLOOR = 0.1  # of the mean variance: directions with less are not blown up further
FAINT_LOGIT = -3.0  # below this the base does not see a thing at all
SYNONYM_MARGIN, SYNONYM_SHARE = 1.0, 0.3


def everyday_prompts() -> list[str]:
    words = re.split(r", |\n", Path(__file__).with_name("everyday_objects.txt").read_text().strip())
    return [prompt_for(word, {}) for word in words]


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


def whitening(embeddings: Tensor) -> Tensor:
    """(n, E) to a basis (E, E + 1) in which they are centred, and spread about equally in all directions.

    One domain's embeddings lie close together, and what tells its classes apart has little variance.
    Gradient descent would take thousands of steps to find it in the plain basis.
    """
    variances, axes = torch.linalg.eigh(embeddings.T.cov(correction=0).double())
    gains = (variances / variances.mean().clamp(min=1e-8) + WHITENING_FLOOR).rsqrt()
    matrix = (axes * gains @ axes.T).float()
    return torch.cat([matrix, -matrix @ embeddings.mean(dim=0)[:, None]], dim=1)


class Rivals(NamedTuple):
    """The base's knowledge of things that the task was never shown.

    A cow task has met no sheep, but the base has. Where it would sooner say "sheep", the task's logits fall.
    """

    prompts: list[str]
    vectors: Tensor  # (R, E), of the prompts
    own: Tensor  # (C, E), of the task's class names
    weight: Tensor  # ()

    @classmethod
    def choose(cls, own: Tensor, objects: Patches, classes: Tensor, weight: float, embed: Embed) -> Self:
        """Every everyday word but those that the base often gives to the true `objects` of some class."""
        prompts = everyday_prompts()
        vectors = embed(prompts)
        right = objects.logits(own).gather(1, classes[:, None]).clamp(min=FAINT_LOGIT)
        fits = (objects.logits(vectors) > right - SYNONYM_MARGIN).float()
        shares = torch.stack([fits[classes == index].mean(dim=0) for index in classes.unique()])
        kept = (shares.amax(dim=0) < SYNONYM_SHARE).nonzero()[:, 0]
        return cls([prompts[row] for row in kept.tolist()], vectors[kept], own, own.new_tensor(weight))

    def penalty(self, patches: Patches) -> Tensor:
        """(K, 1): minus the log of the share that the task's own names get, times the weight."""
        own = F.pad(patches.logits(self.own), (0, 1), value=FAINT_LOGIT).logsumexp(dim=1, keepdim=True)
        everything = torch.cat([own, patches.logits(self.vectors)], dim=1).logsumexp(dim=1, keepdim=True)
        return self.weight * (everything - own)
