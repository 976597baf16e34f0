"""A timm ViT, in stages that can be cut at any depth.

Shapes: B images, S pixels a side, T tokens (the class token and any registers, then the patches), D width.
"""

from collections import OrderedDict
from typing import Any

import timm
import torch
from safetensors import SafetensorError
from timm.models.vision_transformer import Block, VisionTransformer
from torch import Tensor, nn

from det_lynx.adapters.adapt import Adapters
from det_lynx.backbones.hub import Checkpoint
from det_lynx.backbones.identity import Preprocessing
from det_lynx.backbones.stages import adapted_stages
from det_lynx.config import AdapterSettings
from det_lynx.errors import LynxError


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
    def forward(self, tokens: Tensor) -> Tensor:
        return tokens + super().forward(tokens)


class Vit(nn.Module):
    def __init__(self, checkpoint: Checkpoint, size: int) -> None:
        super().__init__()
        model: Any = _load(checkpoint, size)
        self.preprocessing = Preprocessing(
            size=size, mean=model.pretrained_cfg["mean"], std=model.pretrained_cfg["std"]
        )
        self.mean, self.std = (
            nn.Buffer(255 * torch.tensor(values))
            for values in (self.preprocessing.mean, self.preprocessing.std)
        )
        self.width: int = model.embed_dim
        self.grid: int = model.patch_embed.grid_size[0]
        self.stages = nn.ModuleList()
        for block in model.blocks:
            block.attn.qkv = SplitQkv(block.attn.qkv)
            self.stages.append(Residual(OrderedDict(norm=block.norm1, attn=block.attn, scale=block.ls1)))
            self.stages.append(Residual(OrderedDict(norm=block.norm2, mlp=block.mlp, scale=block.ls2)))
        self.norm = model.norm
        model.blocks = model.norm = nn.Identity()
        self.stem = model
        self.requires_grad_(False).eval()

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """Bytes (B, S, S, 3) to the tokens (B, T, D) before each stage and after the last."""
        depths = [self.stem.forward_features(((pixels.float() - self.mean) / self.std).permute(0, 3, 1, 2))]
        for stage in self.stages:
            depths.append(stage(depths[-1]))
        return depths

    def cut(self, settings: AdapterSettings) -> int:
        """The depth whose tokens `adapted_end` takes."""
        return adapted_stages(len(self.stages), settings).start

    def adapted_end(self, adapters: Adapters, settings: AdapterSettings) -> nn.Sequential:
        """The stages from the cut on, named by their place in the whole, and the last norm."""
        adapted = adapted_stages(len(self.stages), settings)
        end = nn.Sequential()
        for index in range(adapted.start, len(self.stages)):
            stage = self.stages[index]
            end.add_module(str(index), adapters.adapt(stage, settings) if index in adapted else stage)
        end.add_module("norm", self.norm)
        return end


def _load(checkpoint: Checkpoint, size: int) -> VisionTransformer:
    try:
        with torch.random.fork_rng(devices=[]):  # timm draws weights before it loads the real ones
            model = timm.create_model(
                f"local-dir:{checkpoint.folder}", pretrained=True, num_classes=0, img_size=size
            )
        if type(model) is not VisionTransformer or any(type(block) is not Block for block in model.blocks):
            raise TypeError(f"it is a {checkpoint.config['architecture']}")
    except (OSError, KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        raise LynxError(f"The base {checkpoint.name} is not a whole, plain ViT of timm's: {error}") from error
    if size % (patch := model.patch_embed.patch_size[0]):
        raise LynxError(f"network.size is {size}, but {checkpoint.name} needs a multiple of {patch}.")
    return model
