"""The files that say which class each of YOLO's numbers stands for."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from det_lynx.data.formats.node import Node
from det_lynx.data.formats.parsing import glimpse, read_json, read_lines, read_yaml, to_class_name, to_number
from det_lynx.data.formats.predictions import MARK_FILE
from det_lynx.data.paths import folded
from det_lynx.errors import LynxError

CLASS_LIST_NAME = "classes.txt"
_YAML_SUFFIXES = (".yaml", ".yml")
# These may also be the labels of an image, such as labels.jpg.
_OTHER_NAMES = re.compile(r"_?(predefined_)?(class(es)?|labels?|names|categories)([-_]?(list|names))?\.txt")
_ROW = re.compile(rb"\W*\d[\d.]*(\s+[-+\d.e]+){4}")
_NOTES = "notes.json"  # in Label Studio's exports
_MAX_INDEX = 10**6


@dataclass(frozen=True)
class ClassList:
    """Names by their number, which may have gaps."""

    file: Path
    names: dict[int, str]
    settings: dict[str, Any] = field(default_factory=dict)  # what a file has that is more than a list

    def as_text(self) -> str:
        return "".join(f"{self.names.get(index, '')}\n" for index in range(max(self.names, default=-1) + 1))

    def as_used_by(self, label_files: Iterable[Path]) -> "ClassList":
        """A blank line holds a number, as it does for trainers, unless boxes show that it is only spacing."""
        if self.settings or max(self.names, default=-1) < len(self.names):
            return self
        used = {row.split()[0].removesuffix(".0") for file in label_files for _, row in read_lines(file)}
        if used <= set(map(str, self.names)) or not used <= set(map(str, range(len(self.names)))):
            return self
        return replace(self, names=dict(enumerate(self.names.values())))


def has_rows(file: Path) -> bool:
    """Whether the file starts with a box in YOLO's format."""
    return file.suffix.lower() == ".txt" and bool(_ROW.match(glimpse(file)))


def may_list_classes(file: Path) -> bool:
    name = folded(file.name)
    if name.endswith((*_YAML_SUFFIXES, ".names", ".labels")) or name == CLASS_LIST_NAME:
        return True
    if name == _NOTES:
        return b'"categories"' in (text := glimpse(file)) and b'"images"' not in text
    return bool(_OTHER_NAMES.fullmatch(name)) and not has_rows(file)


def find_class_lists(files: Iterable[Path]) -> list[ClassList]:
    """The lists of the best kind among `files`, all with the same names."""
    candidates = {file: _rank(file) for file in files if may_list_classes(file)}
    for level in sorted(set(candidates.values())):
        lists = [found for file, rank in candidates.items() if rank == level for found in _read(file)]
        for other in lists[1:]:
            if other.names != lists[0].names:
                raise disagreement(lists[0], other)
        if lists:
            return lists
    return []


def disagreement(first: ClassList, second: ClassList) -> LynxError:
    return LynxError(f"{first.file} and {second.file} disagree. Remove one, or name the one to use.")


def to_index(value: object, where: str) -> int:
    number = to_number(value, where)
    if not (0 <= number <= _MAX_INDEX and number.is_integer()):
        raise LynxError(f"{where}: a class index is a whole number from 0 to {_MAX_INDEX:,}, not {value}.")
    return int(number)


def _rank(file: Path) -> tuple[int, int, bool]:
    """data.yaml, then other YAML files, then text files, whose copies in the label folders must all agree."""
    name = folded(file.name)
    if name.endswith(_YAML_SUFFIXES):
        return 0, len(file.parts), folded(file.stem) != "data"
    return (
        1 + (name == _NOTES),
        (file.parent / MARK_FILE).exists(),
        name.endswith(".txt") and name != CLASS_LIST_NAME,
    )


def _read(file: Path) -> Iterator[ClassList]:
    if folded(file.name) == _NOTES:
        categories = Node(read_json(file), file)["categories"]
        names = {to_index(one["id"].value, one.where): one["name"].class_name() for one in categories}
        yield ClassList(file, dict(sorted(names.items())), {"categories": names})
    elif file.suffix.lower() in _YAML_SUFFIXES:
        yield from _read_yaml(file)
    elif names := {n - 1: to_class_name(line, f"{file}, line {n}") for n, line in read_lines(file)}:
        # Label Studio's numbers may have gaps, which only its notes show.
        noted = (one.names for one in find_class_lists([file.with_name(_NOTES)]))
        yield ClassList(file, next((one for one in noted if [*one.values()] == [*names.values()]), names))


def _read_yaml(file: Path) -> Iterator[ClassList]:
    try:
        document = read_yaml(file)
    except LynxError:
        if folded(file.stem) == "data" or b"names" in glimpse(file).lower():
            raise
        return  # some other program's settings
    settings = {folded(key): value for key, value in document.items()} if isinstance(document, dict) else {}
    if "names" not in settings:
        return
    listed, where = settings["names"], f"{file}, names"
    if isinstance(listed, list):
        listed = dict(enumerate(listed))
    if not isinstance(listed, dict):
        raise LynxError(f"{where}: expected a list such as [cat, dog], or a map from index to name.")
    by_index = {to_index(key, where): to_class_name(name, where) for key, name in listed.items()}
    yield ClassList(file, dict(sorted(by_index.items())), settings)
