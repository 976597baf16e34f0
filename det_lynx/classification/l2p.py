"""L2P (Wang et al., CVPR 2022): all tasks share a pool of prompts, from which each image takes a few.

Shapes: B images, T tokens, D width.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from det_lynx.classification.backbone import Backbone, Encoder
from det_lynx.classification.method import File
from det_lynx.classification.one_model import OneModel
from det_lynx.classification.prompted import Prompted, cosines
from det_lynx.tensors import load_into

POOL_SIZE, PROMPT_LENGTH, CHOSEN = 10, 10, 4  # the authors' settings for CIFAR-100


class PromptPool(Prompted):
    """Puts the prompts with the nearest keys before an image's tokens, and reads their mean output."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        self.prompts, self.keys = self.new_vectors(POOL_SIZE, PROMPT_LENGTH), self.new_vectors(POOL_SIZE)

    def forward(self, *features: Tensor) -> Tensor:
        inputs, queries = features
        prompts = self.prompts[cosines(queries, self.keys).topk(CHOSEN).indices].flatten(1, 2)
        with self._backbone.runtime.autocast():
            tokens = self.stages[:-2](torch.cat([prompts, inputs.float()], dim=1))
            # After the last attention, no token looks at another.
            return self.stages[-2:](tokens[:, : prompts.shape[1]]).float().mean(dim=1)

    def penalty(self, *features: Tensor) -> Tensor:
        """Pulls the chosen keys towards the queries."""
        return (1 - cosines(features[1], self.keys).topk(CHOSEN).values).sum()


class L2P(OneModel):
    """Each task goes on training the pool, and its file holds the whole of it."""

    def trainable(self, earlier: Sequence[File] = ()) -> Encoder:
        pool = PromptPool(self._backbone)
        if earlier:
            load_into(pool.learned(), earlier[-1].tensors)
        return pool
