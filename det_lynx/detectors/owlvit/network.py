"""OWL-ViT's image side, in pieces that can be cut at any depth and run on a few patches.

transformers' own modules do neither, and take seconds to import. The tests hold these to its outputs.

Shapes: B images, P patches, K chosen patches, D tower width, E embedding width, C classes.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn


def take_rows(tokens: Tensor, rows: Tensor) -> Tensor:
    """(B, T, D) and indices (B, K) to (B, K, D)."""
    return tokens.gather(1, rows[..., None].expand(-1, -1, tokens.shape[-1]))


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, eps: float) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width, eps)
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (nn.Linear(width, width) for _ in range(4))

    def forward(self, tokens: Tensor, rows: Tensor | None = None) -> Tensor:
        """With `rows`, only those tokens are computed. They still attend to all, so the result is exact."""
        context = asking = self.norm(tokens)
        if rows is not None:
            tokens, asking = take_rows(tokens, rows), take_rows(context, rows)
        query, key, value = (
            projected.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for projected in (self.q_proj(asking), self.k_proj(context), self.v_proj(context))
        )
        mixed = F.scaled_dot_product_attention(query, key, value)
        return tokens + self.out_proj(mixed.transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self, width: int, hidden: int, eps: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width, eps)
        self.fc1 = nn.Linear(width, hidden)
        self.fc2 = nn.Linear(hidden, width)

    def forward(self, tokens: Tensor) -> Tensor:
        hidden = self.fc1(self.norm(tokens))
        return tokens + self.fc2(hidden * torch.sigmoid(1.702 * hidden))


class Patches(NamedTuple):
    """What the heads say of each patch before any class is named."""

    embeddings: Tensor  # (B, K, E), unit length
    shift: Tensor  # (B, K, 1)
    scale: Tensor  # (B, K, 1)
    box_logits: Tensor  # (B, K, 4)


class Heads(nn.Module):
    def __init__(self, width: int, embedding_width: int, eps: float) -> None:
        super().__init__()
        self.token_norm = nn.LayerNorm(width, eps)
        self.patch_norm = nn.LayerNorm(width, eps)
        self.embed = nn.Linear(width, embedding_width)
        self.shift = nn.Linear(width, 1)
        self.scale = nn.Linear(width, 1)
        self.box0 = nn.Linear(width, width)
        self.box1 = nn.Linear(width, width)
        self.box2 = nn.Linear(width, 4)

    def forward(self, tokens: Tensor) -> Patches:
        """`tokens` is (B, 1 + K, D), with the class token first."""
        tokens = self.token_norm(tokens)
        patches = self.patch_norm(tokens[:, 1:] * tokens[:, :1])
        embeddings = F.normalize(self.embed(patches).float(), dim=-1)
        hidden = F.gelu(self.box1(F.gelu(self.box0(patches))))
        with torch.autocast(tokens.device.type, enabled=False):
            patches, hidden = patches.float(), hidden.float()
            return Patches(embeddings, self.shift(patches), F.elu(self.scale(patches)) + 1, self.box2(hidden))


class Network(nn.Module):
    """The frozen network. `stages` alternates attention and MLP, so block i is stages 2i and 2i + 1."""

    def __init__(self, vision: dict[str, Any], embedding_width: int) -> None:
        super().__init__()
        width, eps, patch = vision["hidden_size"], vision["layer_norm_eps"], vision["patch_size"]
        self.image_size: int = vision["image_size"]
        self.grid: int = self.image_size // patch
        self.patchify = nn.Conv2d(3, width, patch, stride=patch, bias=False)
        self.class_token = nn.Parameter(torch.empty(width))
        self.positions = nn.Parameter(torch.empty(1 + self.grid**2, width))
        self.input_norm = nn.LayerNorm(width, eps)
        self.stages = nn.ModuleList()
        for _ in range(vision["num_hidden_layers"]):
            self.stages.append(Attention(width, vision["num_attention_heads"], eps))
            self.stages.append(Mlp(width, vision["intermediate_size"], eps))
        self.heads = Heads(width, embedding_width, eps)

    def forward(self, pixels: Tensor) -> tuple[list[Tensor], Patches]:
        """Normalised pixels (B, 3, S, S) to the tokens (B, 1 + P, D) at every depth, and every patch."""
        patches = self.patchify(pixels).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.class_token.expand(patches.shape[0], 1, -1), patches], dim=1)
        depths = [self.input_norm(tokens + self.positions)]
        for stage in self.stages:
            depths.append(stage(depths[-1]))
        return depths, self.heads(depths[-1])

    def checkpoint_names(self) -> dict[str, str]:
        """The name that each parameter has in a transformers checkpoint."""
        tower = "owlvit.vision_model"
        prefixes = {
            "patchify": f"{tower}.embeddings.patch_embedding",
            "class_token": f"{tower}.embeddings.class_embedding",
            "positions": f"{tower}.embeddings.position_embedding.weight",
            "input_norm": f"{tower}.pre_layernorm",
            "heads.token_norm": f"{tower}.post_layernorm",
            "heads.patch_norm": "layer_norm",
            "heads.embed": "class_head.dense0",
            "heads.shift": "class_head.logit_shift",
            "heads.scale": "class_head.logit_scale",
            "heads.box": "box_head.dense",
        }
        for index in range(len(self.stages)):
            block, half = divmod(index, 2)
            layer = f"{tower}.encoder.layers.{block}"
            prefixes[f"stages.{index}.norm"] = f"{layer}.layer_norm{half + 1}"
            prefixes[f"stages.{index}."] = f"{layer}.{'mlp' if half else 'self_attn'}."
        return {
            name: next(theirs + name[len(ours) :] for ours, theirs in prefixes.items() if name.startswith(ours))
            for name in self.state_dict()
        }
