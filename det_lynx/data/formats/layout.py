"""What the names of folders, files and columns say about their roles."""

import re
from collections.abc import Iterable
from pathlib import Path

from det_lynx.data.paths import entries_of, folded

SPLITS = ("train", "val", "test")
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
IMAGE_WORDS = frozenset({"image", "images", "img", "imgs", "jpegimages"})
LABEL_WORDS = frozenset({"ann", "annotation", "annotations", "anns", "label", "labels", "xml", "xmls"})
_FILLER_WORDS = IMAGE_WORDS | LABEL_WORDS | {"data", "list", "obj", "set"}
# What a column or an attribute with the class is called: first the sure names, then the likely ones.
CLASS_WORDS = (
    frozenset({"class", "classes", "classname", "classlabel", "cls", "label", "labels", "labelname"})
    | {"category", "categoryname"},
    frozenset({"name", "names", "object", "objects", "objectname", "objecttype", "species", "tag", "type"}),
)


def plain(name: str) -> str:
    """A heading's letters and digits in lower case, without a unit in brackets."""
    return re.sub(r"\([^()]*\)|[\W_]", "", folded(name))


def words(name: str) -> list[str]:
    """The runs of letters in a name, in lower case."""
    return re.findall(r"[^\W\d_]+", folded(name))


def split_called(name: str) -> str | None:
    """The split that a folder or list stands for: `valid` and `train2017` do, `test_tubes` does not."""
    return _SPLIT_WORDS.get(_without_fillers(name))


def subset_called(name: str) -> str | None:
    """As `split_called`, but what CVAT has in no subset, and calls `default`, is for training."""
    return "train" if _without_fillers(name) == "default" else split_called(name)


def _without_fillers(name: str) -> str:
    return " ".join(word for word in words(name) if word not in _FILLER_WORDS)


def split_mentioned(name: str) -> str | None:
    """The one split that a longer name mentions, as `instances_val2017` does."""
    mentioned = {_SPLIT_WORDS[word] for word in words(name) if word in _SPLIT_WORDS}
    return mentioned.pop() if len(mentioned) == 1 else None


def split_of_folder(file: Path, root: Path) -> str | None:
    """The split named by the outermost such folder between `root` and `file`."""
    folders = file.parts[len(root.parts) : -1]
    return next(
        filter(None, (called(name) for called in (split_called, subset_called) for name in folders)), None
    )


def group_by_split(files: Iterable[tuple[Path, str | None]]) -> dict[str, list[Path]]:
    """Files with no split are the training split, unless other files say that they are."""
    groups: dict[str | None, list[Path]] = {}
    for file, split in files:
        groups.setdefault(split, []).append(file)
    if None in groups:
        groups.setdefault("train", groups[None])
    return {split: groups[split] for split in SPLITS if split in groups}


def folders_up_to_set(folder: Path) -> list[Path]:
    """`folder` and those above it as far as its data set's own, as in set/labels/train, set/labels, set."""
    chain = [folder]
    while _is_part_of_layout(folder) or "labels" in map(folded, folder.parts[-3:-1]):
        if folder.name.startswith("."):
            break
        chain.append(folder := folder.parent)
    return chain


def folders_of_set(folder: Path) -> list[Path]:
    """Where the data set around `folder` may keep labels and class lists."""
    chain = folders_up_to_set(folder)
    found = level = chain[-1:]
    for _ in range(2):
        level = [
            one for above in level for one in entries_of(above) if _is_part_of_layout(one) and one.is_dir()
        ]
        found = found + level
    return list(dict.fromkeys(chain + found))


def split_of_root(root: Path) -> str | None:
    """The split that a folder is or is part of, as valid/images is."""
    return next(filter(None, (split_called(folder.name) for folder in folders_up_to_set(root))), None)


def _is_part_of_layout(folder: Path) -> bool:
    return bool(split_called(folder.name)) or folded(folder.name) in IMAGE_WORDS | LABEL_WORDS | {"obj"}
