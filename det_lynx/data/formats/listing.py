"""The files that a data set is made of."""

import re
from functools import cached_property
from pathlib import Path

from det_lynx.data.formats.layout import LABEL_WORDS, words
from det_lynx.data.formats.parsing import glimpse
from det_lynx.data.media.images import is_image
from det_lynx.data.paths import folded, visible_files

_REPORT_FILES = ("coco_results.json", "coco_truth.json", "metrics.json")  # what `evaluate` writes
_JSON_KEY = re.compile(rb'"(\w{1,32})"\s*:')


class Listing:
    """A folder, or one label file in it that the user has named. The folder is listed only when needed."""

    def __init__(self, path: Path, *, closed: bool = False) -> None:
        self.named = None if path.is_dir() else path
        self.root = path.parent if self.named else path
        self._closed = closed  # nothing outside the folder belongs to it, as with an archive
        self._keys: dict[Path, frozenset[bytes]] = {}

    @cached_property
    def files(self) -> list[Path]:
        return [file for file in visible_files(self.root) if file.name not in _REPORT_FILES]

    @cached_property
    def images(self) -> list[Path]:
        """For a file named in a folder such as `annotations`, those of the folder above too."""
        above = self.named and LABEL_WORDS.intersection(words(self.root.name))
        return list(filter(is_image, visible_files(self.root.parent) if above else self.files))

    def ending(self, *suffixes: str) -> list[Path]:
        """The files that may be read as labels."""
        files = [self.named] if self.named else self.files
        return [file for file in files if file.suffix.lower() in suffixes]

    def may_hold(self, path: Path) -> bool:
        return not self._closed or path.is_relative_to(self.root)

    def is_named_for_an_image(self, file: Path) -> bool:
        return folded(file.stem) in self._image_names

    def json_keys(self, file: Path) -> frozenset[bytes]:
        """The keys near the start and the end of a JSON file, at any depth."""
        if file not in self._keys:
            self._keys[file] = frozenset(_JSON_KEY.findall(glimpse(file)))
        return self._keys[file]

    @cached_property
    def _image_names(self) -> set[str]:
        return {folded(name) for image in self.images for name in (image.stem, image.name)}
