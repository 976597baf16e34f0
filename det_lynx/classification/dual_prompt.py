"""DualPrompt (Wang et al., ECCV 2022): a general prompt for all tasks, and an expert prompt for each.

Both are prefixes: further keys and values for an attention. Shapes: B images, T tokens, L prefix, D width.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from det_lynx.classification.backbone import Backbone, Encoder
from det_lynx.classification.method import File
from det_lynx.classification.one_model import OneModel
from det_lynx.classification.prompted import Prompted, cosines
from det_lynx.tensors import load_into

GENERAL_BLOCKS, EXPERT_BLOCKS, PREFIX_LENGTH = 2, 3, 5  # the authors' settings for CIFAR-100


class DualPrompts(Prompted):
    """The general prompt on the first adapted blocks, and the expert with the nearest key on the next."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__(backbone)
        blocks = backbone.settings.adapter.blocks
        general = min(GENERAL_BLOCKS, blocks // 2)
        self.general = self.new_vectors(general, 2, PREFIX_LENGTH)
        self.expert = self.new_vectors(min(EXPERT_BLOCKS, blocks - general), 2, PREFIX_LENGTH)
        self.key = self.new_vectors()
        self.other_experts: list[Tensor] = []  # none in training, where the task is known
        self.other_keys: list[Tensor] = []

    def forward(self, *features: Tensor) -> Tensor:
        inputs, queries = features
        nearest = cosines(queries, torch.stack([*self.other_keys, self.key])).argmax(dim=1)
        experts = torch.stack([*self.other_experts, self.expert])[nearest]
        prefixes = torch.cat([self.general.expand(len(inputs), -1, -1, -1, -1), experts], dim=1)
        tokens = inputs.float()
        with self._backbone.runtime.autocast():
            for index, stage in enumerate(self.stages[:-2]):
                is_prompted = index % 2 == 0 and index // 2 < prefixes.shape[1]
                tokens = attend(stage, tokens, prefixes[:, index // 2]) if is_prompted else stage(tokens)
            return self.stages[-2:](tokens[:, 0]).float()

    def penalty(self, *features: Tensor) -> Tensor:
        """Pulls the task's key towards its images' queries."""
        return (1 - cosines(features[1], self.key[None])).sum()


class DualPrompt(OneModel):
    """A task goes on training the general prompt, and starts its expert from the last task's."""

    def trainable(self, earlier: Sequence[File] = ()) -> Encoder:
        prompts = DualPrompts(self._backbone)
        if earlier:
            load_into(
                {"adapted.general": prompts.general, "adapted.expert": prompts.expert}, earlier[-1].tensors
            )
        return prompts

    def trained(self, files: Sequence[File]) -> Encoder:
        *others, last = (super(DualPrompt, self).trained([file]) for file in files)
        assert isinstance(last, DualPrompts)
        last.other_experts = [one.get_parameter("expert").detach() for one in others]
        last.other_keys = [one.get_parameter("key").detach() for one in others]
        return last


def attend(stage: Any, tokens: Tensor, prefix: Tensor) -> Tensor:
    """An attention stage on tokens (B, T, D), with `prefix` (B, 2, L, D) before their keys and values."""
    attention, normed = stage.attn, stage.norm(tokens)

    def by_head(parts: Tensor) -> Tensor:
        """(B, n, T, D) to (n, B, heads, T, D / heads)."""
        return parts.unflatten(-1, (attention.num_heads, -1)).permute(1, 0, 3, 2, 4)

    queries, keys, values = by_head(torch.stack(attention.qkv(normed).chunk(3, dim=-1), dim=1))
    first_keys, first_values = by_head(prefix.to(keys.dtype))
    keys, values = (
        torch.cat([first_keys, attention.k_norm(keys)], dim=2),
        torch.cat([first_values, values], dim=2),
    )
    mixed = F.scaled_dot_product_attention(attention.q_norm(queries), keys, values)
    mixed = attention.norm(mixed.transpose(1, 2).flatten(2))
    if gate := getattr(attention, "gate", None):
        mixed = mixed * gate(normed).sigmoid()
    return tokens + stage.scale(attention.proj(mixed))
