"""What a dense head's update does with an old class that the new images do not label."""

import math

import pytest
import torch

from det_lynx.config import RuntimeSettings, TrainSettings
from det_lynx.hardware import Runtime
from det_lynx.proposers.dense.head import PATCHES, POINTS, DenseHead
from det_lynx.proposers.dense.trainer import DenseTrainer
from det_lynx.proposers.protocol import Example, Target
from det_lynx.tensors import as_stored

GRID, FEATURES = 8, 6


@pytest.fixture(params=["fp32", "bf16"])
def trainer(request):
    """It adds a class to a head whose lone one scores 0.5 everywhere, in boxes as large as the view."""
    runtime = Runtime.choose(RuntimeSettings(device="cpu", precision=request.param))
    old = DenseHead(FEATURES, 1, GRID, runtime)
    old.places.bias.data[: POINTS**2], old.places.bias.data[POINTS**2 :] = 0, math.log(GRID / 4)
    trainer = DenseTrainer(DenseHead(FEATURES, 2, GRID, runtime))
    trainer.load(as_stored(old.tensors()))
    return trainer


def pushes(trainer, boxes):
    """Which way each point's old name (N,) and area (N,) move, if only the new class has labels."""
    no, ones = torch.zeros(len(boxes), dtype=torch.bool), torch.ones(len(boxes))
    target = Target(torch.tensor(boxes).view(-1, 4), ones.long(), no, no, torch.tensor([False, True]), ones)
    outputs = []
    trainer.tail.register_forward_hook(lambda _module, _inputs, points: outputs.append(points))
    loss = trainer.loss([Example({PATCHES: torch.zeros(GRID, GRID, FEATURES)}, target)], TrainSettings())
    names, edges = torch.autograd.grad(loss, [outputs[0].names, outputs[0].boxes])
    return -names[0, :, 0].sign(), (edges[0, :, :2] - edges[0, :, 2:]).sum(dim=1).sign()


@pytest.mark.parametrize("drift", [-1, 1])
def test_its_scores_and_boxes_are_drawn_back_to_the_stored_ones(trainer, drift):
    trainer.tail.places.bias.data += 3 * drift
    names, areas = pushes(trainer, [])
    assert (names == -drift).all() and (areas == -drift).all()


def test_it_gives_up_an_object_of_the_new_class(trainer):
    names, _ = pushes(trainer, [[0.0, 0.0, 1.0, 1.0]])
    distances = (trainer.tail.centres - 0.5).abs().amax(dim=1)
    assert (names[distances < 0.17] == -1).all() and (names[distances > 0.4] == 1).all()
