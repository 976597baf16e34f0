"""Telling whether a folder holds the images that a task was learned from, without keeping their names."""

import hashlib
import heapq
from collections.abc import Iterable, Iterator
from itertools import zip_longest

from det_lynx.data.records import Sample

SKETCHED_IMAGES = 32


def marks(samples: Iterable[Sample]) -> Iterator[str]:
    """A short hash of each image's file."""
    for sample in samples:
        with sample.path.open("rb") as file:
            yield hashlib.file_digest(file, "sha256").hexdigest()[:12]


def sketch(samples: Iterable[Sample]) -> tuple[str, ...]:
    """The smallest marks (MinHash), which a folder still has after some images have come or gone.

    Each data set of several, which the first part of a name tells, has its turn, however small it is.
    """
    sets: dict[str, list[Sample]] = {}
    for sample in samples:
        folder, slash, _ = sample.name.partition("/")
        sets.setdefault(folder if slash else "", []).append(sample)
    smallest = sorted(heapq.nsmallest(SKETCHED_IMAGES, marks(images)) for images in sets.values())
    in_turn = [mark for turn in zip_longest(*smallest) for mark in turn if mark]
    return tuple(in_turn[:SKETCHED_IMAGES])
