from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from det_lynx.data.records import Dataset, Objects, Sample
from det_lynx.data.splits import cut_tasks, hold_out, with_validation
from det_lynx.errors import LynxError
from det_lynx.training import folds


def samples_showing(classes_per_image):
    return [
        Sample(
            Path(f"{index}.jpg"), f"{index}.jpg", 9, 9, Objects.of([[0, 0, 5, 5]] * len(names), list(names))
        )
        for index, names in enumerate(classes_per_image)
    ]


def classes_of(samples):
    return {label for sample in samples for label in sample.objects.labels}


@settings(derandomize=True, max_examples=50, deadline=None, database=None)
@given(st.lists(st.text("abcde", max_size=3), max_size=30), st.floats(0, 0.99), st.integers(0, 9))
def test_holding_out_divides_the_samples_and_keeps_every_class(images, share, seed):
    samples = samples_showing(images)
    kept, held = hold_out(samples, share, seed)
    assert sorted(kept + held, key=samples.index) == samples
    assert classes_of(kept) == classes_of(samples)
    assert hold_out(samples[::-1], share, seed) == (kept[::-1], held[::-1])


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.tuples(st.text("abc", max_size=2), st.integers(0, 12)), max_size=40), st.integers(0, 9))
def test_no_group_is_on_both_sides_or_in_two_folds(images, seed):
    plain = samples_showing([names for names, _ in images])
    samples = [replace(sample, group=group) for sample, (_, group) in zip(plain, images, strict=True)]
    kept, held = hold_out(samples, 0.2, seed)
    assert {one.group for one in kept}.isdisjoint(one.group for one in held)
    assert classes_of(kept) == classes_of(samples) and bool(kept) == bool(samples)
    places = folds.places(folds.by_rarest_class(samples, "abc"))
    pairs = {(one.group, places[one]) for one in samples}
    assert sorted(place for _, place in pairs) == list(range(len({one.group for one in samples})))


@pytest.mark.parametrize(
    ("sizes", "held"), [([50, 50], 50), ([40] + [1] * 60, 20), ([95] + [1] * 5, 5), ([9], 0)]
)
def test_a_large_group_is_held_out_only_for_want_of_small_ones(sizes, held):
    numbers = [number for number, size in enumerate(sizes) for _ in range(size)]
    plain = samples_showing("a" * len(numbers))
    samples = [replace(sample, group=number) for sample, number in zip(plain, numbers, strict=True)]
    assert {len(hold_out(samples, 0.2, seed)[1]) for seed in range(10)} == {held}


@pytest.mark.parametrize("seed", range(5))
def test_a_rare_class_is_on_both_sides(seed):
    kept, held = hold_out(samples_showing("a" * 47 + "bbc"), 0.2, seed)
    assert (len(held), classes_of(kept), classes_of(held)) == (10, set("abc"), set("ab"))


def test_the_choice_follows_the_seed_and_survives_new_images():
    samples = samples_showing("a" * 105)
    held = set(hold_out(samples[:100], 0.2, 0)[1])
    assert held != set(hold_out(samples[:100], 0.2, 1)[1])
    assert len(held - set(hold_out(samples, 0.2, 0)[1])) <= 4


@pytest.mark.parametrize(("images", "held", "words"), [(10, 2, "held out 2 of 10"), (1, 0, "too few")])
def test_a_missing_validation_split_is_held_out_once_and_reported(images, held, words):
    dataset = with_validation(Dataset(Path(), "voc", ("a",), {"train": samples_showing("a" * images)}), 0)
    assert (len(dataset.splits["train"]), len(dataset.splits["val"])) == (images - held, held)
    assert words in dataset.repairs[0].kind
    assert with_validation(dataset, 0) is dataset


@pytest.mark.parametrize(
    ("spec", "tasks"),
    [
        ("2-1", [["ant", "Bee"], ["cat"]]),
        ("1 - 1", [["ant"], ["Bee"]]),
        ([["cat"], ["ant", "cat"]], [["cat"], ["ant", "cat"]]),
    ],
)
def test_cutting_tasks(spec, tasks):
    assert cut_tasks(["cat", "Bee", "ant"], spec) == tasks


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("2-2", "need 4 classes"),
        ("2-0", "such as"),
        ("", "such as"),
        ([["cats"]], "mean 'cat'"),
        ([[]], "at least"),
    ],
)
def test_bad_tasks_get_a_message(spec, cause):
    with pytest.raises(LynxError, match=cause):
        cut_tasks(["cat", "Bee", "ant"], spec)
