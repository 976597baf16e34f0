"""One task on Faster R-CNN: the ViT's adapted end, then the pyramid, the proposals and the region heads."""

import copy
from collections.abc import Iterable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from detectron2.structures import Boxes, ImageList, Instances, pairwise_ioa, pairwise_iou
from detectron2.utils.events import EventStorage
from torch import Tensor, nn

from det_lynx.adapters.adapt import adapter_rates
from det_lynx.backbones.trunk import Features
from det_lynx.config import TrainSettings
from det_lynx.detectors.domain import Domain
from det_lynx.detectors.faster_rcnn.jitter import jitter
from det_lynx.detectors.faster_rcnn.network import CELL, Body, RegionHeads, mean_tokens
from det_lynx.detectors.protocol import Example, Prediction, Target
from det_lynx.hardware import Runtime
from det_lynx.randomness import Seeded
from det_lynx.tensors import Values, as_stored, learned_parameters, load_into, refuse_unused

# What a task trains in full. Proposals that were learned on the first classes pass over later ones.
OWN_ROWS = ("rpn.rpn_head.objectness_logits", "rpn.rpn_head.anchor_deltas", "box_rows")
GATE_SLOPE, GATE_MARGIN = 10, 0.2  # a score is halved where the cosine is this far below the typical one
ROW_PACE = 0.1  # of train.query_rate, which suits vectors of unit length: rows read ones of unit variance


def with_own_rows(body: Body) -> Body:
    for name in OWN_ROWS:
        body.set_submodule(name, copy.deepcopy(body.get_submodule(name)).requires_grad_())
    return body


