"""What the views that a task was learned from look like, so that it can tell foreign ones."""

from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from det_lynx.tensors import Values, as_stored, stored_tensor

SLOTS = 4  # each update may show a new camera. Past these, the two most alike are pooled.


class Scenes(NamedTuple):
    """Mean descriptions of whole views: their first part, of width D."""

    counts: Tensor  # (SLOTS,), the largest first
    means: Tensor  # (SLOTS, D), zero in an unused slot

    @classmethod
    def of(cls, views: Tensor) -> Self:
        return cls(torch.zeros(SLOTS), torch.zeros(SLOTS, views.shape[1])).with_more(views)

    def with_more(self, views: Tensor) -> Self:
        """After a lesson on `views` (n, D)."""
        if not len(views):
            return self
        counts = F.pad(self.counts, (0, 1), value=len(views))
        sums = torch.cat([self.counts[:, None] * self.means, views.sum(dim=0, keepdim=True)])
        if counts.all():
            directions = F.normalize(sums)
            kept, gone = divmod(int((directions @ directions.T).fill_diagonal_(-2).argmax()), len(counts))
            for one in (counts, sums):
                one[kept] += one[gone]
                one[gone] = 0
        order = counts.argsort(descending=True, stable=True)[:SLOTS]
        return type(self)(counts[order], sums[order] / counts[order, None].clamp(min=1))

    def values(self) -> dict[str, np.ndarray]:
        return as_stored({"scenes": self.means}) | {"scene_counts": self.counts.numpy()}

    @classmethod
    def stored(cls, values: Values, width: int) -> Self:
        shapes = {"scene_counts": (SLOTS,), "scenes": (SLOTS, width)}
        return cls(*(stored_tensor(values, name, shapes[name], torch.device("cpu")) for name in shapes))
