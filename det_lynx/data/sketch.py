"""Telling whether a folder holds the images that a task was learned from, without keeping their names."""

import hashlib
import heapq
from collections.abc import Iterable, Iterator

from det_lynx.data.records import Sample

SKETCHED_IMAGES = 32


def marks(samples: Iterable[Sample]) -> Iterator[str]:
    """A short hash of each image's file."""
    for sample in samples:
        with sample.path.open("rb") as file:
            yield hashlib.file_digest(file, "sha256").hexdigest()[:12]


def sketch(samples: Iterable[Sample]) -> tuple[str, ...]:
    """The smallest marks (MinHash), which a folder still has after some images have come or gone."""
    return tuple(heapq.nsmallest(SKETCHED_IMAGES, marks(samples)))
