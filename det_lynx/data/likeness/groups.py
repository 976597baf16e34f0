"""Grouping near-identical images: a video's frames, and an export's mirrored, cropped or brightened copies.

Likeness is passed on, so a slow pan is one group. Each image is compared with a bounded number of others.
Shapes: n anchors of all the images, P pixels a side of a patch, D values of a description.
"""

import os
import re
from collections.abc import Hashable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import batched

import numpy as np
from numpy.typing import NDArray

from det_lynx.data.formats.layout import folders_up_to_set
from det_lynx.data.likeness.alignment import TURNS, same_scene
from det_lynx.data.likeness.signature import PATCH_SIDE, Signature, signature_of
from det_lynx.data.records import Floats, Sample
from det_lynx.progress import track

Indices = NDArray[np.intp]

ROBOFLOW_COPY = re.compile(r"(.+)\.rf\.[0-9A-Za-z]{16,}")  # the original's name, and a hash for each copy
ROUNDS = 8  # in each, an anchor meets the likest one in its leaf that it has not met
LEAF = 512  # anchors that are all compared with each other
LEAST_PATCH_CORRELATION = 0.9
MOST_THREADS = 8


def grouped(samples: Sequence[Sample]) -> list[Sample]:
    """The samples in their order, each with its `group`. That follows from the images and not the order."""
    order = sorted(range(len(samples)), key=lambda at: samples[at].name)
    ordered = [samples[at] for at in order]
    signatures = list(track(_signatures(ordered), "Comparing images", len(ordered)))
    groups, first_with = _Groups(len(samples)), dict[Hashable, int]()
    for at, sample in enumerate(ordered):
        for origin in _origins(sample, signatures[at]):
            groups.join(at, first_with.setdefault(origin, at))
    _join_by_look(groups, signatures)
    numbers = {at: groups.of(place) for place, at in enumerate(order)}
    return [replace(sample, group=numbers[at]) for at, sample in enumerate(samples)]


class _Groups:
    """Disjoint sets, each known by its smallest member."""

    def __init__(self, count: int) -> None:
        self._parents = list(range(count))

    def of(self, member: int) -> int:
        while (parent := self._parents[member]) != member:
            self._parents[member], member = self._parents[parent], parent
        return member

    def join(self, first: int, second: int) -> None:
        low, high = sorted((self.of(first), self.of(second)))
        self._parents[high] = low


def _origins(sample: Sample, signature: Signature | None) -> Iterator[Hashable]:
    """Images that share one of these are copies, whatever their labels say."""
    yield signature.digest if signature and signature.digest else sample.path.resolve()
    if copy := ROBOFLOW_COPY.fullmatch(sample.path.stem):
        yield folders_up_to_set(sample.path.parent)[-1], copy[1]


def _signatures(samples: Sequence[Sample]) -> Iterator[Signature | None]:
    with ThreadPoolExecutor(min(MOST_THREADS, os.process_cpu_count() or 1)) as threads:
        for batch in batched(samples, 8 * MOST_THREADS):  # so that cancelling waits for few
            yield from threads.map(signature_of, batch)


def _join_by_look(groups: _Groups, signatures: Sequence[Signature | None]) -> None:
    seen = {at: signature for at, signature in enumerate(signatures) if signature}
    if len(seen) < 2:
        return
    anchors = [(at, index) for at, signature in seen.items() for index in range(len(signature.anchors))]
    patches = _normalised(np.concatenate([signature.patches for signature in seen.values()]))
    descriptions, random = _described(patches), np.random.RandomState(0)  # its stream never changes
    met = np.full((len(anchors), ROUNDS), -1)
    for done in track(range(ROUNDS), "Grouping near-identical images"):
        owners = np.array([groups.of(at) for at, _ in anchors])
        for leaf in _leaves(descriptions, np.arange(len(anchors)), random):
            met[leaf, done] = nearest = _nearest(descriptions, leaf, owners[leaf], met[leaf, :done])
            # A pair that chose each other is looked at once.
            new = (nearest >= 0) & ~((met[nearest, done] == leaf) & (nearest < leaf))
            ours, theirs = leaf[new], nearest[new]
            correlations = np.stack(
                [(patches[ours] * turn.pixels(patches[theirs])).sum((1, 2)) for turn in TURNS]
            )
            for pair in np.flatnonzero(correlations.max(axis=0) >= LEAST_PATCH_CORRELATION):
                (first, here), (second, there) = anchors[ours[pair]], anchors[theirs[pair]]
                if groups.of(first) != groups.of(second) and same_scene(
                    seen[first], seen[second], (here, there), TURNS[correlations[:, pair].argmax()]
                ):
                    groups.join(first, second)


def _normalised(patches: NDArray[np.uint8]) -> Floats:
    """(n, P, P) with a mean of 0 and a length of 1, whatever the brightness. A blank one is like no other."""
    centred = patches - patches.mean(axis=(1, 2), keepdims=True, dtype=np.float32)
    return centred / np.linalg.norm(centred, axis=(1, 2), keepdims=True).clip(min=1)


def _described(patches: Floats) -> Floats:
    """(n, D) of length 1, the same for each turn of a patch: the sizes of its cosine transform's terms."""
    steps = np.arange(PATCH_SIDE, dtype=np.float32)
    waves = np.cos(np.pi * steps[:, None] * (steps + 0.5) / PATCH_SIDE)
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    sizes = np.abs(waves @ patches @ waves.T)
    swapped = sizes.swapaxes(1, 2)
    return np.where(steps[:, None] < steps, np.maximum(sizes, swapped), np.minimum(sizes, swapped)).reshape(
        len(patches), -1
    )


def _leaves(descriptions: Floats, rows: Indices, random: np.random.RandomState) -> Iterator[Indices]:
    """A random projection tree: halves along the line between two of the rows, until they are small."""
    if len(rows) <= LEAF:
        yield np.sort(rows)
        return
    start, end = descriptions[rows[random.randint(len(rows), size=2)]]
    for half in np.array_split(rows[np.argsort(descriptions[rows] @ (end - start), kind="stable")], 2):
        yield from _leaves(descriptions, half, random)


def _nearest(descriptions: Floats, leaf: Indices, owners: Indices, met: Indices) -> Indices:
    """For each anchor of the sorted leaf, the likest of another group that it has not `met`, or -1."""
    likeness = descriptions[leaf] @ descriptions[leaf].T
    likeness[owners[:, None] == owners] = 0
    places = np.searchsorted(leaf, met).clip(max=len(leaf) - 1)
    rows, columns = np.nonzero(leaf[places] == met)
    likeness[rows, places[rows, columns]] = likeness[places[rows, columns], rows] = 0
    return np.where(likeness.max(axis=1) >= LEAST_PATCH_CORRELATION, leaf[likeness.argmax(axis=1)], -1)
