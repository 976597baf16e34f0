"""Reading COCO: JSON files of images, categories and xywh boxes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from det_lynx.data.formats.builder import DatasetBuilder, Label, size_mismatch
from det_lynx.data.formats.layout import (
    LABEL_WORDS,
    group_by_split,
    split_called,
    split_mentioned,
    split_of_folder,
    words,
)
from det_lynx.data.formats.parsing import glimpse, read_json, to_class_name, to_flag, to_number
from det_lynx.data.formats.predictions import SKIPPED, is_predicted
from det_lynx.data.media.images import read_header
from det_lynx.data.paths import Finder, inner_parts
from det_lynx.data.records import Dataset
from det_lynx.errors import LynxError

_SECTIONS = ("images", "categories", "annotations")

Entry = dict[str, Any]


def read_coco(builder: DatasetBuilder, files: Sequence[Path]) -> Dataset:
    """Read the JSON files among `files`, each of which is a split or part of one."""
    split_of = {
        file: split_of_folder(file, builder.root) or split_mentioned(file.stem)
        for file in files
        if file.suffix.lower() == ".json"
    }
    true = [file for file in split_of if not is_predicted(file, builder.root)]
    if not any(b'"images"' in glimpse(file) for file in true):
        true = list(split_of)
    trained = any(split_of[file] in ("train", None) for file in true)
    jsons = [file for file, split in split_of.items() if file in true or (split == "train" and not trained)]
    builder.note_each(SKIPPED, (file for file in split_of if file not in jsons))
    # The official download keeps captions and keypoints for the same images beside the boxes.
    instances = [file for file in jsons if file.name.startswith("instances_")]
    groups = group_by_split((file, split_of[file]) for file in instances or jsons)
    chosen = {file for group in groups.values() for file in group}
    builder.note_each("JSON file in no split not read", (file for file in jsons if file not in chosen))

    reader = _Reader(builder)
    splits = {split: reader.read_split(split, group) for split, group in groups.items()}
    if not reader.files_read:
        raise LynxError(f"{min(chosen)}: not a COCO file, which has the lists {', '.join(_SECTIONS)}.")
    return builder.build(reader.classes(), splits)


class _Reader:
    def __init__(self, builder: DatasetBuilder) -> None:
        self.files_read = 0
        self._builder = builder
        self._finder = Finder()
        self._declared: dict[str, Path] = {}  # each class, and the first file to declare it
        self._parents: set[str] = set()

    def read_split(self, split: str, files: Sequence[Path]) -> list[Path]:
        """Add the images in these files to the builder, and return them."""
        listed_at: dict[Path, str] = {}
        for file in files:
            for image, where in self._read_file(file, split):
                if listed_at.setdefault(image, where) != where:
                    raise LynxError(
                        f"{image} is labelled twice: in {listed_at[image]} and in {where}. "
                        "Remove one, or name the one JSON file to read."
                    )
        return list(listed_at)

    def classes(self) -> list[str]:
        unused = self._parents.intersection(self._declared) - self._builder.classes_with_boxes()
        for name in sorted(unused):
            self._builder.note("parent category with no boxes dropped", f"{self._declared[name]}, {name}")
        return [name for name in self._declared if name not in unused]

    def _read_file(self, file: Path, split: str) -> Iterator[tuple[Path, str]]:
        document = read_json(file, _without_masks)
        if not isinstance(document, dict) or not {"images", "annotations"} & document.keys():
            self._builder.note("JSON file that is not COCO skipped", file)
            return
        self.files_read += 1
        self._builder.sources.add(file)
        images, categories = (_by_id(document, section, file) for section in ("images", "categories"))
        names = {key: self._declare(entry, where, file) for key, (entry, where) in categories.items()}
        labels: dict[str, list[Label]] = {key: [] for key in images}
        for entry, where in _entries(document, "annotations", file):
            name = names[_reference(entry, "category_id", names, where)]
            labels[_reference(entry, "image_id", images, where)].append(_label(entry, name, where))

        folders = self._image_folders(file, split)
        for key, (entry, where) in images.items():
            image = self._locate(entry.get("file_name"), folders, where)
            header = read_header(image)
            width, height = (
                to_number(entry.get(side) or 0, f"{where}, {side}") for side in ("width", "height")
            )
            if not (width and height):
                self._builder.note("missing or stale size taken from the image", where)
            elif (width, height) != (header.width, header.height):
                raise size_mismatch(where, (width, height), image, header)
            self._builder.add(image, header, labels.pop(key))
            yield image, where

    def _declare(self, category: Entry, where: str, file: Path) -> str:
        name = to_class_name(category.get("name"), where)
        self._declared.setdefault(name, file)
        with suppress(LynxError):  # a blank parent is no parent
            self._parents |= {to_class_name(category.get("supercategory"), where)} - {name}
        return name

    def _image_folders(self, file: Path, split: str) -> list[Path]:
        """Where the images of `file` may be, with the split's own folders first."""
        homes = [file.parent]
        if LABEL_WORDS.intersection(words(file.parent.name)):
            homes.append(file.parent.parent)
        shared = [
            folder
            for home in homes
            for folder in (
                home,
                *(self._finder.find(home, name) for name in ("images", "JPEGImages", "data")),
            )
            if folder
        ]
        subset = file.stem.removeprefix("instances_")
        below = [folder for parent in shared for folder in self._finder.subfolders(parent)]
        own = [folder for folder in below if folder.name == subset]
        if split_mentioned(subset):
            own += [folder for folder in below if split_called(folder.name) == split]
        return [*own, *filter(None, (self._finder.find(folder, "images") for folder in own)), *shared]

    def _locate(self, name: object, folders: Sequence[Path], where: str) -> Path:
        if not isinstance(name, str) or not inner_parts(name):
            raise LynxError(f"{where}: the image has no file_name.")
        image = self._finder.locate(name, folders)
        if image is None:
            raise LynxError(f"{where}: the image {name} is missing. It belongs in {folders[0]}.")
        if len(parts := inner_parts(name)) > 1 and list(image.parts[-len(parts) :]) != parts:
            self._builder.note("path from another machine found beside the file", where)
        return image


