"""OWL-ViT behind the proposer protocol."""

from collections.abc import Callable, Collection, Sequence

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from det_lynx.adapters.adapt import Adapters
from det_lynx.backbones.hub import WEIGHTS, Checkpoint
from det_lynx.backbones.identity import Pixels
from det_lynx.backbones.stages import adapted_stages, needed_tokens, tokens_at
from det_lynx.backbones.trunk import Features, Trunk
from det_lynx.config import AdapterSettings, HeadSettings, TailSettings
from det_lynx.errors import LynxError
from det_lynx.hardware import Runtime
from det_lynx.proposers.base_file import BaseFile
from det_lynx.proposers.owlvit.checkpoint import read_architecture
from det_lynx.proposers.owlvit.network import Network, Patches
from det_lynx.proposers.owlvit.refiner import Refiner
from det_lynx.proposers.owlvit.tail import OwlVitTail
from det_lynx.proposers.owlvit.text import TextEncoder
from det_lynx.proposers.protocol import Trainer
from det_lynx.randomness import Seeded
from det_lynx.tensors import Values, as_stored, load_into, refuse_unused

TRUNK_VERSION = 1  # raise it with any change to what `trunk` returns, and old cache entries are passed over

# The base was trained with a sigmoid for each class, which is how the focal loss scores.
ZERO_SHOT = TailSettings(
    adapter=AdapterSettings(kind="none"),
    head=HeadSettings(loss="focal", scout=False),
)


class OwlVit:
    """A proposer that already knows many classes by name."""

    base_file: BaseFile | None = None

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        try:
            vision, text, preprocessing = read_architecture(checkpoint)
            self._width = text["hidden_size"]
            with torch.device("meta"):
                network = Network(vision, self._width, preprocessing)
            weights = load_file(checkpoint.folder / WEIGHTS)
            own = {ours: weights[theirs].float() for ours, theirs in network.checkpoint_names().items()}
            network.load_state_dict(own, assign=True)
        except (OSError, KeyError, ValueError, RuntimeError, SafetensorError) as error:
            raise LynxError(
                f"The base {checkpoint.name} is not a whole OWL-ViT checkpoint: {error}"
            ) from error
        self.identity, self.runtime = checkpoint.identity(preprocessing), runtime
        self.network = network.requires_grad_(False).eval().to(runtime.device)
        self._trunk = Trunk(lambda: self.network, self.identity, TRUNK_VERSION, runtime)
        self.trunk_key = self._trunk.key
        self._text = TextEncoder(checkpoint.folder, text, checkpoint.fingerprint)
        self._adapters = Adapters(runtime.dtype)

    def needs(self, settings: TailSettings) -> frozenset[str]:
        return frozenset(filter(None, [*Patches._fields, self._tokens(settings)]))

    @torch.no_grad()
    def trunk(self, views: Sequence[Pixels], needs: Collection[str]) -> list[Features]:
        """The whole base runs, so that tasks of any depth and text prompts all share the one pass."""
        return [self._features(depths, needs) for depths in self._trunk(views)]

    def traceable_trunk(self, needs: Collection[str]) -> Callable[[Tensor], list[Features]]:
        return lambda views: [self._features(one, needs) for one in zip(*self.network(views), strict=True)]

    def trainer(self, classes: Sequence[str], settings: TailSettings) -> Trainer:
        from det_lynx.proposers.owlvit.trainer import OwlVitTrainer  # its losses import SciPy and torchvision

        return OwlVitTrainer(self._tail(self._embed(classes), settings))

    def finish(self, trainer: Trainer, classes: int, settings: TailSettings) -> dict[str, np.ndarray]:
        return as_stored(trainer.tensors())

    def stored_tail(self, classes: int, settings: TailSettings, values: Values) -> OwlVitTail:
        with Seeded():
            tail = self._tail(torch.zeros(classes, self._width, device=self.runtime.device), settings)
        load_into(tail.tensors(), values)
        refuse_unused(values, tail.tensors())
        return tail

    def zero_shot_tail(self, classes: Sequence[str], *, truncate: bool) -> OwlVitTail:
        return self._tail(self._embed(classes, truncate=truncate), ZERO_SHOT)

    def _features(self, depths: Sequence[Tensor], needs: Collection[str]) -> Features:
        """From one view's tokens (1 + P, D) at every depth."""
        last = depths[-1].float()
        with self.runtime.autocast():
            patches = self.network.heads(last[1:], last[:1], torch.arange(len(last) - 1, device=last.device))
        # Rounded here and not in the cache, so that cached and fresh features are the same.
        return patches._asdict() | {"embeddings": patches.embeddings.half()} | needed_tokens(depths, needs)

    def _tail(self, names: Tensor, settings: TailSettings) -> OwlVitTail:
        tokens = self._tokens(settings)
        refiner = Refiner(self.network, self._adapters, settings.adapter) if tokens else None
        return OwlVitTail(names, refiner=refiner, tokens=tokens, head=settings.head, runtime=self.runtime)

    def _tokens(self, settings: TailSettings) -> str | None:
        if settings.adapter.kind == "none":
            return None
        return tokens_at(adapted_stages(len(self.network.stages), settings.adapter).start)

    def _embed(self, prompts: Sequence[str], *, truncate: bool = True) -> Tensor:
        return self._text.embed(prompts, truncate=truncate).to(self.runtime.device)
