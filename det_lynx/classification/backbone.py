"""A classifier's network: a frozen trunk, whose output is cached, and an end that methods adapt."""

from collections.abc import Callable, Collection, Sequence
from importlib.metadata import version

import torch
from torch import Tensor, nn

from det_lynx.adapters.adapt import Adapters, with_layers
from det_lynx.backbones.hub import Checkpoint
from det_lynx.backbones.identity import Pixels
from det_lynx.backbones.resnet import ResNet
from det_lynx.backbones.staged import Adapt, Staged
from det_lynx.backbones.trunk import Features, Trunk
from det_lynx.backbones.vit import SplitQkv, Vit
from det_lynx.classifier_config import ClassifierSettings
from det_lynx.errors import LynxError
from det_lynx.hardware import Runtime
from det_lynx.tensors import learned_parameters

TRUNK_VERSION = 1  # raise it with any change to what `trunk` returns, and old cache entries are passed over
INPUTS, FROZEN = "inputs", "frozen"  # the features: what the end takes, and what it gives with no adapter


class Encoder(nn.Module):
    """A batch of the trunk's outputs to one vector (B, D) for each image."""

    needs: tuple[str, ...] = (INPUTS,)  # the features that it takes, in order

    def __init__(self, backbone: "Backbone", end: nn.Sequential) -> None:
        super().__init__()
        self.stages, self._backbone = end, backbone

    def forward(self, *features: Tensor) -> Tensor:
        with self._backbone.runtime.autocast():
            return self._backbone.network.pooled(self.stages, features[0].float()).float()

    def penalty(self, *features: Tensor) -> Tensor | float:
        """What training adds to the cross-entropy, summed over the batch."""
        return 0

    def learned(self) -> dict[str, nn.Parameter]:
        return learned_parameters(self, "adapted")


class _UpTo(nn.Module):
    def __init__(self, network: Staged, depth: int) -> None:
        super().__init__()
        self.network, self._depth = network, depth

    def forward(self, pixels: Tensor) -> list[Tensor]:
        return self.network(pixels, self._depth)[-1:]


class Backbone:
    """A pretrained ViT or ResNet, cut where its adapted blocks begin."""

    def __init__(
        self, checkpoint: Checkpoint, size: int, settings: ClassifierSettings, runtime: Runtime
    ) -> None:
        if not checkpoint.is_timm:
            raise LynxError(f"A classifier's base is a ViT or a ResNet of timm's. {checkpoint.name} is not.")
        is_resnet = checkpoint.config.get("architecture", "").startswith("resnet")
        network = ResNet(checkpoint, size) if is_resnet else Vit(checkpoint, size, settings.patch_blocks)
        self.network: Staged = network.to(runtime.device)
        self.identity, self.runtime = checkpoint.identity(self.network.preprocessing), runtime
        self.settings = settings
        self._adapters = Adapters(runtime.dtype, normalise=settings.lynx.normalise)
        depth = self.network.cut(settings.placement)
        about = f"classifier {TRUNK_VERSION} {version('timm')} {depth} {settings.patch_blocks}"
        self._trunk = Trunk(_UpTo(self.network, depth).eval, self.identity, about, runtime)
        self.trunk_key = self._trunk.key
        self._frozen = self.encoder(lambda stage: stage)

    @torch.no_grad()
    def trunk(self, views: Sequence[Pixels], needs: Collection[str]) -> list[Features]:
        inputs = [one.half().contiguous() for [one] in self._trunk(views)]
        if FROZEN not in needs:
            return [{INPUTS: one} for one in inputs]
        frozen = self._frozen(torch.stack(inputs))
        return [{INPUTS: one, FROZEN: vector.clone()} for one, vector in zip(inputs, frozen, strict=True)]

    def encoder(self, adapt: Adapt | None = None) -> Encoder:
        """With new adapters of the settings' kind on every matrix, unless `adapt` puts others there."""
        adapter = self.settings.adapter
        adapt = adapt or (lambda stage: self._adapters.adapt(stage, adapter, lambda _: True))
        return Encoder(self, self.end(adapt))

    def end(self, adapt: Adapt) -> nn.Sequential:
        return self.network.end(self.settings.placement, adapt)

    def with_projections(self, names: str, replace: Callable[[nn.Linear], nn.Module]) -> Encoder:
        """With other layers for the adapted attentions' projections that `names` has, of "qkv"."""
        fused = [one for one in self.network.modules() if isinstance(one, SplitQkv)]
        wanted = {one.get_submodule(name) for one in fused for name in names}
        return self.encoder(
            lambda stage: with_layers(
                stage, lambda one: replace(one) if isinstance(one, nn.Linear) and one in wanted else None
            )
        )