def _without_masks(entry: Entry) -> Entry:
    entry.pop("segmentation", None)  # most of a file, and dropping it early frees the memory for reuse
    return entry


def _entries(document: Entry, section: str, file: Path) -> Iterator[tuple[Entry, str]]:
    """Each entry of a section, with the words that lead a user to it."""
    entries = document.get(section)
    if section == "annotations" and entries is None:
        return  # test splits are published without labels
    if not isinstance(entries, list):
        raise LynxError(f'{file}: a COCO file needs a list called "{section}".')
    for index, entry in enumerate(entries):
        where = f"{file}, {section}[{index}]"
        if not isinstance(entry, dict):
            raise LynxError(f"{where}: expected an object in braces.")
        yield entry, where


def _key(identifier: object) -> str:
    """The same for 7, 7.0 and "7", which files mix."""
    return str(identifier).strip().removesuffix(".0")


def _by_id(document: Entry, section: str, file: Path) -> dict[str, tuple[Entry, str]]:
    found: dict[str, tuple[Entry, str]] = {}
    for entry, where in _entries(document, section, file):
        if entry.get("id") is None:
            raise LynxError(f"{where}: the id is missing.")
        if found.setdefault(_key(entry["id"]), (entry, where))[0] != entry:
            raise LynxError(f"{where}: the id {entry['id']} is used twice.")
    return found


def _reference(annotation: Entry, field: str, known: dict[str, Any], where: str) -> str:
    if (key := _key(annotation.get(field))) not in known:
        raise LynxError(f"{where}: the file defines nothing for {field} {key[:40]}.")
    return key


def _label(annotation: Entry, name: str, where: str) -> Label:
    box = annotation.get("bbox")
    if not isinstance(box, list) or len(box) != 4:
        raise LynxError(f"{where}: expected a bbox of four numbers, [x, y, width, height].")
    left, top, width, height = (to_number(value, where) for value in box)
    ignored, crowd = (to_flag(annotation.get(flag), where) for flag in ("ignore", "iscrowd"))
    return Label(name, (left, top, left + width, top + height), where, ignored, crowd)
