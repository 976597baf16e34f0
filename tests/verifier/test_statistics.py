"""The verifier's sums and its discriminant."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from det_lynx.verifier.statistics import Statistics

quick = settings(derandomize=True, max_examples=25, deadline=None)


def drawn(seed, count, *, groups=3, parts=2, width=5, apart=1.0):
    random = torch.Generator().manual_seed(seed)
    centres = apart * torch.randn(groups, parts, width, generator=random)
    own = torch.arange(count) % groups
    return (
        centres[own] + torch.randn(count, parts, width, generator=random),
        own,
        torch.randint(2, (count,), generator=random),
    )


@quick
@given(st.integers(0, 99), st.integers(1, 40), st.integers(0, 40))
def test_the_statistics_of_two_sets_add_up_to_those_of_both(seed, count, cut):
    crops = drawn(seed, count)
    first, second = (
        Statistics.of(*(part[rows] for part in crops), 3) for rows in (slice(cut), slice(cut, None))
    )
    both, added = Statistics.of(*crops, 3), first + second
    for name in ("counts", "means", "scatter"):
        torch.testing.assert_close(getattr(added, name), getattr(both, name), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("shrinkage", [0.03, 0.6])
def test_one_part_gives_scikit_learns_discriminant(shrinkage):
    descriptions, groups, halves = drawn(0, 90, parts=1)
    ours = Statistics.of(descriptions, groups, halves, 3).discriminant(shrinkage)(descriptions)
    theirs = LinearDiscriminantAnalysis("lsqr", shrinkage).fit(descriptions[:, 0], groups)
    np.testing.assert_allclose((ours * 5 / 2).softmax(1), theirs.predict_proba(descriptions[:, 0]), atol=1e-4)


def test_tasks_side_by_side_name_as_one_task_would():
    descriptions, groups, halves = drawn(1, 80, groups=4)
    apart = [
        Statistics.of(descriptions[rows], groups[rows] % 2, halves[rows], 2)
        for rows in (groups < 2, groups >= 2)
    ]
    logits = (
        one.discriminant(0.1)(descriptions)
        for one in (Statistics.side_by_side(apart), Statistics.of(descriptions, groups, halves, 4))
    )
    torch.testing.assert_close(*logits, atol=1e-4, rtol=1e-4)


def test_few_boxes_of_one_kind_are_not_taken_to_lie_apart():
    alike, different = (
        Statistics.of(*drawn(2, 24, groups=2, width=60, apart=apart), 2).separations(0.2)[0, 1]
        for apart in (0, 2)
    )
    assert alike == 0 < different


def test_a_group_with_no_box_is_never_the_answer():
    crops = drawn(3, 20, groups=2)
    assert (Statistics.of(*crops, 3).discriminant(0.1)(0 * crops[0]).argmax(1) < 2).all()


@quick
@given(st.integers(0, 99))
def test_stored_statistics_give_the_same_logits(seed):
    crops = drawn(seed, 30)
    statistics = Statistics.of(*crops, 3)
    stored = Statistics.stored(statistics.values(), 3, 2, 5)
    torch.testing.assert_close(
        *(one.discriminant(0.1)(crops[0]) for one in (stored, statistics)), atol=0.03, rtol=0
    )
