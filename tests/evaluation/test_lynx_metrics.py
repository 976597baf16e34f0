import numpy as np
import pytest

from det_lynx.data.records import Objects
from det_lynx.evaluation.localisation import localisation_figures, match_localisation

A, SHIFTED, FAR = [0, 0, 10, 10], [0, 0, 10, 8], [50, 50, 60, 60]


def test_matching_looks_at_overlap_and_score_but_never_at_class():
    truth = Objects.of([A], ["cat"])
    equally_sure = Objects.of([A, SHIFTED], ["dog", "cat"], scores=[0.5, 0.5])
    surer_of_second = Objects.of([A, SHIFTED], ["dog", "cat"], scores=[0.5, 0.9])
    assert match_localisation(truth, equally_sure).tolist() == [[1, 1, 0]]
    assert match_localisation(truth, surer_of_second)[0] == pytest.approx([0.8, 0.8, 1])


def test_one_prediction_serves_one_true_box():
    rows = match_localisation(Objects.of([SHIFTED, A], ["cat", "cat"]), Objects.of([A], ["cat"]))
    assert rows.tolist() == [[0, -1, 0], [1, 1, 1]]


def test_ignored_boxes_have_no_row_and_take_no_prediction():
    truth = Objects.of([A, SHIFTED], ["cat", "cat"], ignored=[True, False])
    assert match_localisation(truth, Objects.of([A], ["cat"])) == pytest.approx(np.array([[0.8, 0.8, 1]]))


def test_nothing_on_either_side():
    one = Objects.of([FAR], ["cat"])
    assert match_localisation(one, Objects.of()).tolist() == [[0, -1, 0]]
    assert match_localisation(Objects.of(), one).shape == (0, 3)


def test_tasks_weigh_the_same_however_many_boxes_they_have():
    rows = {"many": np.ones((9, 3)), "one": np.array([[0.0, -1, 0]]), "none": np.zeros((0, 3))}
    assert localisation_figures(rows) == {"iou": 50, "giou": 0, "class_accuracy": 50}
    assert localisation_figures({}) == {"iou": None, "giou": None, "class_accuracy": None}
