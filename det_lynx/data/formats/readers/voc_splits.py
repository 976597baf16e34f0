"""The lists in a VOC data set's ImageSets folder."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from det_lynx.data.formats.builder import DatasetBuilder
from det_lynx.data.formats.layout import split_called, subset_called
from det_lynx.data.formats.parsing import read_lines
from det_lynx.data.paths import folded

_PER_CLASS_LIST = re.compile(r".+_(train|val|trainval|test)")
_PRESENCE = re.compile(r"\s+(-1|0|1)$")  # whether the image shows the list's class

type Lists = dict[str, list[Path]]  # by split, and for "trainval"


def split_lists(builder: DatasetBuilder, files: Sequence[Path]) -> dict[Path, Lists]:
    """The lists of each folder that holds an ImageSets. Those of classes count where there are no others."""
    whole: dict[Path, Lists] = defaultdict(lambda: defaultdict(list))
    per_class: dict[Path, Lists] = defaultdict(lambda: defaultdict(list))
    for file in files:
        folder = file.parent.parent if folded(file.parent.name) == "main" else file.parent
        if folded(folder.name) != "imagesets" or file.suffix.lower() != ".txt":
            continue
        stem, home = folded(file.stem), folder.parent
        split = "trainval" if stem == "trainval" else subset_called(stem)
        if match := _PER_CLASS_LIST.fullmatch(stem):
            per_class[home][match[1]].append(file)
        elif split and not (split_called(stem) and any(split_called(one.stem) for one in whole[home][split])):
            whole[home][split].append(file)
        else:
            builder.note("list of another split not read", file)
    return per_class | whole


def names_in(file: Path) -> Iterator[tuple[int, str]]:
    is_per_class = _PER_CLASS_LIST.fullmatch(folded(file.stem))
    for number, line in read_lines(file):
        yield number, (_PRESENCE.sub("", line) if is_per_class else line).strip('"')
