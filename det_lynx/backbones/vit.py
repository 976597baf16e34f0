"""A timm ViT, in stages that can be cut at any depth.

Shapes: B images, S pixels a side, T tokens (the class token and any registers, then the patches), D width.
"""

from collections import OrderedDict
from typing import Any

import torch
import torch.nn.functional as F
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from det_lynx.backbones.hub import Checkpoint
from det_lynx.backbones.staged import Staged, load_timm
from det_lynx.backbones.stages import adapted_stages
from det_lynx.config import AdapterSettings
from det_lynx.errors import LynxError

PATCH_WEIGHT = 0.6  # the mean patch's length, in lengths of the class token


def plain_vit(checkpoint: Checkpoint, size: int) -> Any:
    """timm's model, frozen, for images of `size` pixels a side."""
    model = load_timm(checkpoint, num_classes=0, img_size=size)
    if {type(model), *map(type, getattr(model, "blocks", ()))} != {VisionTransformer, Block}:
        raise LynxError(f"The base {checkpoint.name} is not a plain ViT.")
    if size % (patch := model.patch_embed.patch_size[0]):
        raise LynxError(f"The size is {size}, but {checkpoint.name} needs a multiple of {patch}.")
    return model


class SplitQkv(nn.Module):
    """A fused projection as three matrices, so that each has singular values of its own."""

    def __init__(self, fused: nn.Linear) -> None:
        super().__init__()
        for index, name in enumerate("qkv"):
            part = nn.Linear(fused.in_features, fused.out_features // 3, fused.bias is not None, "meta")
            rows = {key: tensor.chunk(3)[index] for key, tensor in fused.state_dict().items()}
            part.load_state_dict(rows, assign=True)
            self.add_module(name, part)

    def forward(self, tokens: Tensor) -> Tensor:
        return torch.cat([part(tokens) for part in self.children()], dim=-1)


class Residual(nn.Sequential):
    """Layers whose output is added to their input."""

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens + super().forward(tokens)


class Vit(Staged):
    """Block i is the stages 2i (attention) and 2i + 1 (MLP), each from tokens (B, T, D) to the same."""

    def __init__(self, checkpoint: Checkpoint, size: int, patch_blocks: int = 0) -> None:
        model = plain_vit(checkpoint, size)
        super().__init__(model, size)
        self.grid: int = size // model.patch_embed.patch_size[0]
        self._patch_blocks = min(patch_blocks, len(model.blocks))
        self.vector_width = self.width * (2 if patch_blocks else 1)
        self.stages = nn.ModuleList()
        for block in model.blocks:
            block.attn.qkv = SplitQkv(block.attn.qkv)
            self.stages.append(Residual(OrderedDict(norm=block.norm1, attn=block.attn, scale=block.ls1)))
            self.stages.append(Residual(OrderedDict(norm=block.norm2, mlp=block.mlp, scale=block.ls2)))
        self.norm = model.norm
        model.blocks = model.norm = nn.Identity()
        self.stem = model
        self.requires_grad_(False).eval()

    def adapted(self, settings: AdapterSettings) -> range:
        return adapted_stages(len(self.stages), settings)

    def cut(self, settings: AdapterSettings) -> int:
        return min(super().cut(settings), len(self.stages) - 2 * self._patch_blocks)

    def pooled(self, end: nn.Sequential, inputs: Tensor) -> Tensor:
        """The class token, then the mean of the patch tokens that enter the last `patch_blocks` blocks."""
        if not self.stem.has_class_token:
            raise LynxError("This ViT has no class token for a classifier to read.")
        reading = range(len(self.stages) - 2 * self._patch_blocks, len(self.stages), 2)
        tokens, means = inputs, []
        for index, stage in end[:-2].named_children():
            if int(index) in reading:
                means.append(self.norm(tokens[:, -(self.grid**2) :]).mean(dim=1))
            tokens = stage(tokens)
        vector = end[-2:](tokens[:, 0])  # after the last attention, no token looks at another
        if not means:
            return vector
        length = PATCH_WEIGHT * vector.norm(dim=1, keepdim=True)
        return torch.cat([vector, length * F.normalize(torch.stack(means).mean(dim=0))], dim=1)
