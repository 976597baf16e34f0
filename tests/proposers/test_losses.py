import math

import pytest
import torch

from det_lynx.proposers.losses import detection_loss, match
from det_lynx.proposers.protocol import Target

LEFT, RIGHT = [0.0, 0.0, 0.4, 1.0], [0.6, 0.0, 1.0, 1.0]


def target(boxes, classes, *, ignored=False, crowd=False):
    flags = (torch.full((len(classes),), flag) for flag in (ignored or crowd, crowd))
    return Target(torch.tensor(boxes).reshape(-1, 4), torch.tensor(classes, dtype=torch.long), *flags)


def test_matching_is_one_to_one_and_best_overall():
    # Taken greedily, the first object would have the first box, and leave the second a poor one.
    boxes = torch.tensor([[0.1, 0, 0.5, 1], [0.0, 0, 0.3, 1], RIGHT])
    truth = target([[0.05, 0, 0.45, 1], [0.1, 0, 0.55, 1]], [0, 0])
    rows, objects = match(torch.zeros(3, 1), boxes, truth, l1_weight=1)
    assert dict(zip(objects.tolist(), rows.tolist(), strict=True)) == {0: 1, 1: 0}


@pytest.mark.parametrize(
    ("loss", "class_loss"), [("cross_entropy", 2 * math.log(3)), ("focal", 4 * 0.25 * math.log(2))]
)
def test_a_worked_loss(loss, class_loss):
    total, _ = detection_loss(
        torch.zeros(2, 2), torch.tensor([LEFT, RIGHT]), target([[0, 0, 0.2, 1.0]], [1]), loss, 2
    )
    assert total.item() == pytest.approx(class_loss + (1 - 0.5) + 2 * 0.2, abs=1e-5)


@pytest.mark.parametrize(
    ("truth", "signs"),
    [
        (target([], []), [1, 1]),
        (target([LEFT], [0]), [-1, 1]),
        (target([LEFT], [0], ignored=True), [0, 1]),
        (target([[0, 0, 0.5, 1.0]], [0], crowd=True), [0, 1]),
    ],
    ids=["empty", "object", "difficult", "crowd"],
)
def test_which_way_each_prediction_is_pushed(truth, signs):
    logits = torch.zeros(2, 1, requires_grad=True)
    detection_loss(logits, torch.tensor([LEFT, RIGHT]), truth, "cross_entropy", 1)[0].backward()
    assert logits.grad[:, 0].sign().tolist() == signs
