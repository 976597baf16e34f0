"""Telling whether a folder holds the images that a task was learned from, without keeping their names."""

import hashlib
import heapq
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

from det_lynx.data.records import Sample

SKETCHED_IMAGES = 32


def mark(image: Path) -> str:
    """A short hash of an image's file."""
    with image.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:12]


def marks(samples: Iterable[Sample]) -> Iterator[str]:
    return (mark(sample.path) for sample in samples)


def sketch(samples: Iterable[Sample], earlier: Sequence[str] = ()) -> tuple[str, ...]:
    """The smallest marks (MinHash), which a folder still has after some images have come or gone.

    Each data set of several, which the first part of a name tells, has its turn, however small it is.
    So has the `earlier` sketch of a task that is updated.
    """
    sets: dict[str, list[Sample]] = {}
    for sample in samples:
        folder, slash, _ = sample.name.partition("/")
        sets.setdefault(folder if slash else "", []).append(sample)
    smallest = sorted(heapq.nsmallest(SKETCHED_IMAGES, marks(images)) for images in sets.values())
    in_turn = [one for turn in zip_longest(earlier, *smallest) for one in turn if one]
    return tuple(dict.fromkeys(in_turn))[:SKETCHED_IMAGES]
