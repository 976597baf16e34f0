"""How far a verifier is trusted, and what tasks that never met make of one object."""

import pytest
import torch
import torch.nn.functional as F

from det_lynx.backbones.identity import BaseIdentity, Preprocessing
from det_lynx.verifier.calibration import Budget
from det_lynx.verifier.describer import crops
from det_lynx.verifier.fitting import Crops, fit
from det_lynx.verifier.naming import Member, Naming, related
from det_lynx.verifier.scoring import TaskVerifier
from det_lynx.verifier.statistics import Statistics

WIDTH = 48
BASE = BaseIdentity(
    name="", revision=None, fingerprint="", preprocessing=Preprocessing(size=1, mean=(0, 0, 0), std=(1, 1, 1))
)


@pytest.fixture
def world():
    """Draws descriptions of kinds of thing. Those of one domain have a direction in common."""
    random, kinds = torch.Generator().manual_seed(0), {}

    def draw(names, count, domain="street"):
        for name in (*names, domain):
            kinds.setdefault(name, torch.randn(2, WIDTH, generator=random))
        centres = torch.stack([kinds[names[at % len(names)]] + 1.5 * kinds[domain] for at in range(count)])
        return F.rms_norm(centres + 0.5 * torch.randn(centres.shape, generator=random), [WIDTH])

    return draw


def learned(world, own, others, *, proposer=(0.5, 0.5), domain="street"):
    """A one-class task. `proposer` is its score on its own objects, and on the others."""
    images = torch.arange(120) // 2
    groups = torch.arange(120) % 2
    descriptions = torch.stack([world(own, 60, domain), world(others, 60, domain)], dim=1).flatten(0, 1)
    candidates = Crops(descriptions, groups, images, images)
    views = Crops(world(["scene"], 60, domain), groups[:60], torch.arange(60), torch.arange(60))
    none = Crops(*(part[:0] for part in candidates))
    return fit(
        candidates,
        torch.tensor(proposer)[groups, None],
        none,
        views,
        base=BASE,
        budget=Budget(floor=0.01, crops=4),
    ).verifier


def test_a_verifier_that_knows_better_overrules_the_proposer(world):
    verifier, view = learned(world, ["cat"], ["bush"]), world(["scene"], 1)
    cats, bushes = (verifier(torch.full((20, 1), 0.5), world([kind], 20), view) for kind in ("cat", "bush"))
    assert cats.min() > 0.8 and bushes.max() < 0.2


def test_one_that_knows_nothing_leaves_the_proposers_order(world):
    verifier = learned(world, ["cat"], ["cat"], proposer=(0.8, 0.2))
    scores = verifier(torch.tensor([0.8, 0.2]).repeat(20)[:, None], world(["cat"], 40), world(["scene"], 1))
    assert scores[::2].min() > scores[1::2].max()


def test_a_lone_task_is_quiet_in_another_domain(world):
    verifier = learned(world, ["cat"], ["cat"], proposer=(0.8, 0.2))
    assert (
        verifier(torch.full((20, 1), 0.9), world(["cell"], 20, "blood"), world(["slide"], 1, "blood")).max()
        < 0.05
    )


def test_no_crop_gives_more_than_the_best_case(world):
    verifier, scores = (
        learned(world, ["cat"], ["bush"], proposer=(0.6, 0.3)),
        torch.linspace(0.01, 1, 50)[:, None],
    )
    assert (
        verifier(scores, world(["cat"], 50), world(["scene"], 1))[:, 0] <= verifier.best_case(scores) + 1e-6
    ).all()


def factors(world, first, second, shown):
    members = [Member([name], learned(world, kinds, ["bush"])) for name, kinds in (first, second)]
    assert related([member.verifier for member in members]) == [[0, 1]]
    sure = torch.full((10, 2), 0.9)
    return Naming(members)(sure, sure, world([shown], 10))


def test_an_object_that_two_tasks_claim_gets_one_name(world):
    cat, dog = factors(world, ("cat", ["cat"]), ("dog", ["dog"]), "cat").T
    assert cat.min() > 0.99 and dog.max() < 0.01


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("person", ["walker", "rider", "sitter"]), ("rider", ["rider"])),
        (("cat", ["cat"]), ("cat", ["rider"])),
    ],
    ids=["nested", "one name"],
)
def test_classes_that_are_both_right_both_stay(world, first, second):
    torch.testing.assert_close(factors(world, first, second, "rider"), torch.ones(10, 2))


def test_tasks_of_other_domains_are_not_compared(world):
    assert (
        related([learned(world, ["cat"], ["bush"]), learned(world, ["cell"], ["dust"], domain="blood")]) == []
    )


def test_a_crop_shows_its_box_in_the_middle_three_quarters():
    view = torch.zeros(96, 96, 3, dtype=torch.uint8)
    view[24:48, 36:84] = 200
    [crop] = crops(view, torch.tensor([[36, 24, 84, 48]]) / 96, 16)
    assert (crop[2:14, 2:14] > 190).all()
    assert crop.sum() == pytest.approx(12 * 12 * 3 * 200, rel=0.02)


@pytest.mark.parametrize(("cosine", "are_compared"), [(0.675, True), (0.9, False)])
def test_look_alikes_get_one_name_until_a_task_takes_them_for_its_own(world, cosine, are_compared):
    axes, like = torch.eye(WIDTH), learned(world, ["cat"], ["bush"])

    def member(name, mean, error):
        halves = torch.stack([torch.stack([mean + sign * error, 0 * mean]) for sign in (1, -1)])
        statistics = Statistics(torch.full((2, 2), 10.0), halves[:, :, None], 40 * axes[None])
        return Member([name], TaskVerifier(like.calibration, statistics, like.scenes))

    ten = cosine * axes[0] + (1 - cosine**2) ** 0.5 * axes[1]
    naming = Naming([member("nine", axes[0], axes[2]), member("ten", ten, axes[3])])
    assert naming.exclusive.tolist() == [[0, are_compared], [are_compared, 0]]
