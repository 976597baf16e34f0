"""The basis in which a layer that reads a frozen trunk is learned.

One domain's features lie close together, and what tells its classes apart has little variance. Gradient
descent would take thousands of steps to find it in the plain basis.
"""

import torch
from torch import Tensor


def whitening(rows: Tensor, floor: float) -> Tensor:
    """A basis (F, F + 1) in which the rows (n, F) are centred, and spread equally in all directions.

    Directions with less than `floor` of the mean variance are not blown up further.
    """
    variances, axes = torch.linalg.eigh(rows.T.cov(correction=0).double())
    gains = (variances / variances.mean().clamp(min=1e-8) + floor).rsqrt()
    matrix = (axes * gains @ axes.T).float()
    return torch.cat([matrix, -matrix @ rows.mean(dim=0)[:, None]], dim=1)
