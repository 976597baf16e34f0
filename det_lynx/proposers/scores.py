"""From class logits to scores, as each loss defines them."""

import torch.nn.functional as F
from torch import Tensor

from det_lynx.config import Loss


def with_background(logits: Tensor) -> Tensor:
    """(K, C) to (K, C + 1). With the background's logit at 0, a lone class scores as in the base."""
    return F.pad(logits, (0, 1))


def probabilities(logits: Tensor, loss: Loss) -> Tensor:
    return with_background(logits).softmax(dim=-1)[:, :-1] if loss == "cross_entropy" else logits.sigmoid()
