"""What a dense head learns, and from which loss.

Shapes: N points, C classes, n true objects, K points of an object.
"""

from collections.abc import Iterable, Sequence
from copy import deepcopy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from det_lynx.config import TrainSettings
from det_lynx.overlaps import box_iou, paired_iou
from det_lynx.proposers.dense.head import PATCHES, POINTS, DenseHead, Points
from det_lynx.proposers.protocol import Example, Target
from det_lynx.tensors import Values, load_rows

# Task-aligned assignment (TOOD), as in YOLOv8. Its power of 6 would leave a coarse grid one point an object.
POINTS_AN_OBJECT, SCORE_POWER, OVERLAP_POWER = 10, 0.5, 2
BOX_WEIGHT = 5
SAME_OBJECT = 0.5  # IoU
SAMPLED_PATCHES = 16_000  # for each feature's mean and deviation
FEATURE_DEVIATION = 0.2  # as the projection learns on them
ADAM_SHARE = 0.3  # of the rate, for the output layers and biases
FURTHER_CLASS_LOGIT = -2  # a class that an update adds takes little from the old ones before it has learned


class DenseTrainer:
    """Binary cross-entropy towards each box's quality, cross-entropy for its class, and IoU."""

    def __init__(self, tail: DenseHead) -> None:
        self.tail = tail
        self._before: DenseHead | None = None  # the stored head that training starts from
        self._old_classes = 0

    @torch.no_grad()
    def prepare(self, examples: Iterable[Example], count: int) -> None:
        rows = []
        for at, example in enumerate(examples):
            patches = example.features[PATCHES].flatten(0, 1)
            stride = max(1, count * len(patches) // SAMPLED_PATCHES) | 1  # odd, to meet every column
            rows.append(patches[at % stride :: stride].float())
        patches, projection = torch.cat(rows), self.tail.projection
        scales = FEATURE_DEVIATION / patches.std(dim=0, correction=0).clamp(min=1e-3)
        start = torch.zeros_like(projection.weight)
        projection.unfreeze(patches.mean(dim=0), scales, start if projection.weight.any() else _drawn(start))

    def parameter_groups(self, settings: TrainSettings) -> list[tuple[list[nn.Parameter], float]]:
        matrices = self.matrices()
        rest = [one for one in self.tail.parameters() if not any(one is other for other in matrices)]
        return [(matrices, settings.dense_rate), (rest, ADAM_SHARE * settings.dense_rate)]

    def matrices(self) -> list[nn.Parameter]:
        return [self.tail.projection.change, *(layer.get_parameter("weight") for layer in self.tail.context)]

    def loss(self, batch: Sequence[Example], settings: TrainSettings) -> Tensor:
        points = self.tail(torch.stack([one.features[PATCHES] for one in batch]))
        views = zip(*(part.unbind() for part in points), strict=True)
        losses = [self._loss(Points(*view), one) for view, one in zip(views, batch, strict=True)]
        return torch.stack(losses).sum() * (2 / POINTS_AN_OBJECT)  # an object then weighs about 1

    def tensors(self) -> dict[str, Tensor]:
        return self.tail.tensors()

    def load(self, values: Values) -> None:
        self.tail.names.bias.data[:] = FURTHER_CLASS_LOGIT
        load_rows(self.tensors(), values)
        self._before = deepcopy(self.tail).requires_grad_(False)
        self._old_classes = len(values["names.bias"]) // POINTS**2

    def _loss(self, view: Points, example: Example) -> Tensor:
        target = example.target
        rows, objects, qualities, counted = _assigned(view, target, self.tail.centres)
        wanted = torch.zeros_like(view.objectness).index_put((rows,), qualities)
        is_object = F.binary_cross_entropy_with_logits(view.objectness, wanted, reduction="none")
        if not target.labelled.all():
            # Background may as well be an object of a class that nobody looked for.
            chance = view.objectness.sigmoid() * (view.names.softmax(dim=1) @ target.labelled.float())
            is_object = is_object.where(wanted > 0, -(1 - chance).clamp(min=1e-6).log())
        names = F.cross_entropy(view.names[rows], target.classes[objects], reduction="none")
        boxes = 1 - paired_iou(view.boxes[rows], target.boxes[objects])
        loss = (is_object * counted).sum() + (qualities * (names + BOX_WEIGHT * boxes)).sum()
        if self._before and not (labelled := target.labelled[: self._old_classes]).all():
            before = Points(*(part[0] for part in self._before(example.features[PATCHES][None])))
            drift = _drift(view, before, ~labelled, target.boxes[~target.ignored])
            loss = loss + drift.index_fill(0, rows, 0).sum()
        return loss


def _drift(view: Points, before: Points, unlabelled: Tensor, objects: Tensor) -> Tensor:
    """How far each point (N,) has moved from what the stored head says of the `unlabelled` among its classes.

    No label keeps such a class, and any background would be free to take its name. What the stored head
    took the labelled `objects` (n, 4) for is not kept.
    """
    old = len(unlabelled)
    wanted = (before.objectness.sigmoid()[:, None] * before.names[:, :old].softmax(dim=1))[:, unlabelled]
    wanted[(box_iou(objects, before.boxes) > SAME_OBJECT).any(dim=0)] = 0
    scores = (view.objectness.sigmoid()[:, None] * view.names.softmax(dim=1))[:, :old][:, unlabelled]
    changes = F.binary_cross_entropy(scores.clamp(1e-7, 1 - 1e-6), wanted, reduction="none").sum(dim=1)
    return changes + BOX_WEIGHT * wanted.sum(dim=1) * (1 - paired_iou(view.boxes, before.boxes))


def _drawn(like: Tensor) -> Tensor:
    return torch.randn(like.shape).to(like.device) / like.shape[1] ** 0.5


@torch.no_grad()
def _assigned(view: Points, target: Target, centres: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The points that answer for objects, those objects, and the scores wanted there.

    Then a mask (N,) of all the points that count: not those in an ignored box.
    """
    middles, reach = target.boxes.view(-1, 2, 2).mean(dim=1), (target.boxes[:, 2:] - target.boxes[:, :2]) / 2
    reach = reach.clamp(min=centres[0, 0] * 1.01)  # the smallest box still holds a point
    inside = ((centres - middles[:, None]).abs() <= reach[:, None]).all(dim=2)
    counted, real = ~inside[target.ignored].any(dim=0), (~target.ignored).nonzero()[:, 0]
    if not len(real):
        return real, real, view.objectness[:0], counted
    overlaps = box_iou(target.boxes[real], view.boxes)
    scores = view.objectness.sigmoid() * view.names.softmax(dim=1).T[target.classes[real]]
    fit = (scores**SCORE_POWER * overlaps**OVERLAP_POWER).clamp(min=1e-30) * inside[real]
    chosen = inside[real] & (fit >= fit.topk(POINTS_AN_OBJECT, dim=1).values[:, -1:])
    rows = chosen.any(dim=0).nonzero()[:, 0]
    owners = (overlaps + 1).where(chosen, 0)[:, rows].argmax(dim=0)
    best = (overlaps * chosen).amax(dim=1) / fit.amax(dim=1).clamp(min=1e-30)
    qualities = fit[owners, rows] * (best * target.certainties[real])[owners]
    counted[rows] = True
    return rows, real[owners], qualities, counted
