"""One task on OWL-ViT.

The *scout* is the task's queries on the base's own patch embeddings, which costs next to nothing. It picks
the patches that can matter, the *refiner* runs the adapted layers on those, and the two logits are averaged.
"""

import math
from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.ops import box_iou

from det_lynx.adapters.adapt import adapter_rates
from det_lynx.backbones.trunk import Features
from det_lynx.config import HeadSettings, TrainSettings
from det_lynx.detectors.domain import Domain
from det_lynx.detectors.losses import detection_loss, match
from det_lynx.detectors.owlvit.network import Patches
from det_lynx.detectors.owlvit.queries import Embed, Queries, Rivals, everyday_prompts, whitening
from det_lynx.detectors.owlvit.refiner import Refiner
from det_lynx.detectors.protocol import Example, Prediction
from det_lynx.detectors.scores import probabilities
from det_lynx.hardware import Runtime
from det_lynx.tensors import Values, as_stored, learned_parameters, load_into, refuse_unused, stored_tensor

SCOUT_FLOOR, FEWEST_PATCHES = 0.01, 16
WAKING_SCORE = 0.005  # where the scout finds less, the refiner does not run: so idle tasks cost little
# In training, beside two patches an object: the scout's best others, and some from the ranks below them.
HARD_PATCHES, EASY_PATCHES, EASY_RANKS = 8, 8, 160
SCENERY_STRIDE = 17  # shares no factor with the grid, so the patches spread over all its columns
RIVAL_WEIGHT, LEAST_RIVAL_WEIGHT = 0.8, 0.1


def base_patches(features: Features) -> Patches:
    return Patches(*(features[name].float() for name in Patches._fields))


