"""A timm network as a stem and a row of stages, which can be cut at any depth."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import timm
from safetensors import SafetensorError
from torch import Tensor, nn

from det_lynx.backbones.hub import Checkpoint
from det_lynx.backbones.identity import Preprocessing
from det_lynx.backbones.normalise import Normalise
from det_lynx.config import AdapterSettings
from det_lynx.errors import LynxError
from det_lynx.randomness import Seeded

Adapt = Callable[[nn.Module], nn.Module]


class Staged(nn.Module, ABC):
    """A frozen backbone as a stem and a list of stages, so that it can be cut where adapters begin."""

    stem: Any  # the timm model without its stages
    stages: nn.ModuleList
    norm: nn.Module

    def __init__(self, model: Any, size: int) -> None:
        super().__init__()
        mean, std = model.pretrained_cfg["mean"], model.pretrained_cfg["std"]
        self.preprocessing = Preprocessing(size=size, mean=mean, std=std)
        self.normalise = Normalise(self.preprocessing)
        self.width: int = model.num_features
        self.vector_width = self.width  # of what `pooled` gives: the network's own vector, then any more

    def forward(self, pixels: Tensor, depth: int | None = None) -> list[Tensor]:
        """Bytes (B, S, S, 3) to what each stage takes, up to `depth`, and at last what the last one gives."""
        depths = [self.stem.forward_features(self.normalise(pixels))]
        for stage in list(self.stages)[:depth]:
            depths.append(stage(depths[-1]))
        return depths

    def end(self, settings: AdapterSettings, adapt: Adapt) -> nn.Sequential:
        """The stages from the cut on, named by their place in the whole, and the last norm."""
        adapted, end = self.adapted(settings), nn.Sequential()
        for index in range(self.cut(settings), len(self.stages)):
            stage = self.stages[index]
            end.add_module(str(index), adapt(stage) if index in adapted else stage)
        end.add_module("norm", self.norm)
        return end

    def cut(self, settings: AdapterSettings) -> int:
        """The stage at which the trunk's work ends."""
        return self.adapted(settings).start

    @abstractmethod
    def adapted(self, settings: AdapterSettings) -> range:
        """The stages that hold an adapter."""

    @abstractmethod
    def pooled(self, end: nn.Sequential, inputs: Tensor) -> Tensor:
        """Run an end on a batch, to one vector (B, `vector_width`) for each image."""


def load_timm(checkpoint: Checkpoint, **options: Any) -> Any:
    try:
        with Seeded():  # timm draws weights before it loads the real ones
            model = timm.create_model(f"local-dir:{checkpoint.folder}", pretrained=True, **options)
    except (OSError, KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        raise LynxError(f"The base {checkpoint.name} is not a whole timm checkpoint: {error}") from error
    return model.requires_grad_(False).eval()
