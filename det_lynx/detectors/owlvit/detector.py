"""OWL-ViT behind the detector protocol."""

import json
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from det_lynx.adapters.adapt import Adapters
from det_lynx.config import AdapterSettings, HeadSettings, TailSettings
from det_lynx.backbones.engines import Engine, start_engine
from det_lynx.backbones.identity import BaseIdentity, Preprocessing
from det_lynx.detectors.owlvit.network import Network, Patches
from det_lynx.detectors.owlvit.refiner import Refiner, first_stage
from det_lynx.detectors.owlvit.tail import OwlVitTail
from det_lynx.detectors.owlvit.text import TextEncoder
from det_lynx.detectors.protocol import Features, Pixels, Values
from det_lynx.errors import LynxError
from det_lynx.hardware import Runtime

TRUNK_VERSION = 1  # raise it with any change to what `trunk` returns, and old cache entries are passed over

# The base was trained with a sigmoid for each class, which is how the focal loss scores.
ZERO_SHOT = TailSettings(
    adapter=AdapterSettings(kind="none"),
    head=HeadSettings(loss="focal", scout=False, rivals=False, gate=False, contest=False),
)


class OwlVit:
    def __init__(
        self, folder: Path, *, name: str, revision: str | None, fingerprint: str, runtime: Runtime
    ) -> None:
        try:
            config = json.loads((folder / "config.json").read_bytes())
            processor = json.loads((folder / "preprocessor_config.json").read_bytes())
            if config["model_type"] != "owlvit":
                raise ValueError(f"its type is {config['model_type']}")
            vision, self._width = config["vision_config"], config["text_config"]["hidden_size"]
            preprocessing = Preprocessing(
                size=vision["image_size"], mean=processor["image_mean"], std=processor["image_std"]
            )
            with torch.device("meta"):
                network = Network(vision, self._width, preprocessing)
            weights = load_file(folder / "model.safetensors")
            own = {ours: weights[theirs].float() for ours, theirs in network.checkpoint_names().items()}
            network.load_state_dict(own, assign=True)
        except (OSError, KeyError, ValueError, RuntimeError, SafetensorError) as error:
            raise LynxError(f"The base {name} is not a whole OWL-ViT checkpoint: {error}") from error
        self.identity = BaseIdentity(
            name=name, revision=revision, fingerprint=fingerprint, preprocessing=preprocessing
        )
        self.runtime = runtime
        self.network = network.requires_grad_(False).eval().to(runtime.device)
        self.trunk_key = f"{TRUNK_VERSION} {fingerprint} {preprocessing} {runtime} {runtime.versions}"
        self._text = TextEncoder(folder, config["text_config"], fingerprint)
        self._adapters = Adapters(runtime.dtype)

    def preprocess(self, image: Image.Image) -> Pixels:
        return np.asarray(image.resize((self.identity.preprocessing.size,) * 2, Image.Resampling.BICUBIC))

    def needs(self, settings: TailSettings) -> frozenset[str]:
        return frozenset(filter(None, [*Patches._fields, self._tokens(settings)]))

    @torch.no_grad()
    def trunk(self, views: Sequence[Pixels], needs: Collection[str]) -> list[Features]:
        """The whole base runs, so that tasks of any depth and text prompts all share the one pass."""
        features = []
        for start in range(0, len(views), self.runtime.batch_size):
            pixels = torch.from_numpy(np.stack(views[start : start + self.runtime.batch_size]))
            for depths in zip(*self._engine(pixels.to(self.runtime.device)), strict=True):
                features.append(self._features(depths, needs))
        return features

    def traceable_trunk(self, pixels: Tensor, needs: Collection[str]) -> Features:
        return self._features([tokens[0] for tokens in self.network(pixels[None])], needs)

    def new_tail(self, prompts: Sequence[str], settings: TailSettings) -> OwlVitTail:
        return self._tail(self._embed(prompts), settings)

    def stored_tail(self, classes: int, settings: TailSettings, values: Values) -> OwlVitTail:
        with torch.random.fork_rng(devices=[]):  # loading a task leaves the caller's random numbers alone
            tail = self._tail(torch.zeros(classes, self._width, device=self.runtime.device), settings)
        tail.load(values)
        return tail

    def prompt_tail(self, prompts: Sequence[str], *, truncate: bool) -> OwlVitTail:
        return self._tail(self._embed(prompts, truncate=truncate), ZERO_SHOT)

    def _features(self, depths: Sequence[Tensor], needs: Collection[str]) -> Features:
        """From one view's tokens (1 + P, D) at every depth."""
        last = depths[-1].float()
        with self.runtime.autocast():
            patches = self.network.heads(last[1:], last[:1], torch.arange(len(last) - 1, device=last.device))
        # Rounded here and not in the cache, so that cached and fresh features are the same.
        tokens = {f"tokens.{at}": one.half() for at, one in enumerate(depths) if f"tokens.{at}" in needs}
        return patches._asdict() | {"embeddings": patches.embeddings.half()} | tokens

    def _tail(self, names: Tensor, settings: TailSettings) -> OwlVitTail:
        tokens = self._tokens(settings)
        refiner = Refiner(self.network, self._adapters, settings.adapter) if tokens else None
        return OwlVitTail(
            names, refiner=refiner, tokens=tokens, head=settings.head, embed=self._embed, runtime=self.runtime
        )

    def _tokens(self, settings: TailSettings) -> str | None:
        return (
            None
            if settings.adapter.kind == "none"
            else f"tokens.{first_stage(self.network, settings.adapter)}"
        )

    def _embed(self, prompts: Sequence[str], *, truncate: bool = True) -> Tensor:
        return self._text.embed(prompts, truncate=truncate).to(self.runtime.device)

    @cached_property
    def _engine(self) -> Engine:
        size = self.identity.preprocessing.size
        example = torch.zeros(1, size, size, 3, dtype=torch.uint8)
        return start_engine(self.network, example, key=self.trunk_key, runtime=self.runtime)
