"""The records that the whole package passes around.

A box is float xyxy in pixels of the upright image, and a class is its name.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
NO_TRACK = -1  # the id of a box that was too fleeting to follow


@dataclass(frozen=True, eq=False)
class Objects:
    """The boxes in one image: true ones (score 1) or detected ones (none ignored)."""

    boxes: Floats  # (n, 4)
    labels: tuple[str, ...]
    scores: Floats  # (n,)
    ignored: NDArray[np.bool_]  # (n,) VOC's `difficult` and COCO's crowds: neither hits nor misses
    crowd: NDArray[np.bool_]  # (n,) the ignored boxes that cover many objects
    track_ids: NDArray[np.int64] | None = None  # (n,) once they have been followed through a video

    @classmethod
    def of(
        cls,
        boxes: Sequence[Sequence[float]] | NDArray[np.floating] = (),
        labels: Sequence[str] = (),
        *,
        scores: Sequence[float] | NDArray[np.floating] | None = None,
        ignored: Sequence[bool] | NDArray[np.bool_] | None = None,
        crowd: Sequence[bool] | NDArray[np.bool_] | None = None,
    ) -> Self:
        nothing = np.zeros(len(labels), bool)
        crowds = nothing if crowd is None else np.asarray(crowd, bool)
        return cls(
            boxes=np.asarray(boxes, np.float32).reshape(len(labels), 4),
            labels=tuple(labels),
            scores=np.ones(len(labels), np.float32) if scores is None else np.asarray(scores, np.float32),
            ignored=crowds | (nothing if ignored is None else np.asarray(ignored, bool)),
            crowd=crowds,
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        parts = parts or [cls.of()]
        return cls(
            boxes=np.concatenate([part.boxes for part in parts]),
            labels=tuple(label for part in parts for label in part.labels),
            scores=np.concatenate([part.scores for part in parts]),
            ignored=np.concatenate([part.ignored for part in parts]),
            crowd=np.concatenate([part.crowd for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, which: NDArray[np.bool_] | NDArray[np.integer]) -> Self:
        """The objects picked by a mask or by indices."""
        rows = np.arange(len(self))[which]
        labels = tuple(self.labels[row] for row in rows)
        ids = None if self.track_ids is None else self.track_ids[rows]
        return type(self)(
            self.boxes[rows], labels, self.scores[rows], self.ignored[rows], self.crowd[rows], ids
        )

    def listed_ids(self) -> list[int | None]:
        """Each object's track id, or None where it has none."""
        ids = [NO_TRACK] * len(self) if self.track_ids is None else self.track_ids.tolist()
        return [None if one == NO_TRACK else one for one in ids]

    def scaled(self, across: float, down: float) -> Self:
        return replace(self, boxes=self.boxes * np.array([across, down] * 2, np.float32))

    def only(self, classes: Collection[str]) -> Self:
        return self.take(np.array([label in classes for label in self.labels], bool))


@dataclass(frozen=True, eq=False)
class Sample:
    """One image on disk and the objects in it."""

    path: Path
    name: str  # unique in its split: a relative POSIX path, with the image's extension
    width: int
    height: int
    objects: Objects
    unlabelled: frozenset[str] = frozenset()  # classes that nobody looked for: it is no negative for them
    group: int | None = None  # the same for near-identical images, once they have been compared
    is_model_labelled: bool = False  # among images with true labels: it may train, and is never scored

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def shown(self) -> frozenset[str]:
        """The classes that have a box here that is not ignored."""
        return frozenset(self.objects.take(~self.objects.ignored).labels)

    def only(self, classes: Collection[str]) -> Self:
        return replace(self, objects=self.objects.only(classes))


def by_group(samples: Iterable[Sample]) -> list[list[Sample]]:
    """Near-identical images together, in the order of each group's first."""
    groups: dict[object, list[Sample]] = {}
    for sample in samples:
        groups.setdefault(sample if sample.group is None else sample.group, []).append(sample)
    return list(groups.values())


@dataclass(frozen=True)
class Repair:
    """Something that a reader changed or left out, for `check` and the start of training to count."""

    kind: str  # a phrase that is the same for every repair of its kind, such as "box clipped to the image"
    where: str  # the file, and the line or object in it


@dataclass(frozen=True)
class Dataset:
    """Labelled images in their splits, and what was repaired in reading them."""

    root: Path
    format: str  # its reader's name, such as "coco"
    classes: tuple[str, ...]
    splits: dict[str, list[Sample]]  # "train", "val", "test", and any other that the files name
    repairs: list[Repair] = field(default_factory=list)
