"""The basis in which a task's queries are learned.

One domain's embeddings lie close together, and what tells its classes apart has little variance. Gradient
descent would take thousands of steps to find it in the plain basis.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torchvision.ops import box_iou

from det_lynx.proposers.owlvit.queries import Queries
from det_lynx.proposers.owlvit.tail import base_patches
from det_lynx.proposers.protocol import Example

VARIANCE_FLOOR = 0.1  # of the mean variance: directions with less are not blown up further


@torch.no_grad()
def whitening(examples: Iterable[Example], queries: Queries, hard_patches: int) -> Tensor:
    """A basis (E, E + 1) in which the patches that matter are centred, and spread equally in all directions.

    Those are the two that fit each true box best, and the `hard_patches` of a view that score highest.
    """
    rows = []
    for features, target, _ in examples:
        base = base_patches(features)
        nearest = box_iou(base.boxes, target.boxes).topk(2, dim=0).indices.flatten()
        rows.append(base.embeddings[torch.cat([nearest, queries(base).amax(1).topk(hard_patches).indices])])
    embeddings = torch.cat(rows)
    variances, axes = torch.linalg.eigh(embeddings.T.cov(correction=0).double())
    gains = (variances / variances.mean().clamp(min=1e-8) + VARIANCE_FLOOR).rsqrt()
    matrix = (axes * gains @ axes.T).float()
    return torch.cat([matrix, -matrix @ embeddings.mean(dim=0)[:, None]], dim=1)
