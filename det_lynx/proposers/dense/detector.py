"""A frozen ViT at one input size, with dense heads, behind the proposer protocol."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from det_lynx.backbones.frozen_vit import FrozenVit
from det_lynx.backbones.identity import Pixels
from det_lynx.backbones.trunk import Features, Trunk
from det_lynx.config import TailSettings
from det_lynx.errors import LynxError
from det_lynx.hardware import Runtime
from det_lynx.proposers.base_file import BaseFile
from det_lynx.proposers.dense.head import PATCHES, DenseHead
from det_lynx.proposers.dense.trainer import DenseTrainer
from det_lynx.proposers.protocol import Trainer
from det_lynx.randomness import Seeded
from det_lynx.tensors import Values, as_stored, load_into, refuse_unused

TRUNK_VERSION = "dense 1"  # change it with what `trunk` returns, and old cache entries are passed over
DEPTHS = (1 / 3, 2 / 3, 1)  # the blocks that are read, in shares of the network. Part of the stored format.
CLASS_TOKEN = "class_token"
FEWEST_PATCHES = 4  # along a side


class Dense:
    """A proposer that knows nothing before it is taught, and costs a fraction of OWL-ViT."""

    base_file: BaseFile | None = None

    def __init__(self, vit: FrozenVit, size: int, runtime: Runtime) -> None:
        if size % vit.patch or size < FEWEST_PATCHES * vit.patch:
            raise LynxError(
                f"dense.size is {size}, but {vit.identity.name} needs a multiple of {vit.patch}, "
                f"from {FEWEST_PATCHES * vit.patch} up."
            )
        self.vit, self.grid, self.identity, self.runtime = vit, size // vit.patch, vit.at(size), runtime
        self._trunk = Trunk(lambda: self._tower, self.identity, TRUNK_VERSION, runtime)
        self.trunk_key = self._trunk.key

    def needs(self, settings: TailSettings) -> frozenset[str]:
        return DenseHead.needs

    @torch.no_grad()
    def trunk(self, views: Sequence[Pixels], needs: Collection[str]) -> list[Features]:
        """A view's patches (G, G, 3 D) with the depths side by side, and its last class token (D,)."""
        # Rounded here and not in the cache, so that cached and fresh features are the same.
        return [self._features([one.half() for one in depths]) for depths in self._trunk(views)]

    def traceable_trunk(self, needs: Collection[str]) -> Callable[[Tensor], list[Features]]:
        tower = self._tower
        return lambda views: [self._features(depths) for depths in zip(*tower(views), strict=True)]

    def trainer(self, classes: Sequence[str], settings: TailSettings) -> DenseTrainer:
        return DenseTrainer(self._head(len(classes)))

    def finish(self, trainer: Trainer, classes: int, settings: TailSettings) -> dict[str, np.ndarray]:
        return as_stored(trainer.tensors())

    def stored_tail(self, classes: int, settings: TailSettings, values: Values) -> DenseHead:
        with Seeded():
            head = self._head(classes)
        load_into(head.tensors(), values)
        refuse_unused(values, head.tensors())
        return head.requires_grad_(False)

    def _head(self, classes: int) -> DenseHead:
        return DenseHead(len(DEPTHS) * self.vit.width, classes, self.grid, self.runtime).to(
            self.runtime.device
        )

    def _features(self, depths: Sequence[Tensor]) -> Features:
        patches = torch.cat([tokens[-(self.grid**2) :] for tokens in depths], dim=1)
        return {PATCHES: patches.unflatten(0, (self.grid, self.grid)), CLASS_TOKEN: depths[-1][0].clone()}

    @cached_property
    def _tower(self) -> nn.Module:
        return self.vit.tower(self.identity.preprocessing.size, DEPTHS).to(self.runtime.device)
