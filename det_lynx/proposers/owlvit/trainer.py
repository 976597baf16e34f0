"""What an OWL-ViT tail learns, and from which loss."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from det_lynx.adapters.adapt import adapter_rates
from det_lynx.config import TrainSettings
from det_lynx.proposers.losses import detection_loss
from det_lynx.proposers.owlvit.storage import values_of
from det_lynx.proposers.owlvit.tail import OwlVitTail, base_patches
from det_lynx.proposers.owlvit.whitening import whitening
from det_lynx.proposers.protocol import Example
from det_lynx.tensors import Values, load_into

# Hard negative mining. Beside two patches an object: the scout's best others, and some from the ranks below.
HARD_PATCHES, EASY_PATCHES, EASY_RANKS = 8, 8, 160


class OwlVitTrainer:
    """Each stage has a loss of its own. Their errors then differ, and averaging them helps."""

    def __init__(self, tail: OwlVitTail) -> None:
        self.tail = tail

    def prepare(self, examples: Iterable[Example]) -> None:
        if self.tail.head.queries == "learned":
            stages = list(self.tail.queries.values())
            basis = whitening(examples, stages[0], HARD_PATCHES)
            for queries in stages:
                queries.unfreeze(basis)

    def parameter_groups(self, settings: TrainSettings) -> list[tuple[list[nn.Parameter], float]]:
        rates = adapter_rates(settings)
        groups = [([one], rates[name.rpartition(".")[2]]) for name, one in self.tail.adapters().items()]
        if self.tail.head.queries == "learned":
            for name, rate in (("change", settings.query_rate), ("bias", settings.bias_rate)):
                groups.append(([getattr(one, name) for one in self.tail.queries.values()], rate))
        return groups

    def loss(self, batch: Sequence[Example], settings: TrainSettings) -> Tensor:
        tail, losses, chosen = self.tail, [], []
        for features, target, _ in batch:
            base = base_patches(features)
            rows = torch.arange(len(base.boxes), device=base.boxes.device)
            if "scout" in tail.queries:
                logits = tail.queries["scout"](base)
                loss, matched = detection_loss(logits, base.boxes, target, tail.head.loss, settings.l1_weight)
                losses.append(loss)
                rows = _mined(logits.detach().amax(dim=1), matched)
            chosen.append(rows)
        if "refiner" in tail.queries:
            counts = [len(rows) for rows in chosen]
            refined = (part.split(counts) for part in tail.refine([one.features for one in batch], chosen))
            for boxes, logits, example in zip(*refined, batch, strict=True):
                losses.append(
                    detection_loss(logits, boxes, example.target, tail.head.loss, settings.l1_weight)[0]
                )
        return torch.stack(losses).sum()

    def values(self) -> dict[str, np.ndarray]:
        return values_of(self.tail)

    def load_adapters(self, values: Values) -> None:
        load_into(self.tail.adapters(), values)


def _mined(logits: Tensor, matched: Tensor) -> Tensor:
    """The rows that the refiner trains on, from each patch's best logit (P,) and the matched rows."""
    ranked = logits.index_fill(0, matched, math.inf).argsort(descending=True)
    hard = HARD_PATCHES + 2 * len(matched)
    stride = EASY_RANKS // EASY_PATCHES
    return torch.cat([ranked[:hard], ranked[hard + stride // 4 : hard + EASY_RANKS : stride]])
