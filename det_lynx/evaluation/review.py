"""Each class's record over all images, once thresholds have been applied."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from det_lynx.data.boxes import area
from det_lynx.data.records import Objects, Sample
from det_lynx.evaluation.ap import match
from det_lynx.evaluation.mistakes import Kind, mistakes_in


@dataclass
class ClassReview:
    """What became of a class's objects, and what was wrong with its boxes."""

    name: str
    found_sizes: list[float] = field(default_factory=list)  # each object's share of its image
    missed_sizes: list[float] = field(default_factory=list)
    mistakes: Counter[Kind] = field(default_factory=Counter)  # of its boxes, and its overlooked objects
    confused_with: Counter[str] = field(default_factory=Counter)  # misnamed boxes, whichever way round

    @property
    def found(self) -> int:
        return len(self.found_sizes)

    @property
    def objects(self) -> int:
        return self.found + len(self.missed_sizes)

    @property
    def false(self) -> int:
        return self.mistakes.total() - self.mistakes[Kind.OVERLOOKED]

    @property
    def boxes(self) -> int:
        return self.found + self.false


def review_classes(
    samples: Sequence[Sample], kept: Sequence[Objects], classes: Sequence[str]
) -> list[ClassReview]:
    """`kept` holds each image's detections that reach their thresholds. All boxes are of `classes`."""
    reviews = {name: ClassReview(name) for name in classes}
    for sample, found in zip(samples, kept, strict=True):
        truth = sample.objects
        sizes, missed = area(truth.boxes) / (sample.width * sample.height), match(truth, found).missed
        for row in (~truth.ignored).nonzero()[0]:
            review = reviews[truth.labels[row]]
            (review.missed_sizes if missed[row] else review.found_sizes).append(float(sizes[row]))
        for kind, name, _, _, true_row in mistakes_in(truth, found):
            reviews[name].mistakes[kind] += 1
            if kind is Kind.MISNAMED and true_row is not None:
                reviews[name].confused_with[truth.labels[true_row]] += 1
                reviews[truth.labels[true_row]].confused_with[name] += 1
    return list(reviews.values())
