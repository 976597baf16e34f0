from pathlib import Path

import pytest

from det_lynx.data.records import Objects, Sample
from det_lynx.evaluation.review import review_classes
from det_lynx.reporting.verdicts import Grade, summary, weakest_first

BOX, SHIFTED, SMALL, ELSEWHERE = [0, 0, 40, 40], [20, 0, 60, 40], [0, 0, 8, 8], [70, 70, 90, 90]
CAT, DOG, NOTHING = Objects.of([BOX], ["cat"]), Objects.of([BOX], ["dog"]), Objects.of()


def reviews_of(*outcomes):
    """Each outcome is (count of images, true boxes, detections)."""
    pairs = [(truth, found) for count, truth, found in outcomes for _ in range(count)]
    samples = [Sample(Path("a.png"), "a.png", 100, 100, truth) for truth, _ in pairs]
    return review_classes(samples, [found for _, found in pairs], ["cat", "dog"])


def test_counts_in_words_with_the_weakest_class_first():
    difficult = Objects.of([BOX], ["cat"], ignored=[True])
    reviews = reviews_of((27, CAT, CAT), (6, DOG, DOG), (3, DOG, CAT), (1, DOG, NOTHING), (5, difficult, CAT))
    assert summary(reviews, 42) == (
        "In 42 images, the model finds 33 of 37 objects (89%). Of its boxes, 3 of 36 (8%) are false. "
        "Classes: 1 weak, 1 good."
    )
    assert weakest_first(reviews) == [
        (
            "dog",
            Grade.WEAK,
            "6 of 10 (60%)",
            "0 of 6 (0%)",
            "cat (3)",
            "More of dog and of cat, to tell them apart.",
        ),
        ("cat", Grade.GOOD, "27 of 27 (100%)", "3 of 30 (10%)", "dog (3)", ""),
    ]


@pytest.mark.parametrize(
    ("truth", "found", "advice"),
    [
        (CAT, NOTHING, "like the ones that it misses"),
        (Objects.of([SMALL], ["cat"]), NOTHING, "small ones"),
        (CAT, Objects.of([SHIFTED], ["cat"]), "one rule"),
        (CAT, Objects.of([BOX, BOX], ["cat", "cat"]), "doubled"),
        (CAT, Objects.of([BOX, ELSEWHERE], ["cat", "cat"]), "with no cat in them"),
    ],
)
def test_the_advice_answers_the_most_frequent_mistake(truth, found, advice):
    cat, _ = weakest_first(reviews_of((12, CAT, CAT), (5, truth, found), (1, NOTHING, NOTHING)))
    assert cat.grade is Grade.FAIR and advice in cat.advice


def test_a_few_objects_earn_no_grade_but_many_false_boxes_do():
    dog, cat = weakest_first(reviews_of((9, CAT, CAT), (10, NOTHING, DOG)))
    assert (cat.grade, dog.grade, dog.found) == (Grade.UNKNOWN, Grade.WEAK, "none labelled")
    assert summary(reviews_of((1, NOTHING, NOTHING)), 1).startswith(
        "In 1 image, no object is labelled. No box"
    )


def test_only_all_is_100_percent():
    assert weakest_first(reviews_of((299, CAT, CAT), (1, CAT, NOTHING)))[1].found == "299 of 300 (99%)"
