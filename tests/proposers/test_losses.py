import math

import pytest
import torch

from det_lynx.proposers.losses import detection_loss, match
from det_lynx.proposers.protocol import Target

LEFT, RIGHT = [0.0, 0.0, 0.4, 1.0], [0.6, 0.0, 1.0, 1.0]


def target(boxes, classes, *, ignored=False, crowd=False, labelled=(True,)):
    flags = (torch.full((len(classes),), flag) for flag in (ignored or crowd, crowd))
    return Target(
        torch.tensor(boxes).reshape(-1, 4),
        torch.tensor(classes, dtype=torch.long),
        *flags,
        torch.tensor(labelled),
        torch.ones(len(classes)),
    )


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
        torch.zeros(2, 2),
        torch.tensor([LEFT, RIGHT]),
        target([[0, 0, 0.2, 1.0]], [1], labelled=[True] * 2),
        loss,
        2,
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


@pytest.mark.parametrize("loss", ["cross_entropy", "focal"])
def test_an_unmatched_prediction_is_not_taught_against_an_unlabelled_class(loss):
    logits = torch.zeros(2, 2, requires_grad=True)
    truth = target([LEFT], [0], labelled=[True, False])
    detection_loss(logits, torch.tensor([LEFT, RIGHT]), truth, loss, 1)[0].backward()
    matched, unmatched = logits.grad.tolist()
    assert matched[0] < 0 < matched[1]
    assert unmatched[1] <= 0 < unmatched[0]


@pytest.mark.parametrize("loss", ["cross_entropy", "focal"])
def test_an_image_in_which_no_class_was_looked_for_teaches_nothing(loss):
    logits = 5 * torch.randn(2, 3, generator=torch.Generator().manual_seed(0))
    total, _ = detection_loss(
        logits, torch.tensor([LEFT, RIGHT]), target([], [], labelled=[False] * 3), loss, 1
    )
    assert total.item() == pytest.approx(0, abs=1e-6)
