"""A timm ResNet, whose stages are its residual blocks."""

from timm.models.resnet import ResNet as TimmResNet
from torch import Tensor, nn

from det_lynx.backbones.hub import Checkpoint
from det_lynx.backbones.staged import Staged, load_timm
from det_lynx.backbones.stages import last_blocks
from det_lynx.config import AdapterSettings
from det_lynx.errors import LynxError


class ResNet(Staged):
    """A timm ResNet, with each residual block as a stage."""

    def __init__(self, checkpoint: Checkpoint, size: int) -> None:
        model = load_timm(checkpoint, num_classes=0)
        if model.__class__ is not TimmResNet:
            raise LynxError(f"The base {checkpoint.name} is not a plain ResNet.")
        super().__init__(model, size)
        self.stages, self.norm = nn.ModuleList(), nn.Identity()
        for name in ("layer1", "layer2", "layer3", "layer4"):
            self.stages.extend(getattr(model, name))
            setattr(model, name, nn.Identity())
        self.stem = model
        self.eval()

    def adapted(self, settings: AdapterSettings) -> range:
        if settings.kind not in ("spectral", "none") or settings.layers != "all":
            raise LynxError(
                "A ResNet takes spectral adapters, on all the convolutions of its last blocks. It has no "
                "attention or MLP to choose from, or for a LoRA to go on."
            )
        return last_blocks(len(self.stages), settings)

    def pooled(self, end: nn.Sequential, inputs: Tensor) -> Tensor:
        return end(inputs).mean(dim=(2, 3))
