"""Hungarian matching, and the loss of one image's predictions. Boxes are xyxy in fractions of the view."""

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchvision.ops import box_area, generalized_box_iou, generalized_box_iou_loss, sigmoid_focal_loss

from det_lynx.config import Loss
from det_lynx.proposers.protocol import Target
from det_lynx.proposers.scores import probabilities, with_background

Pairs = tuple[Tensor, Tensor]  # rows of the predictions, and the rows of the target that they are matched to


@torch.no_grad()
def match(scores: Tensor, boxes: Tensor, target: Target, l1_weight: float) -> Pairs:
    """One prediction of (K, C) scores and (K, 4) boxes for each true object that is not a crowd."""
    single = (~target.crowd).nonzero()[:, 0]
    true = target.boxes[single]
    cost = l1_weight * torch.cdist(boxes, true, p=1) - generalized_box_iou(boxes, true)
    cost -= scores[:, target.classes[single]]
    # A run that has diverged goes on to the loop's own check, which explains it.
    rows, columns = linear_sum_assignment(cost.nan_to_num(0, 0, 0).cpu())
    return torch.as_tensor(rows, device=boxes.device), single[columns]


def detection_loss(
    logits: Tensor, boxes: Tensor, target: Target, loss: Loss, l1_weight: float
) -> tuple[Tensor, Tensor]:
    """The class and box losses summed over one image, and the rows of the predictions that were matched."""
    rows, objects = match(probabilities(logits, loss), boxes, target, l1_weight)
    background = logits.shape[1]
    classes = torch.full((len(logits),), background, device=logits.device)
    classes[rows] = target.classes[objects]
    counted = ~_inside(boxes.detach(), target.boxes[target.crowd])
    counted[rows] = ~target.ignored[objects]

    if loss == "cross_entropy":
        class_loss = partial_cross_entropy(with_background(logits), classes, target.labelled)
    else:
        wanted = F.one_hot(classes, background + 1)[:, :-1].float()
        known = target.labelled | (classes != background)[:, None]
        class_loss = (sigmoid_focal_loss(logits, wanted, alpha=-1, gamma=2) * known).sum(dim=1)
    predicted, true = boxes[rows], target.boxes[objects]
    box_loss = generalized_box_iou_loss(predicted, true).sum() + l1_weight * (predicted - true).abs().sum()
    return (class_loss * counted).sum() + box_loss, rows


def partial_cross_entropy(logits: Tensor, classes: Tensor, labelled: Tensor) -> Tensor:
    """(K,) losses of logits (K, C + 1), whose last column is the background.

    What was left as background may as well be of any class that is not `labelled` (C,).
    """
    allowed = F.one_hot(classes, logits.shape[1]).bool()
    allowed[:, :-1] |= allowed[:, -1:] & ~labelled
    return -logits.log_softmax(dim=1).masked_fill(~allowed, -torch.inf).logsumexp(dim=1)


def _inside(boxes: Tensor, regions: Tensor) -> Tensor:
    """(K,): whether most of each box lies in one of the regions."""
    corners = boxes[:, None, 2:].minimum(regions[:, 2:]) - boxes[:, None, :2].maximum(regions[:, :2])
    return (corners.clamp(min=0).prod(dim=-1) > box_area(boxes)[:, None] / 2).any(dim=1)
