"""Finding an image that is not where its labels say, or that a labelling tool has renamed."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

from det_lynx.data.formats.layout import split_of_folder
from det_lynx.data.paths import folded, inner_parts, without_image_suffix
from det_lynx.errors import LynxError

ELSEWHERE = "image found in another folder or under another name"
_UPLOAD_PREFIX = re.compile(r"^(\d+-)?[0-9a-f]{8}(-|__)|^\d+__")  # what Label Studio puts before a name


def spellings(name: str) -> tuple[str, ...]:
    """Ever looser forms of a file's name: as it is, without its extension, and as an upload changes it."""
    stem = folded(without_image_suffix(" ".join(name.split())))
    uploaded = re.sub(r"[^\w.-]", "", re.split(r"[\\/]", unquote(stem))[-1].replace(" ", "_"))
    return folded(name), stem, uploaded


def upload_names(name: str) -> list[str]:
    """What an upload makes of a name, and what the name was if an upload has put a hash before it."""
    uploaded = spellings(name)[-1]
    return list(dict.fromkeys([uploaded, _UPLOAD_PREFIX.sub("", uploaded)]))


class ImageSearch:
    """Images by their names, wherever in a data set they are."""

    def __init__(self, images: Iterable[Path], root: Path) -> None:
        self._root = root
        self._by_name: dict[tuple[int, str], list[Path]] = defaultdict(list)
        # Many folders may repeat a name, and comparing them all for each would take quadratic time.
        self._by_folder: dict[tuple[str, str], list[Path]] = defaultdict(list)
        for image in images:
            for key in enumerate((*spellings(image.name), upload_names(image.name)[-1])):
                self._by_name[key].append(image)
            self._by_folder[folded(image.parent.name), spellings(image.name)[1]].append(image)

    def namesakes(self, written: str) -> Sequence[Path]:
        """The images whose names are most like this one. Two different hashes never match."""
        *folders, name = inner_parts(written) or [""]
        if folders and (found := self._by_folder.get((folded(folders[-1]), spellings(name)[1]))):
            return found
        uploaded, *unprefixed = upload_names(name)
        keys = [*enumerate(spellings(name)), *((2, bare) for bare in unprefixed), (3, uploaded)]
        return next(filter(None, map(self._by_name.get, keys)), ())

    def find(self, written: str, label_file: Path, split: str | None, where: object) -> Path | None:
        """Of several, the one with most of the written path, then in the split, then nearest the labels."""
        name, *backwards = [folded(part) for part in reversed(inner_parts(written))] or [""]

        def likeness(image: Path) -> tuple[int, ...]:
            folders = [folded(part) for part in reversed(image.parent.parts)]
            return (
                _shared_start(backwards, folders),
                split_of_folder(image, self._root) == split,
                _shared_start(image.parent.parts, label_file.parent.parts),
                image.parent == label_file.parent,
                folded(image.name) == name,
            )

        ranked = sorted(self.namesakes(written), key=likeness, reverse=True)
        if len(ranked) > 1 and likeness(ranked[0]) == likeness(ranked[1]):
            raise LynxError(f"{where} could label {ranked[0]} or {ranked[1]}. Rename or move one of them.")
        return ranked[0] if ranked else None


def _shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, first, second)))
