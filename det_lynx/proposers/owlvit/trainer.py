"""What an OWL-ViT tail learns, and from which loss."""

import math
from collections.abc import Iterable, Sequence

import torch
from torch import Tensor, nn

from det_lynx.adapters.adapt import adapter_rates
from det_lynx.config import TrainSettings
from det_lynx.overlaps import box_iou
from det_lynx.proposers.losses import detection_loss
from det_lynx.proposers.owlvit.tail import OwlVitTail, base_patches
from det_lynx.proposers.owlvit.whitening import whitening
from det_lynx.proposers.protocol import Example
from det_lynx.tensors import Values, load_rows

# Hard negative mining. Beside two patches an object: the scout's best others, and some from the ranks below.
HARD_PATCHES, EASY_PATCHES, EASY_RANKS = 8, 8, 160
VARIANCE_FLOOR = 0.1


class OwlVitTrainer:
    """Each stage has a loss of its own. Their errors then differ, and averaging them helps."""

    def __init__(self, tail: OwlVitTail) -> None:
        self.tail = tail

    @torch.no_grad()
    def prepare(self, examples: Iterable[Example], count: int) -> None:
        """Whiten the patches that matter: the two that fit each true box best, and the top scorers."""
        if self.tail.head.queries != "learned":
            return
        stages, rows = list(self.tail.queries.values()), []
        for features, target, _ in examples:
            base = base_patches(features)
            nearest = box_iou(base.boxes, target.boxes).topk(2, dim=0).indices.flatten()
            hardest = stages[0](base).amax(1).topk(HARD_PATCHES).indices
            rows.append(base.embeddings[torch.cat([nearest, hardest])])
        basis = whitening(torch.cat(rows), VARIANCE_FLOOR)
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

    def matrices(self) -> list[nn.Parameter]:
        return []

    def tensors(self) -> dict[str, Tensor]:
        return self.tail.tensors()

    def load(self, values: Values) -> None:
        load_rows(self.tensors(), values)


def _mined(logits: Tensor, matched: Tensor) -> Tensor:
    """The rows that the refiner trains on, from each patch's best logit (P,) and the matched rows."""
    ranked = logits.index_fill(0, matched, math.inf).argsort(descending=True)
    hard = HARD_PATCHES + 2 * len(matched)
    stride = EASY_RANKS // EASY_PATCHES
    return torch.cat([ranked[:hard], ranked[hard + stride // 4 : hard + EASY_RANKS : stride]])
