"""Classes of different tasks on one patch."""

import math
import shutil
from types import SimpleNamespace

import pytest
import tiny
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from det_lynx.data.formats.opening import open_dataset
from det_lynx.detectors.protocol import Prediction
from det_lynx.inference.contest import WEIGHT, Contest
from det_lynx.inference.tasks import Task

FEATURES = {"embeddings": torch.zeros(3, 1)}


def tasks_of(names, logits):
    """One-class tasks. `logits[a][b]` is what the task b makes of the prototype of a."""
    table = torch.tensor(logits, dtype=torch.float32)
    return [
        Task(
            f"task{at}",
            {name: name},
            {name: 0.3},
            SimpleNamespace(prototypes=torch.zeros(1, 1), recognise=lambda _, at=at: table[:, at, None]),
        )
        for at, name in enumerate(names)
    ]


def settle(tasks, scores, patches=None):
    predictions = {
        task: Prediction(torch.zeros(1, 4), torch.tensor([[score]]), torch.tensor([patch]))
        for task, score, patch in zip(tasks, scores, patches or [0] * len(tasks), strict=True)
    }
    return [one.scores.item() for one in Contest(tasks)(predictions, FEATURES).values()]


@examples(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.floats(-5, 5), min_size=2, max_size=5))
def test_a_class_scores_as_in_a_softmax_with_those_that_exclude_it(logits):
    tasks = tasks_of(map(str, range(len(logits))), (5 * torch.eye(len(logits)) - 5).tolist())
    own = torch.tensor(logits)
    weighted = own + math.log(WEIGHT) * (1 - torch.eye(len(own)))
    expected = F.pad(weighted, (0, 1)).softmax(dim=1).diagonal()
    assert settle(tasks, own.sigmoid().tolist()) == pytest.approx(expected.tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("names", "logits", "patches"),
    [
        (["worker", "person"], [[0, 0], [-5, 0]], [0, 0]),
        (["worker", "person"], [[9, 4], [-5, 9]], [0, 0]),
        (["cow", "cow"], [[0, -5], [-5, 0]], [0, 0]),
        (["cow", "sheep"], [[0, -5], [-5, 0]], [0, 1]),
    ],
    ids=["one is a kind of the other", "and both are sure", "one name", "two objects"],
)
def test_scores_that_can_both_be_right_stay(names, logits, patches):
    assert settle(tasks_of(names, logits), [0.5, 0.75], patches) == [0.5, 0.75]


def test_a_learned_broad_class_and_a_kind_of_it_both_keep_their_scores(model, squares, tmp_path):
    """With no gate, which knows kindred classes by their names. The tiny base understands none."""
    broad = shutil.copytree(squares, tmp_path / "broad")
    for path in broad.glob("*/*.xml"):
        text = path.read_text()
        for colour in tiny.COLOURS:
            text = text.replace(f">{colour}<", ">square<")
        path.write_text(text)
    model.learn(broad, name="broad", classes="square", settings={"head.gate": False})
    image = squares / "val/val0.png"
    [together] = model.predict(image)
    for task, label in (("warm", "red"), ("broad", "square")):
        alone = model.predict(image, tasks=task)[0].objects.only([label]).scores
        assert len(alone) > 0
        assert together.objects.only([label]).scores == pytest.approx(alone, abs=1e-3)


def test_a_learned_class_loses_ground_on_the_objects_of_one_that_excludes_it(model, squares):
    model.learn(squares, name="cool", classes="blue", settings={"train.steps": 20})
    samples = open_dataset(squares).splits["val"]
    without_blue = [sample.path for sample in samples if set(sample.objects.labels) == {"red", "yellow"}]

    def wrong_score(**options):
        results = model.predict(without_blue, threshold=0, **options)
        return sum(result.objects.only(["blue"]).scores.sum() for result in results)

    assert 0 < wrong_score() < 0.95 * wrong_score(tasks="cool")