class OwlVitTail:
    def __init__(
        self,
        names: Tensor,
        *,
        refiner: Refiner | None,
        tokens: str | None,
        head: HeadSettings,
        embed: Embed,
        runtime: Runtime,
    ) -> None:
        """The queries start from the text vectors `names` (C, E). `tokens` is the refiner's input."""
        self.needs = frozenset([*Patches._fields, *([tokens] if tokens else [])])
        self.domain: Domain | None = None
        self.prototypes: Tensor | None = None  # (C, E + 2): the mean embedding, shift and scale
        self._names, self._refiner, self._tokens = names, refiner, tokens
        self._head, self._embed, self._runtime = head, embed, runtime
        self._rivals: Rivals | None = None
        used = {"scout": head.scout or refiner is None, "refiner": refiner is not None}
        self._queries = {part: Queries.from_text(names) for part in used if used[part]}

    def predict(self, features: Features) -> Prediction:
        base = base_patches(features)
        chosen = torch.arange(len(base.boxes), device=base.boxes.device)
        if "scout" not in self._queries:
            refined = self._refine([features], [chosen])
            logits = self._queries["refiner"](refined) - self._penalty(base)
            return Prediction(refined.boxes, self._scores(logits), chosen)

        scouted = self._queries["scout"](base)
        if self._head.scout:
            best = self._scores(scouted).amax(dim=1)
            floor = best.topk(min(FEWEST_PATCHES, len(best))).values[-1].clamp(max=SCOUT_FLOOR)
            chosen = (best >= floor).nonzero()[:, 0]
            torch._check(chosen.shape[0] > 0)  # which an export cannot know by itself
            base, scouted = base.take(chosen), scouted[chosen]
        penalty = self._penalty(base)
        boxes, scores = base.boxes, self._scores(scouted - penalty)
        awake = (scores >= WAKING_SCORE).any()
        # An exported graph cannot skip the work, so it does it and then passes over the result.
        if self._refiner and (torch.compiler.is_exporting() or awake):
            refined = self._refine([features], [chosen])
            mean = (scouted + self._queries["refiner"](refined)) / 2
            boxes = refined.boxes.where(awake, boxes)
            scores = self._scores(mean - penalty).where(awake, scores)
        return Prediction(boxes, scores, chosen)

    def recognise(self, prototypes: Tensor) -> Tensor:
        embeddings, shift, scale = prototypes.tensor_split([-2, -1], dim=1)
        patches = Patches(embeddings, shift, scale, boxes=prototypes[:, :0])
        return self._queries["scout"](patches) - self._penalty(patches)

    def loss(self, batch: Sequence[Example], settings: TrainSettings) -> Tensor:
        """Scout and refiner each have a loss of their own. Their errors then differ, and averaging helps."""
        losses, chosen, penalties = [], [], []
        for features, target, _ in batch:
            base = base_patches(features)
            rows = torch.arange(len(base.boxes), device=base.boxes.device)
            if "scout" in self._queries:
                logits = self._queries["scout"](base)
                loss, matched = detection_loss(
                    logits, base.boxes, target, self._head.loss, settings.l1_weight
                )
                losses.append(loss)
                rows = _training_patches(logits.detach().amax(dim=1), matched)
            chosen.append(rows)
            # Averaging halves what the refiner makes up for, so it learns against the penalty in full.
            penalties.append(len(self._queries) * self._penalty(base.take(rows)))
        if self._refiner:
            refined = self._refine([example.features for example in batch], chosen)
            counts = [len(rows) for rows in chosen]
            parts = zip(
                self._queries["refiner"](refined).split(counts), refined.boxes.split(counts), strict=True
            )
            for (logits, boxes), penalty, (_, target, _) in zip(parts, penalties, batch, strict=True):
                losses.append(
                    detection_loss(logits - penalty, boxes, target, self._head.loss, settings.l1_weight)[0]
                )
        return torch.stack(losses).sum()

    @torch.no_grad()
    def prepare(self, examples: Iterable[Example], novelty: float) -> None:
        on_objects, classes, contenders, scenery = [], [], [], []
        for index, (features, target, _) in enumerate(examples):
            base = base_patches(features)
            scores = base.logits(self._names).sigmoid()
            rows, objects = match(scores, base.boxes, target, l1_weight=0)
            on_objects.append(base.take(rows))
            classes.append(target.classes[objects])
            nearest = box_iou(base.boxes, target.boxes).topk(2, dim=0).indices.flatten()
            contenders.append(
                base.embeddings[torch.cat([nearest, scores.amax(1).topk(HARD_PATCHES).indices])]
            )
            scenery.append(base.embeddings[index % SCENERY_STRIDE :: SCENERY_STRIDE].clone())
        true = Patches(*map(torch.cat, zip(*on_objects, strict=True)))
        if self._head.queries == "learned":
            basis = whitening(torch.cat(contenders))
            for queries in self._queries.values():
                queries.unfreeze(basis)
        # The base's opinion of other words is worth what its opinion of the task's own names is.
        weight = RIVAL_WEIGHT * (1 - novelty)
        if self._head.rivals and weight >= LEAST_RIVAL_WEIGHT and len(true.boxes):
            self._rivals = Rivals.choose(self._names, true, torch.cat(classes), weight, self._embed)
        if self._head.gate and len(true.boxes):
            names = F.normalize(self._names - self._embed(everyday_prompts()).mean(dim=0), dim=-1)
            self.domain = Domain.fit(true.embeddings, torch.cat(scenery), names)

    @torch.no_grad()
    def conclude(self, examples: Iterable[Example], pull: float) -> None:
        # Every learned value is neutral at 0. A LoRA is a product, so one of its factors stays.
        learned = [one for name, one in self._adapters().items() if not name.endswith(".down")]
        for parameter in chain(learned, *(queries.parameters() for queries in self._queries.values())):
            parameter.mul_(1 - pull)
        if not (self._head.contest and "scout" in self._queries):
            return
        # Of the patches that the trained scout picks, since those are the ones that it will contest.
        picked, classes = [], []
        for features, target, _ in examples:
            base = base_patches(features)
            rows, objects = match(self._scores(self._queries["scout"](base)), base.boxes, target, l1_weight=1)
            picked.append(torch.cat(base.take(rows)[:3], dim=1))
            classes.append(target.classes[objects])
        members = F.one_hot(torch.cat(classes), len(self._names)).T.float()
        self.prototypes = F.normalize(members, p=1) @ torch.cat(picked)

    def parameter_groups(self, settings: TrainSettings) -> list[tuple[list[nn.Parameter], float]]:
        rates = adapter_rates(settings)
        groups = [([one], rates[name.rpartition(".")[2]]) for name, one in self._adapters().items()]
        if self._head.queries == "learned":
            for name, rate in (("change", settings.query_rate), ("bias", settings.bias_rate)):
                groups.append(([getattr(one, name) for one in self._queries.values()], rate))
        return groups

    def values(self) -> dict[str, np.ndarray]:
        tensors = self._adapters() | {f"queries.{part}": one.table() for part, one in self._queries.items()}
        if self.domain:
            tensors |= {f"domain.{name}": part for name, part in self.domain._asdict().items()}
        if self.prototypes is not None:
            tensors["prototypes"] = self.prototypes
        words = {}
        if self._rivals:
            tensors |= {"rivals.own": self._rivals.own, "rivals.weight": self._rivals.weight}
            words["rivals.prompts"] = np.frombuffer("\n".join(self._rivals.prompts).encode(), np.uint8)
        return as_stored(tensors) | words

    def load_adapters(self, values: Values) -> None:
        load_into(self._adapters(), values)

    def load(self, values: Values) -> None:
        self.load_adapters(values)
        classes, width = self._names.shape
        for part in self._queries:
            self._queries[part] = Queries(self._stored(values, f"queries.{part}", classes, width + 2))
        if "prototypes" in values and "scout" in self._queries:
            self.prototypes = self._stored(values, "prototypes", classes, width + 2)
        if "domain.axes" in values:
            shapes = {
                "centre": (width,),
                "axes": (len(values["domain.axes"]), width),
                "typical": (),
                "names": (classes, width),
            }
            self.domain = Domain(*(self._stored(values, f"domain.{name}", *shapes[name]) for name in shapes))
        if "rivals.prompts" in values:
            prompts = values["rivals.prompts"].tobytes().decode().splitlines()
            own = self._stored(values, "rivals.own", classes, width)
            weight = self._stored(values, "rivals.weight")
            self._rivals = Rivals(prompts, self._embed(prompts) if prompts else own[:0], own, weight)
        refuse_unused(values, self.values())

    def _stored(self, values: Values, name: str, *shape: int) -> Tensor:
        return stored_tensor(values, name, shape, self._names.device)

    def _adapters(self) -> dict[str, nn.Parameter]:
        return learned_parameters(self._refiner, "adapted") if self._refiner else {}

    def _refine(self, features: Sequence[Features], chosen: Sequence[Tensor]) -> Patches:
        assert self._refiner and self._tokens
        with self._runtime.autocast():
            return self._refiner([one[self._tokens] for one in features], chosen)

    def _scores(self, logits: Tensor) -> Tensor:
        return probabilities(logits, self._head.loss)

    def _penalty(self, base: Patches) -> Tensor | float:
        return self._rivals.penalty(base) if self._rivals else 0.0


def _training_patches(logits: Tensor, matched: Tensor) -> Tensor:
    """The rows that the refiner trains on, from each patch's best logit (P,) and the matched rows."""
    ranked = logits.index_fill(0, matched, math.inf).argsort(descending=True)
    hard = HARD_PATCHES + 2 * len(matched)
    stride = EASY_RANKS // EASY_PATCHES
    return torch.cat([ranked[:hard], ranked[hard + stride // 4 : hard + EASY_RANKS : stride]])
