"""The report's first screen: how each class does, and what to label next, in plain words."""

from collections import Counter
from collections.abc import Sequence
from enum import Enum
from statistics import median
from typing import NamedTuple

from det_lynx.evaluation.mistakes import Kind
from det_lynx.evaluation.review import ClassReview

GOOD_PERCENT, FAIR_PERCENT = 90, 70
FEWEST_OBJECTS = 10  # with fewer, one mistake would change the grade
FEWEST_FOR_SIZES = 5  # found objects, and missed ones, before their sizes are compared
SHOWN_CONFUSIONS = 2

RULE = (
    f"Good: it finds {GOOD_PERCENT}% of the objects, and at most {100 - GOOD_PERCENT}% of its boxes are "
    f"false. Fair: {FAIR_PERCENT}% and {100 - FAIR_PERCENT}%. A grade takes {FEWEST_OBJECTS} objects, or as "
    "many false boxes. A box is right if it has the object's class and overlaps it by half (IoU 0.5)."
)


class Grade(Enum):
    """In the order of the report's rows."""

    WEAK = "weak"
    FAIR = "fair"
    UNKNOWN = "too few to tell"
    GOOD = "good"


class Verdict(NamedTuple):
    """A class's row."""

    name: str
    grade: Grade
    found: str
    false: str
    confused: str
    advice: str


def summary(reviews: Sequence[ClassReview], images: int) -> str:
    found, false = sum(one.found for one in reviews), sum(one.false for one in reviews)
    objects, grades = sum(one.objects for one in reviews), Counter(map(grade_of, reviews))
    text = f"In {images:,} {'image' if images == 1 else 'images'}, "
    text += f"the model finds {_share(found, objects, 'objects')}" if objects else "no object is labelled"
    text += f". Of its boxes, {_share(false, found + false)} are false." if false else ". No box is false."
    listed = ", ".join(f"{grades[grade]} {grade.value}" for grade in Grade if grades[grade])
    return f"{text} Classes: {listed}."


def weakest_first(reviews: Sequence[ClassReview]) -> list[Verdict]:
    ranked = sorted(reviews, key=lambda one: (list(Grade).index(grade_of(one)), _percent_right(one)))
    return [
        Verdict(
            one.name,
            grade_of(one),
            _share(one.found, one.objects) if one.objects else "none labelled",
            _share(one.false, one.boxes) if one.boxes else "no boxes",
            ", ".join(f"{name} ({count})" for name, count in one.confused_with.most_common(SHOWN_CONFUSIONS)),
            advice_for(one),
        )
        for one in ranked
    ]


def grade_of(review: ClassReview) -> Grade:
    if max(review.objects, review.false) < FEWEST_OBJECTS:
        return Grade.UNKNOWN
    right = _percent_right(review)
    return Grade.GOOD if right >= GOOD_PERCENT else Grade.FAIR if right >= FAIR_PERCENT else Grade.WEAK


def advice_for(review: ClassReview) -> str:
    """The remedy for the class's most frequent kind of mistake."""
    name, grade = review.name, grade_of(review)
    if grade is Grade.GOOD:
        return ""
    if grade is Grade.UNKNOWN:
        return f"More images of {name} to test on."
    counts = {kind: review.mistakes[kind] for kind in Kind} | {Kind.MISNAMED: review.confused_with.total()}
    match max(counts, key=counts.__getitem__):
        case Kind.MISNAMED:
            return f"More of {name} and of {review.confused_with.most_common(1)[0][0]}, to tell them apart."
        case Kind.MISPLACED:
            return f"More of {name}, all boxed by one rule: its boxes are badly placed or doubled."
        case Kind.STRAY:
            return f"Images like those with its false boxes, also ones with no {name} in them."
        case Kind.OVERLOOKED if _misses_small_ones(review):
            return f"More of {name}, above all small ones: those are what it misses."
        case _:
            return f"More of {name}, like the ones that it misses."


def _percent_right(review: ClassReview) -> float:
    """The lesser of recall and precision."""
    return 100 * review.found / max(review.objects, review.boxes, 1)


def _misses_small_ones(review: ClassReview) -> bool:
    found, missed = review.found_sizes, review.missed_sizes
    return min(len(found), len(missed)) >= FEWEST_FOR_SIZES and median(missed) < median(found) / 2


def _share(part: int, whole: int, things: str = "") -> str:
    percent = round(100 * part / whole)
    if 0 < part < whole:  # 0% and 100% mean none and all
        percent = min(max(percent, 1), 99)
    return f"{part:,} of {whole:,} {things}".rstrip() + f" ({percent}%)"
