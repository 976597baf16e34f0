"""Telling a model's predictions from true labels, so that a model is never scored against itself."""

import re
from pathlib import Path

from det_lynx.data.formats.parsing import glimpse

MARK = "det-lynx predictions"  # in the files that `predict` writes, where the format has room for it
MARK_FILE = ".det-lynx-predictions"  # in a folder of YOLO files, which have none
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
