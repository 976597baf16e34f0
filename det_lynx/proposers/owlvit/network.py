"""OWL-ViT's image side, in pieces that can be cut at any depth and run on a few patches.

transformers' own modules do neither, and take seconds to import. The tests hold these to its outputs.

Shapes: B images, P patches, K chosen patches, D tower width, E embedding width, C classes.
"""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from det_lynx.backbones.identity import Preprocessing
from det_lynx.backbones.normalise import Normalise


class Attention(nn.Module):
    """A block's first half: self-attention, with its norm and residual."""

    def __init__(self, width: int, heads: int, eps: float) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width, eps)
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (nn.Linear(width, width) for _ in range(4))

    def forward(self, tokens: Tensor, rows: Tensor | None = None) -> Tensor:
        """(B, T, D). With `rows`, only those are computed, exactly: they still attend to all."""
        context = asking = self.norm(tokens)
        if rows is not None:
            tokens, asking = tokens[:, rows], context[:, rows]
        query, key, value = (
            projected.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for projected in (self.q_proj(asking), self.k_proj(context), self.v_proj(context))
        )
        mixed = F.scaled_dot_product_attention(query, key, value)
        return tokens + self.out_proj(mixed.transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    """A block's second half: the MLP, with its norm and residual."""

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

    embeddings: Tensor  # (K, E), unit length
    shift: Tensor  # (K, 1)
    scale: Tensor  # (K, 1)
    boxes: Tensor  # (K, 4) xyxy in fractions of the view

    def logits(self, queries: Tensor) -> Tensor:
        """(C, E) to (K, C)."""
        return (self.embeddings @ queries.T + self.shift) * self.scale

    def take(self, rows: Tensor) -> "Patches":
        return Patches(*(part[rows] for part in self))


class Heads(nn.Module):
    """From the last tokens to each patch's box and class embedding."""

    def __init__(self, width: int, embedding_width: int, grid: int, eps: float) -> None:
        super().__init__()
        self.anchors = nn.Buffer(_anchors(grid), persistent=False)
        self.token_norm = nn.LayerNorm(width, eps)
        self.patch_norm = nn.LayerNorm(width, eps)
        self.embed = nn.Linear(width, embedding_width)
        self.shift = nn.Linear(width, 1)
        self.scale = nn.Linear(width, 1)
        self.box0 = nn.Linear(width, width)
        self.box1 = nn.Linear(width, width)
        self.box2 = nn.Linear(width, 4)

    def forward(self, tokens: Tensor, class_tokens: Tensor, patches: Tensor) -> Patches:
        """Patch tokens (K, D), their images' class tokens (K or 1, D), and their places (K,) in the grid."""
        merged = self.patch_norm(self.token_norm(tokens) * self.token_norm(class_tokens))
        embeddings = F.normalize(self.embed(merged).float(), dim=-1)
        hidden = F.gelu(self.box1(F.gelu(self.box0(merged)))).float()
        with torch.autocast(tokens.device.type, enabled=False):
            merged = merged.float()
            centres, sizes = (self.box2(hidden) + self.anchors[patches]).sigmoid().chunk(2, dim=-1)
            boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], dim=-1)
            return Patches(embeddings, self.shift(merged), F.elu(self.scale(merged)) + 1, boxes)


def _anchors(grid: int) -> Tensor:
    """(P, 4): the logits of a cxcywh box of one patch's size, at each patch's lower right corner."""
    steps = torch.arange(1, grid + 1, device="cpu") / grid
    corners = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=-1).flatten(0, 1)
    boxes = F.pad(corners, (0, 2), value=1 / grid)
    return torch.log(boxes + 1e-4) - torch.log1p(1e-4 - boxes)


class Network(nn.Module):
    """The frozen network. `stages` alternates attention and MLP, so block i is stages 2i and 2i + 1."""

    def __init__(self, vision: dict[str, Any], embedding_width: int, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.normalise = Normalise(preprocessing)
        width, eps, patch = vision["hidden_size"], vision["layer_norm_eps"], vision["patch_size"]
        self.grid: int = preprocessing.size // patch
        self.patchify = nn.Conv2d(3, width, patch, stride=patch, bias=False)
        self.class_token = nn.Parameter(torch.empty(width))
        self.positions = nn.Parameter(torch.empty(1 + self.grid**2, width))
        self.input_norm = nn.LayerNorm(width, eps)
        self.stages = nn.ModuleList()
        for _ in range(vision["num_hidden_layers"]):
            self.stages.append(Attention(width, vision["num_attention_heads"], eps))
            self.stages.append(Mlp(width, vision["intermediate_size"], eps))
        self.heads = Heads(width, embedding_width, self.grid, eps)

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Bytes (B, S, S, 3) to the tokens (B, 1 + P, D) before each stage and after the last."""
        patches = self.patchify(self.normalise(pixels)).flatten(2).transpose(1, 2)
        tokens = torch.cat([self.class_token.expand(patches.shape[0], 1, -1), patches], dim=1)
        depths = [self.input_norm(tokens + self.positions)]
        for stage in self.stages:
            depths.append(stage(depths[-1]))
        return depths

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
            name: next(
                theirs + name[len(ours) :] for ours, theirs in prefixes.items() if name.startswith(ours)
            )
            for name in self.state_dict()
        }
