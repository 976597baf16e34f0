"""What a Faster R-CNN tail learns, and from which losses."""

from collections.abc import Iterable, Sequence

import torch
from detectron2.structures import Boxes, Instances, pairwise_ioa, pairwise_iou
from detectron2.utils.events import EventStorage
from torch import Tensor, nn

from det_lynx.adapters.adapt import adapter_rates
from det_lynx.config import TrainSettings
from det_lynx.proposers.faster_rcnn.jitter import jitter
from det_lynx.proposers.faster_rcnn.tail import OWN_ROWS, FasterRcnnTail
from det_lynx.proposers.faster_rcnn.voting import VOTING
from det_lynx.proposers.losses import partial_cross_entropy
from det_lynx.proposers.protocol import Example, Target
from det_lynx.randomness import Seeded
from det_lynx.tensors import Values, load_rows

ROW_PACE = 0.1  # of train.query_rate, which suits vectors of unit length: rows read ones of unit variance
MUON_PACE = 5  # of train.body_rate
SUSPECT_SCORE = 0.5  # likelier than not


class FasterRcnnTrainer:
    """Cross-entropy and GIoU in both stages, on a jittered grid of tokens."""

    def __init__(self, tail: FasterRcnnTail, *, makes_the_base: bool) -> None:
        self.tail, self._matrices = tail, tail.body.hidden_matrices() if makes_the_base else []

    def prepare(self, examples: Iterable[Example], count: int) -> None:
        """Nothing is taken from the data."""

    def parameter_groups(self, settings: TrainSettings) -> list[tuple[list[nn.Parameter], float]]:
        def rate(name: str, parameter: nn.Parameter) -> float:
            if any(parameter is one for one in self._matrices):
                return MUON_PACE * settings.body_rate
            if name.startswith(("rows.", *(f"adapted.{rows}." for rows in OWN_ROWS))):
                return ROW_PACE * settings.query_rate
            return adapter_rates(settings).get(name.rpartition(".")[2], settings.body_rate)

        return [([parameter], rate(name, parameter)) for name, parameter in self.tail.learned().items()]

    def loss(self, batch: Sequence[Example], settings: TrainSettings) -> Tensor:
        losses = []
        for example, patches in zip(batch, self.tail.patches([one.features for one in batch]), strict=True):
            with Seeded(example.seed), EventStorage():
                try:
                    losses += self._losses(*jitter(patches, example.target, mirror=settings.mirror))
                except (FloatingPointError, AssertionError):  # how Detectron2 meets boxes that are not finite
                    return patches.sum() * torch.nan + self.tail.heads.rows.cls_score.bias.sum()
        return torch.stack(losses).sum()

    def matrices(self) -> list[nn.Parameter]:
        return self._matrices

    def tensors(self) -> dict[str, Tensor]:
        """The background's row is stored last."""
        return dict(self.tail.learned())

    def load(self, values: Values) -> None:
        load_rows(self.tensors(), values)
        self.tail.votes = VOTING in values

    def _losses(self, patches: Tensor, target: Target) -> list[Tensor]:
        tail = self.tail
        levels = tail.levels(patches)
        true, [size] = Boxes(target.boxes * tail.side), tail.canvas.image_sizes
        objects = Instances(size, gt_boxes=true, gt_classes=target.classes, crowd=target.crowd)
        known = objects if target.labelled.all() else self._with_suspects(objects, levels, patches, target)
        [proposals], first = tail.body.rpn.train()(tail.canvas, levels, [known])
        # Detectron2 would take an ignored object for background, so no region on one is drawn.
        regions = proposals.proposal_boxes
        overlaps = pairwise_ioa(true, regions).where(target.crowd[:, None], pairwise_iou(true, regions))
        ignored, hit = ((overlaps[which] > 0.5).any(dim=0) for which in (target.ignored, ~target.ignored))
        drawn = tail.heads.label_and_sample_proposals([proposals[hit | ~ignored]], [objects[~target.ignored]])
        logits, deltas = tail.heads(levels, patches, drawn[0].proposal_boxes)
        second = tail.heads.rows.losses((logits, deltas), drawn)
        if len(logits) and not target.labelled.all():
            second["loss_cls"] = partial_cross_entropy(logits, drawn[0].gt_classes, target.labelled).mean()
        return [*first.values(), *second.values()]

    @torch.no_grad()
    def _with_suspects(
        self, objects: Instances, levels: dict[str, Tensor], patches: Tensor, target: Target
    ) -> Instances:
        """The true objects, and as crowds the regions that the second stage takes for an unlabelled class.

        The first stage names no class, so it cannot itself tell such an object from background.
        """
        regions = self.tail.regions(levels).proposal_boxes
        scores = self.tail.heads(levels, patches, regions)[0].softmax(dim=1)[:, :-1]
        boxes = regions[scores[:, ~target.labelled].sum(dim=1) > SUSPECT_SCORE]
        classes = target.classes.new_zeros(len(boxes))
        suspects = Instances(objects.image_size, gt_boxes=boxes, gt_classes=classes, crowd=classes == 0)
        return Instances.cat([objects, suspects])
