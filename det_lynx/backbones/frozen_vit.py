"""The frozen ViT that the verifier and the dense heads read, at several depths."""

from collections.abc import Sequence

from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from det_lynx.backbones.hub import WEIGHTS, Checkpoint
from det_lynx.backbones.identity import BaseIdentity, Preprocessing
from det_lynx.backbones.normalise import Normalise
from det_lynx.errors import LynxError

CROP_GRID = 12  # a crop's side in patches


class FrozenVit:
    """A plain ViT of timm's. Until a tower is asked for, neither timm nor the weights are loaded."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        try:
            with safe_open(checkpoint.folder / WEIGHTS, "pt") as weights:
                self.width, _, self.patch, _ = weights.get_slice("patch_embed.proj.weight").get_shape()
            trained = checkpoint.config["pretrained_cfg"]
            crop = Preprocessing(size=CROP_GRID * self.patch, mean=trained["mean"], std=trained["std"])
        except (KeyError, ValueError, SafetensorError) as error:
            raise LynxError(
                f"verifier.base is a plain ViT of timm's, and {checkpoint.name} is not."
            ) from error
        self.identity = checkpoint.identity(crop)  # as task files name it, whatever size they run it at

    def at(self, size: int) -> BaseIdentity:
        """For views of `size` pixels a side."""
        preprocessing = self.identity.preprocessing.model_copy(update={"size": size})
        return self.identity.model_copy(update={"preprocessing": preprocessing})

    def tower(self, size: int, depths: Sequence[float]) -> nn.Module:
        """From bytes (B, size, size, 3) to tokens (B, T, D) at each depth, a share of the blocks."""
        return _Tower(self._checkpoint, self.at(size).preprocessing, depths).eval()


class _Tower(nn.Module):
    def __init__(self, checkpoint: Checkpoint, preprocessing: Preprocessing, depths: Sequence[float]) -> None:
        from det_lynx.backbones.vit import plain_vit

        super().__init__()
        self.normalise, self.vit = Normalise(preprocessing), plain_vit(checkpoint, preprocessing.size)
        self._read = [round(depth * len(self.vit.blocks)) for depth in depths]
        self.blocks, self.norm = self.vit.blocks[: max(self._read)], self.vit.norm
        self.vit.blocks = self.vit.norm = nn.Identity()

    def forward(self, pixels: Tensor) -> list[Tensor]:
        tokens = [self.vit.forward_features(self.normalise(pixels))]
        for block in self.blocks:
            tokens.append(block(tokens[-1]))
        return [self.norm(tokens[depth]) for depth in self._read]
