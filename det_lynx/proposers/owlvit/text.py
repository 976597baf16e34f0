"""Query vectors from text. They are cached, so that most commands never load the text tower."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from det_lynx.backbones.hub import WEIGHTS
from det_lynx.cache import cached
from det_lynx.errors import LynxError
from det_lynx.randomness import Seeded

MOST_REMEMBERED = 4096  # in memory and on disk, since a server's clients choose the prompts


class TextEncoder:
    """OWL-ViT's text tower, loaded when a prompt is not in the cache."""

    def __init__(self, folder: Path, config: dict[str, Any], fingerprint: str) -> None:
        self._folder, self._config, self._fingerprint = folder, config, fingerprint
        self._record = lru_cache(MOST_REMEMBERED)(self._stored)

    def embed(self, prompts: Sequence[str], *, truncate: bool = True) -> Tensor:
        """(len(prompts), E), of unit length."""
        limit, rows = self._config["max_position_embeddings"], []
        for prompt in prompts:
            record = self._record(prompt, limit)
            if record[0] > limit and not truncate:
                raise LynxError(
                    f"The prompt {prompt!r} takes {record[0]:.0f} tokens, and the base reads {limit}. "
                    "Shorten it."
                )
            rows.append(record[1:])
        return torch.from_numpy(np.stack(rows))

    def _stored(self, prompt: str, limit: int) -> np.ndarray:
        record = cached(
            "words",
            (self._fingerprint, prompt),
            lambda: self._encode(prompt, limit).tobytes(),
            most=MOST_REMEMBERED,
        )
        return np.frombuffer(record, np.float32).copy()

    @torch.no_grad()
    def _encode(self, prompt: str, limit: int) -> np.ndarray:
        """The prompt's length in tokens, then its vector. Alone, as a batch would change its rounding."""
        tokenizer, tower, projection = self._parts
        tokens = tokenizer(prompt, verbose=False)["input_ids"]
        kept = torch.tensor([[*tokens[:-1][: limit - 1], tokens[-1]]])  # the vector is read at the end token
        vector = F.normalize(tower(input_ids=kept).pooler_output @ projection.T, dim=-1)
        return np.append(np.float32(len(tokens)), vector.numpy())

    @cached_property
    def _parts(self) -> tuple[Any, Any, Tensor]:
        from transformers import CLIPTokenizer, OwlViTTextConfig, OwlViTTextModel

        weights = load_file(self._folder / WEIGHTS)
        with Seeded():
            tower = OwlViTTextModel(OwlViTTextConfig.from_dict(self._config))
        tower.load_state_dict({name: weights[f"owlvit.{name}"] for name in tower.state_dict()})
        return (
            CLIPTokenizer.from_pretrained(self._folder),
            tower.eval(),
            weights["owlvit.text_projection.weight"].float(),
        )
