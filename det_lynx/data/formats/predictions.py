"""Telling a model's predictions from true labels, so that a model is never scored against itself."""

import hashlib
import re
from collections.abc import Collection
from pathlib import Path

from det_lynx.data.formats.parsing import glimpse

MARK = "det-lynx predictions"  # in the files that `predict` writes, where the format has room for it
MARK_FILE = ".det-lynx-predictions"  # in a folder of YOLO files, which have none
LIST_FILE = ".det-lynx-predicted-files"  # in one that has true labels too: a digest of each predicted file
SKIPPED = "predictions not read as labels"

# What other programs write is known by its scores. Some tools give true boxes a score of 1.
_BOX = re.compile(rb'"category_id"|<bndbox>')
_SCORE = re.compile(rb'(?:"score"\s*:\s*|<score>)(?:0\.\d*[1-9]|[\d.]+e-)')


def is_predicted(file: Path, root: Path) -> bool:
    """Whether a label file of the data set in `root` holds a model's output."""
    if file.suffix.lower() == ".txt":
        folders = file.parents[: max(1, len(file.parts) - len(root.parts))]
        return any((folder / MARK_FILE).exists() for folder in folders)
    text = glimpse(file)
    return MARK.encode() in text or 0 < len(_BOX.findall(text)) < 2 * len(_SCORE.findall(text))


def list_as_predicted(file: Path, text: str) -> None:
    """Before `text` is written. A file that someone corrects no longer matches, and so becomes true."""
    with (file.parent / LIST_FILE).open("ab") as digests:
        digests.write(b"\n" + _digest(file, text.encode()))


def listed_as_predicted(files: Collection[Path]) -> set[Path]:
    lists = (folder / LIST_FILE for folder in {file.parent for file in files})
    digests = {one.parent: set(one.read_bytes().split()) for one in lists if one.is_file()}
    return {
        file
        for file in files
        if file.parent in digests and _digest(file, file.read_bytes()) in digests[file.parent]
    }


def _digest(file: Path, content: bytes) -> bytes:
    """Whatever the line ends are, since git and editors change them."""
    return hashlib.sha256(b" ".join([ascii(file.name).encode(), *content.split()])).hexdigest().encode()
