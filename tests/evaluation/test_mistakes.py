from det_lynx.data.records import Objects
from det_lynx.evaluation.mistakes import confident, tally

A, B, C, D, NOWHERE = ([x, 0, x + 10, 10] for x in (0, 20, 40, 60, 80))


def test_each_class_has_its_threshold_and_reaching_it_is_enough():
    found = Objects.of([A, B], ["cat", "dog"], scores=[0.7, 0.7])
    assert confident(found, {"cat": 0.7, "dog": 0.71}).labels == ("cat",)


def test_every_kind_of_outcome():
    truth = Objects.of([A, B, C, D], ["cat", "cat", "dog", "dog"], ignored=[False, False, False, True])
    found = Objects.of([A, A, B, D, NOWHERE], ["cat", "cat", "dog", "dog", "dog"])
    counted = tally(truth, found)
    assert (counted.hits, counted.false_alarms, counted.misses) == (1, 3, 2)
    assert counted.confusion == dict.fromkeys(
        [("cat", "cat"), (None, "cat"), ("cat", "dog"), (None, "dog"), ("dog", None)], 1
    )


def test_two_right_classes_on_one_object_are_not_confused():
    both = Objects.of([A, A], ["person", "worker"])
    assert tally(both, both).confusion == {("person", "person"): 1, ("worker", "worker"): 1}


def test_an_image_with_no_objects():
    assert tally(Objects.of(), Objects.of([A], ["cat"])).confusion == {(None, "cat"): 1}
