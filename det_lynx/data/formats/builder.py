"""The checks and repairs that are the same in every format."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from det_lynx.data.formats.layout import SPLITS
from det_lynx.data.formats.predictions import SKIPPED
from det_lynx.data.formats.shapes import Box, around
from det_lynx.data.media.images import Header
from det_lynx.data.paths import relative_names
from det_lynx.data.records import Dataset, Objects, Repair, Sample
from det_lynx.errors import LynxError

SWAPPED = "box with swapped corners put right"
LARGEST_FRACTION = 1.5  # a box may overhang the image, but a value past this is in pixels
_ROUNDING = 0.05  # pixels by which a box may pass the edge only because its file rounds numbers


class Label(NamedTuple):
    """One object as its file gives it, with the box in xyxy pixels but not yet checked."""

    name: str
    box: Box
    where: str
    ignored: bool = False
    crowd: bool = False


@dataclass(frozen=True)
class StoredDataset(Dataset):
    """A data set that knows which files it was read from, so that none of them is written over."""

    sources: frozenset[Path] = frozenset()


class DatasetBuilder:
    """Collects a reader's images and repairs."""

    def __init__(self, root: Path, format: str, title: str, *, may_be_empty: bool = False) -> None:
        self.root, self._may_be_empty = root, may_be_empty
        self.sources: set[Path] = set()  # label files and lists
        self.stands_for: dict[Path, Path] = {}  # for an image in the cache, the path that names it
        self.predicted: dict[Path, Path] = {}  # by image: its label file, if that holds a model's output
        self._format, self._title = format, title
        self._samples: dict[Path, Sample] = {}
        self._repairs: list[Repair] = []

    def note(self, kind: str, where: object) -> None:
        self._repairs.append(Repair(kind, str(where)))

    def note_each(self, kind: str, files: Iterable[Path]) -> None:
        self._repairs.extend(Repair(kind, str(file)) for file in files)

    def add(self, image: Path, header: Header, labels: Iterable[Label]) -> None:
        kept = [clipped for label in labels if (clipped := self._clip(label, header))]
        objects = Objects.of(
            [label.box for label in kept],
            [label.name for label in kept],
            ignored=[label.ignored for label in kept],
            crowd=[label.crowd for label in kept],
        )
        self._samples[image] = Sample(image, image.name, header.width, header.height, objects)

    def boxes_of(self, image: Path) -> list[tuple[str, list[float]]]:
        objects = self._samples[image].objects if image in self._samples else Objects.of()
        return sorted(zip(objects.labels, objects.boxes.tolist(), strict=True))

    def classes_with_boxes(self) -> set[str]:
        return {label for sample in self._samples.values() for label in sample.objects.labels}

    def build(self, classes: Iterable[str], splits: dict[str, list[Path]]) -> Dataset:
        """The data set whose splits hold these images, all of which have been added."""
        if not (self.classes_with_boxes() or (self._may_be_empty and self._samples)):
            raise LynxError(
                f"{self.root}: no boxes found in the {self._title} labels of {len(self._samples)} images."
            )
        splits = self._with_true_labels_scored(splits)
        splits = self._without_leaks({split: self._once_each(splits.get(split, [])) for split in SPLITS})
        named = {
            split: renamed([self._samples[image] for image in images], self.stands_for)
            for split, images in splits.items()
            if images
        }
        listed = tuple(dict.fromkeys(classes))
        return StoredDataset(self.root, self._format, listed, named, self._repairs, frozenset(self.sources))

    def _clip(self, label: Label, header: Header) -> Label | None:
        if label.box[0] > label.box[2] or label.box[1] > label.box[3]:
            self.note(SWAPPED, label.where)
            label = label._replace(box=around([label.box[:2], label.box[2:]]))
        limits = (header.width, header.height) * 2
        left, top, right, bottom = box = [
            min(max(x, 0), end) for x, end in zip(label.box, limits, strict=True)
        ]
        if min(right - left, bottom - top) <= _ROUNDING:
            self.note("box with no area in the image dropped", label.where)
            return None
        if any(abs(new - old) > _ROUNDING for new, old in zip(box, label.box, strict=True)):
            self.note("box clipped to the image", label.where)
        return label._replace(box=(left, top, right, bottom))

    def _once_each(self, images: Sequence[Path]) -> list[Path]:
        seen: dict[Path, None] = {}
        for image in images:
            if image in seen:
                self.note("image listed twice read once", image)
            seen[image] = None
        return list(seen)

    def _with_true_labels_scored(self, splits: dict[str, list[Path]]) -> dict[str, list[Path]]:
        """Beside true labels, predictions only train."""
        if not any(len(one.objects) for image, one in self._samples.items() if image not in self.predicted):
            return splits
        for image in self.predicted:
            self._samples[image] = replace(self._samples[image], is_model_labelled=True)
        for name in splits.keys() - {"train"}:
            self.note_each(SKIPPED, filter(None, map(self.predicted.get, splits[name])))
            splits = splits | {name: [image for image in splits[name] if image not in self.predicted]}
        return splits

    def _without_leaks(self, splits: dict[str, list[Path]]) -> dict[str, list[Path]]:
        """No image is both trained on and scored."""
        for scored in ("val", "test"):
            shared = set(splits["train"]) & set(splits[scored])
            # Pointing `val` at the training images is how people say that they have no such split.
            loser = scored if len(shared) == len(splits["train"]) else "train"
            self.note_each(f"image in both train and {scored} left out of {loser}", sorted(shared))
            splits[loser] = [image for image in splits[loser] if image not in shared]
        return splits


def renamed(
    samples: Sequence[Sample], stands_for: Mapping[Path, Path] = MappingProxyType({})
) -> list[Sample]:
    """Each under its shortest name that no other has."""
    names = relative_names([stands_for.get(sample.path, sample.path) for sample in samples])
    return [replace(sample, name=name) for sample, name in zip(samples, names, strict=True)]


def size_mismatch(where: str, declared: tuple[float, float], image: Path, header: Header) -> LynxError:
    cause = "ignored its EXIF rotation" if header.sideways else "saw it at another size"
    return LynxError(
        f"{where}: the labels are for a {declared[0]:g}x{declared[1]:g} image, but {image} is "
        f"{header.width}x{header.height} when upright. If the labelling tool {cause}, the boxes miss their "
        "objects. Correct the size, or use the image as it was labelled."
    )
