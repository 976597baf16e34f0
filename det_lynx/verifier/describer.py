"""From boxes to descriptions, by a frozen ViT that looks at each box's crop.

Shapes: n boxes, S the view's side in pixels, P parts of a description, D the ViT's width.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import torch
import torch.nn.functional as F
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from det_lynx.backbones.hub import WEIGHTS, Checkpoint
from det_lynx.backbones.identity import Preprocessing
from det_lynx.backbones.normalise import Normalise
from det_lynx.backbones.trunk import Trunk
from det_lynx.config import RuntimeSettings
from det_lynx.errors import LynxError
from det_lynx.hardware import Runtime

# Task files hold statistics of descriptions, so all that shapes one is part of the stored format.
GRID, CONTEXT = 12, 1 / 6  # a crop's side in patches, and what it adds on each side, in sides of the box
BORDER = 2  # patches that show mostly context. The inner ones attend to them, and they are not pooled.
DEPTHS = (1 / 3, 1 / 2, 2 / 3, 1)  # the blocks that are read, in shares of the network
PARTS = 6
GREY = 115.0  # beyond the view's edge

CROPS_A_PASS = 16  # for each image that the runtime takes in one pass of a trunk

type Describe = Callable[[Tensor, Tensor], Tensor]


def crops(view: Tensor, boxes: Tensor, side: int) -> Tensor:
    """Bytes (S, S, 3) and boxes (n, 4) in fractions of them, to bytes (n, side, side, 3)."""
    sizes = boxes[:, 2:] - boxes[:, :2]
    steps = (torch.arange(2 * side) + 0.5) / (2 * side) * (1 + 2 * CONTEXT) - CONTEXT  # two samples a pixel
    across, down = (2 * (boxes[:, :2, None] + steps * sizes[:, :, None]) - 1).unbind(1)
    grid = torch.stack(torch.broadcast_tensors(across[:, None], down[:, :, None]), dim=-1)
    centred = view.permute(2, 0, 1)[None].float() - GREY
    sampled = F.grid_sample(centred, grid.flatten(0, 1)[None], align_corners=False)
    return (F.avg_pool2d(sampled, 2)[0] + GREY).round().byte().permute(1, 2, 0).reshape(-1, side, side, 3)


def pooled(tokens: Sequence[Tensor]) -> Tensor:
    """The tokens (n, T, D) at each of `DEPTHS`, to descriptions (n, P, D) whose parts have unit variance.

    The class token, which comes first, and late means say what kind of thing it is. Early deviations keep
    small marks and textures, which means lose.
    """
    early, middle, late, last = (
        one[:, -(GRID**2) :]
        .unflatten(1, (GRID, GRID))[:, BORDER:-BORDER, BORDER:-BORDER]
        .flatten(1, 2)
        .float()
        for one in tokens
    )
    parts = [tokens[-1][:, 0].float(), last.mean(1), late.mean(1), *map(_deviation, (late, middle, early))]
    return F.rms_norm(torch.stack(parts, dim=1), [last.shape[-1]], eps=1e-12)


def _deviation(patches: Tensor) -> Tensor:
    return (patches - patches.mean(1, keepdim=True)).square().mean(1).sqrt()  # `std` is several times slower


class _Tower(nn.Module):
    def __init__(self, checkpoint: Checkpoint, preprocessing: Preprocessing) -> None:
        from det_lynx.backbones.vit import plain_vit

        super().__init__()
        self.normalise, self.vit = Normalise(preprocessing), plain_vit(checkpoint, preprocessing.size)
        self.blocks, self.norm = self.vit.blocks, self.vit.norm
        self.vit.blocks = self.vit.norm = nn.Identity()

    def forward(self, pixels: Tensor) -> list[Tensor]:
        tokens = [self.vit.forward_features(self.normalise(pixels))]
        for block in self.blocks:
            tokens.append(block(tokens[-1]))
        return [self.norm(tokens[round(depth * len(self.blocks))]) for depth in DEPTHS]


class Describer:
    """The verifier's network. With its graph cached, neither timm nor the weights file is loaded."""

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        try:
            with safe_open(checkpoint.folder / WEIGHTS, "pt") as weights:
                self.width, _, patch, _ = weights.get_slice("patch_embed.proj.weight").get_shape()
            trained = checkpoint.config["pretrained_cfg"]
            preprocessing = Preprocessing(size=GRID * patch, mean=trained["mean"], std=trained["std"])
        except (KeyError, ValueError, SafetensorError) as error:
            raise LynxError(
                f"verifier.base is a plain ViT of timm's, and {checkpoint.name} is not."
            ) from error
        if runtime.precision == "int8":  # too coarse for the faint directions that the discriminant reads
            runtime = Runtime.choose(RuntimeSettings(device="cpu"))
        self.identity, self._checkpoint, self._runtime = (
            checkpoint.identity(preprocessing),
            checkpoint,
            runtime,
        )
        self._side, self._batch = preprocessing.size, CROPS_A_PASS * runtime.batch_size
        self._trunk = Trunk(lambda: self._tower, self.identity, "verifier", runtime, batch_size=self._batch)

    @torch.no_grad()
    def __call__(self, view: Tensor, boxes: Tensor) -> Tensor:
        """Bytes (S, S, 3) and boxes (n, 4) in fractions of them, to descriptions (n, P, D) on the CPU."""
        described = [torch.empty(0, PARTS, self.width)]
        for start in range(0, len(boxes), self._batch):
            pixels = crops(view, boxes[start : start + self._batch], self._side)
            described.append(pooled(self._trunk.run(pixels.contiguous())).cpu())
        return torch.cat(described)

    def traceable(self) -> Describe:
        """The same in PyTorch alone, for one box at least."""
        tower = self._tower
        return lambda view, boxes: pooled(tower(crops(view, boxes, self._side)))

    @cached_property
    def _tower(self) -> _Tower:
        return _Tower(self._checkpoint, self.identity.preprocessing).eval().to(self._runtime.device)
