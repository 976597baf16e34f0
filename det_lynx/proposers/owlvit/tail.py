"""One task's proposals from OWL-ViT, in two stages.

The first, the *scout*, is the task's queries on the base's own patch embeddings, which costs next to nothing.
It picks the patches that can matter. The refiner runs the adapted layers on those, and logits are averaged.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from det_lynx.backbones.trunk import Features
from det_lynx.config import HeadSettings
from det_lynx.hardware import Runtime
from det_lynx.overlaps import promise
from det_lynx.proposers.owlvit.network import Patches
from det_lynx.proposers.owlvit.queries import Queries
from det_lynx.proposers.owlvit.refiner import Refiner
from det_lynx.proposers.protocol import Proposals
from det_lynx.proposers.scores import probabilities
from det_lynx.tensors import learned_parameters

# These three only save time: they are half of, or far below, any score that is verified or shown.
SCOUT_FLOOR, FEWEST_PATCHES = 0.01, 16
WAKING_SCORE = 0.005  # where the scout finds less, the refiner does not run: so idle tasks cost little


def base_patches(features: Features) -> Patches:
    return Patches(*(features[name].float() for name in Patches._fields))


class OwlVitTail:
    """A task's queries and its refiner."""

    def __init__(
        self,
        names: Tensor,
        *,
        refiner: Refiner | None,
        tokens: str | None,
        head: HeadSettings,
        runtime: Runtime,
    ) -> None:
        """The queries start from the text vectors `names` (C, E). `tokens` is the refiner's input."""
        self.needs = frozenset([*Patches._fields, *([tokens] if tokens else [])])
        self.head = head
        self._refiner, self._tokens, self._runtime = refiner, tokens, runtime
        used = {"scout": head.scout or refiner is None, "refiner": refiner is not None}
        self.queries = {stage: Queries.from_text(names) for stage in used if used[stage]}

    def propose(self, features: Features) -> Proposals:
        base = base_patches(features)
        chosen = torch.arange(len(base.boxes), device=base.boxes.device)
        if "scout" not in self.queries:
            boxes, logits = self.refine([features], [chosen])
            return Proposals(boxes, self._scores(logits))

        boxes, scouted = base.boxes, self.queries["scout"](base)
        if self.head.scout:
            best = self._scores(scouted).amax(dim=1)
            floor = best.topk(min(FEWEST_PATCHES, len(best))).values[-1].clamp(max=SCOUT_FLOOR)
            chosen = (best >= floor).nonzero()[:, 0]
            promise(chosen.shape[0] > 0)
            boxes, scouted = boxes[chosen], scouted[chosen]
        scores = self._scores(scouted)
        awake = (scores >= WAKING_SCORE).any()
        # An exported graph cannot skip the work, so it does it and then passes over the result.
        if self._refiner and (torch.compiler.is_exporting() or awake):
            refined, logits = self.refine([features], [chosen])
            boxes, scores = (
                refined.where(awake, boxes),
                self._scores((scouted + logits) / 2).where(awake, scores),
            )
        return Proposals(boxes, scores)

    def refine(self, features: Sequence[Features], chosen: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Boxes (K, 4) and logits (K, C) of the chosen patches of all the views, in a row."""
        assert self._refiner and self._tokens
        with self._runtime.autocast():
            patches = self._refiner([one[self._tokens] for one in features], chosen)
        return patches.boxes, self.queries["refiner"](patches)

    def adapters(self) -> dict[str, nn.Parameter]:
        return learned_parameters(self._refiner, "adapted") if self._refiner else {}

    def tensors(self) -> dict[str, Tensor]:
        """By the names that a task file gives them."""
        return {**self.adapters(), **{f"queries.{stage}": one.table() for stage, one in self.queries.items()}}

    def _scores(self, logits: Tensor) -> Tensor:
        return probabilities(logits, self.head.loss)
