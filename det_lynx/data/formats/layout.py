"""What the names of folders and files say about splits."""

import re
from collections.abc import Iterable
from pathlib import Path

from det_lynx.data.paths import folded

SPLITS = ("train", "val", "test")
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
IMAGE_WORDS = frozenset({"image", "images", "img", "imgs", "jpegimages"})
LABEL_WORDS = frozenset({"ann", "annotation", "annotations", "anns", "label", "labels", "xml", "xmls"})
_FILLER_WORDS = IMAGE_WORDS | LABEL_WORDS | {"data", "list", "obj", "set"}


def words(name: str) -> list[str]:
    """The runs of letters in a name, in lower case."""
    return re.findall(r"[^\W\d_]+", folded(name))


def split_called(name: str) -> str | None:
    """The split that a folder or list stands for: `valid` and `train2017` do, `test_tubes` does not."""
    return _SPLIT_WORDS.get(" ".join(word for word in words(name) if word not in _FILLER_WORDS))


def split_mentioned(name: str) -> str | None:
    """The one split that a longer name mentions, as `instances_val2017` does."""
    mentioned = {_SPLIT_WORDS[word] for word in words(name) if word in _SPLIT_WORDS}
    return mentioned.pop() if len(mentioned) == 1 else None


def split_of_folder(file: Path, root: Path) -> str | None:
    """The split named by the outermost such folder between `root` and `file`."""
    return next(filter(None, map(split_called, file.parts[len(root.parts) : -1])), None)


def group_by_split(files: Iterable[tuple[Path, str | None]]) -> dict[str, list[Path]]:
    """Files with no split are the training split, unless other files say that they are."""
    groups: dict[str | None, list[Path]] = {}
    for file, split in files:
        groups.setdefault(split, []).append(file)
    if None in groups:
        groups.setdefault("train", groups[None])
    return {split: groups[split] for split in SPLITS if split in groups}