class FasterRcnnTail:
    def __init__(
        self,
        classes: int,
        *,
        end: nn.Module,
        body: Body,
        tokens: str,
        grid: int,
        gate: bool,
        runtime: Runtime,
    ) -> None:
        """`end` is the ViT from the feature `tokens` on. Whatever requires a gradient is the task's own."""
        self.needs = frozenset([tokens, "embeddings"])
        self.domain: Domain | None = None  # it has neither, so nothing passes between its tasks
        self.prototypes: Tensor | None = None
        # For each class: its objects' mean token at unit length, then their typical cosine to that.
        width = body.box_rows.in_features - body.box_head.output_shape.channels
        self._likeness = torch.zeros(classes, width + 1, device=runtime.device) if gate else None
        self._end, self._body, self._tokens, self._grid, self._runtime = end, body, tokens, grid, runtime
        self._heads = RegionHeads(body, classes).to(runtime.device)
        self._side = CELL * grid
        self._canvas = ImageList(torch.empty(0), [(self._side, self._side)])

    def predict(self, features: Features) -> Prediction:
        patches = self._patches([features])[0]
        levels = self._levels(patches)
        proposals, _ = self._body.rpn.eval()(self._canvas, levels)
        outputs = self._heads(levels, patches, proposals[0].proposal_boxes)
        [boxes] = self._heads.rows.predict_boxes(outputs, proposals)
        [scores] = self._heads.rows.predict_probs(outputs, proposals)
        boxes, scores = boxes / self._side, scores[:, :-1]
        if self._likeness is not None:
            scores = scores * self.recognise(self._described(features, boxes.clamp(0, 1))).sigmoid()
        return Prediction(boxes, scores, None)

    @torch.no_grad()
    def propose(self, features: Features) -> Tensor:
        """The first stage's boxes (R, 4), best first."""
        proposals, _ = self._body.rpn.eval()(self._canvas, self._levels(self._patches([features])[0]))
        return proposals[0].proposal_boxes.tensor / self._side

    def recognise(self, prototypes: Tensor) -> Tensor:
        """A task that has never seen a dog takes it for a cat. To the frozen backbone it is an odd one."""
        assert self._likeness is not None
        means, typical = self._likeness[:, :-1], self._likeness[:, -1]
        return GATE_SLOPE * (prototypes @ means.T - typical + GATE_MARGIN)

    def prepare(self, examples: Iterable[Example], novelty: float) -> None:
        """Nothing is taken from the data."""

    def parameter_groups(self, settings: TrainSettings) -> list[tuple[list[nn.Parameter], float]]:
        def rate(name: str) -> float:
            if name.startswith(("rows.", *(f"adapted.{rows}." for rows in OWN_ROWS))):
                return ROW_PACE * settings.query_rate
            return adapter_rates(settings).get(name.rpartition(".")[2], settings.body_rate)

        return [([parameter], rate(name)) for name, parameter in self._learned().items()]

    def loss(self, batch: Sequence[Example], settings: TrainSettings) -> Tensor:
        losses = []
        for example, patches in zip(batch, self._patches([one.features for one in batch]), strict=True):
            # Detectron2 samples anchors and regions from PyTorch's global generator.
            with Seeded(example.seed), EventStorage():
                try:
                    losses += self._losses(*jitter(patches, example.target, mirror=settings.mirror))
                except (FloatingPointError, AssertionError):  # how Detectron2 meets boxes that are not finite
                    return patches.sum() * torch.nan + self._heads.rows.cls_score.bias.sum()
        return torch.stack(losses).sum()

    def conclude(self, examples: Iterable[Example], pull: float) -> None:
        if self._likeness is None:
            return
        parts = [
            (self._described(features, target.boxes[~target.ignored]), target.classes[~target.ignored])
            for features, target, _ in examples
        ]
        objects, classes = map(torch.cat, zip(*parts, strict=True))
        for index in classes.unique():
            own = objects[classes == index]
            # Each is compared with the others, or a class of few objects would expect too close a likeness.
            typical = F.cosine_similarity(own, own.sum(dim=0) - own).median()
            self._likeness[index] = torch.cat([F.normalize(own.sum(dim=0), dim=0), typical[None]])

    def values(self) -> dict[str, np.ndarray]:
        return as_stored(self._tensors())

    def load_adapters(self, values: Values) -> None:
        load_into({name: one for name, one in self._learned().items() if name.startswith("adapted.")}, values)

    def load(self, values: Values) -> None:
        load_into(self._tensors(), values)
        refuse_unused(values, self._tensors())

    def _tensors(self) -> dict[str, Tensor]:
        return {**self._learned(), **({} if self._likeness is None else {"likeness": self._likeness})}

    def _learned(self) -> dict[str, nn.Parameter]:
        parts = {"adapted.stages": self._end, "adapted": self._body, "rows": self._heads.rows.cls_score}
        return {
            name: one
            for prefix, part in parts.items()
            for name, one in learned_parameters(part, prefix).items()
        }

    def _described(self, features: Features, boxes: Tensor) -> Tensor:
        """(K, 4) to (K, D) of unit length: the frozen backbone's mean token in each box."""
        patches = features["embeddings"].float().unflatten(0, (self._grid, self._grid))
        return F.normalize(mean_tokens(patches, boxes * self._side))

    def _patches(self, features: Sequence[Features]) -> Tensor:
        """(B, G, G, D)."""
        with self._runtime.autocast():
            tokens = self._end(torch.stack([one[self._tokens].float() for one in features]))
        patches = tokens[:, -(self._grid**2) :].unflatten(1, (self._grid, self._grid)).float()
        return F.layer_norm(patches, patches.shape[-1:])  # backbones differ in scale, and rates should not

    def _levels(self, patches: Tensor) -> dict[str, Tensor]:
        with self._runtime.autocast():
            return self._body.pyramid(patches[None])

    def _losses(self, patches: Tensor, target: Target) -> list[Tensor]:
        levels = self._levels(patches)
        true, [size] = Boxes(target.boxes * self._side), self._canvas.image_sizes
        objects = Instances(size, gt_boxes=true, gt_classes=target.classes, crowd=target.crowd)
        [proposals], first = self._body.rpn.train()(self._canvas, levels, [objects])
        # Detectron2 would take an ignored object for background, so no region on one is drawn.
        regions = proposals.proposal_boxes
        overlaps = pairwise_ioa(true, regions).where(target.crowd[:, None], pairwise_iou(true, regions))
        ignored, hit = ((overlaps[which] > 0.5).any(dim=0) for which in (target.ignored, ~target.ignored))
        drawn = self._heads.label_and_sample_proposals(
            [proposals[hit | ~ignored]], [objects[~target.ignored]]
        )
        second = self._heads.rows.losses(self._heads(levels, patches, drawn[0].proposal_boxes), drawn)
        return [*first.values(), *second.values()]
