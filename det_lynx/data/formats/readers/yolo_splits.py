"""Which images a YOLO data set puts in each split: by data.yaml, Darknet's obj.data, or lists."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from det_lynx.data.formats.builder import DatasetBuilder
from det_lynx.data.formats.image_search import ELSEWHERE, ImageSearch
from det_lynx.data.formats.layout import subset_called
from det_lynx.data.formats.listing import Listing
from det_lynx.data.formats.parsing import glimpse, read_lines
from det_lynx.data.media.images import is_image
from det_lynx.data.paths import Finder, absolute, folded, inner_parts, visible_files
from det_lynx.errors import LynxError

type Sources = dict[str, list[Path]]  # each split's folders and lists


def darknet_settings(listing: Listing) -> tuple[Path, dict[str, str]] | None:
    """The `key = value` lines of the .data file whose list of training images is here."""
    finder, found = Finder(), []
    for file in listing.ending(".data"):
        if b"train" in glimpse(file):
            pairs = (line.partition("=") for _, line in read_lines(file))
            settings = {folded(key.strip()): value.strip() for key, _, value in pairs if key[:1] != "#"}
            if settings.get("train") and finder.locate(settings["train"], [file.parent, listing.root]):
                found.append((file, settings))
    if len(found) > 1:
        raise LynxError(f"{found[0][0]} and {found[1][0]} both describe a data set. Name the one to use.")
    return found[0] if found else None


class Splits:
    """Follows the paths that a data set's settings and lists give."""

    def __init__(self, listing: Listing, builder: DatasetBuilder, finder: Finder) -> None:
        self._listing, self._builder, self._finder = listing, builder, finder
        self._homes = [listing.root]

    def declared(self, file: Path, settings: Mapping[str, object]) -> Sources:
        self._homes = [file.parent] if file.suffix.lower() != ".data" else [file.parent, self._listing.root]
        if isinstance(path := settings.get("path"), str):
            # A folder that is there as written is what trainers read, whatever lies beside the file.
            if written := self._as_written(path):
                self._homes.insert(0, written)
            else:
                self._homes += filter(None, [self._finder.locate(path, self._homes)])
        sources: Sources = {}
        for key, value in settings.items():
            split, where = subset_called(key), f"{file}, {key}"
            if split is None or value in ("", "~", "null"):
                continue
            entries = value if isinstance(value, list) else [value]
            if not all(isinstance(entry, str) for entry in entries):
                raise LynxError(f"{where}: expected a path or a list of paths.")
            for entry in dict.fromkeys(map(str, entries)):
                # Roboflow writes ../train/images for what is beside the file.
                beside = (
                    self._finder.find(self._homes[0], *inner_parts(entry)) if entry.count("..") == 1 else None
                )
                written = None if beside and inner_parts(entry) else self._as_written(entry)
                if source := written or self._locate(entry, self._homes, where):
                    sources.setdefault(split, []).append(source)
                else:
                    self._builder.note("split path that does not exist skipped", f"{where}: {entry}")
        return sources

    def listed(self, texts: Sequence[Path]) -> Sources:
        """The lists named for a split, in the top folder or else in the highest that has lists of images."""
        named = [text for text in texts if subset_called(text.stem)]
        nested = [one for one in named if any(is_image(Path(line)) for _, line in read_lines(one)[:1])]
        folders = [text.parent for text in named if text.parent == self._listing.root or text in nested]
        home = min(folders, key=lambda folder: len(folder.parts), default=None)
        sources: Sources = {}
        for text in named:
            if text.parent == home and (split := subset_called(text.stem)):
                sources.setdefault(split, []).append(text)
        return sources

    def images(self, source: Path, split: str) -> Iterator[Path]:
        if source.is_dir():
            yield from filter(is_image, visible_files(source))
            return
        for number, line in read_lines(source):
            where = f"{source}, line {number}"
            image = self._locate(line, [source.parent, *self._homes], where)
            if image is None and (image := self._search.find(line, source, split, where)):
                self._builder.note(ELSEWHERE, where)
            if image is None:
                raise LynxError(f"{where}: the image {line[:200]} is missing.")
            yield image

    @cached_property
    def _search(self) -> ImageSearch:
        return ImageSearch(self._listing.images, self._listing.root)

    def _as_written(self, written: str) -> Path | None:
        text = written.replace("\\", "/").replace("\0", "")
        path = absolute(text if text.startswith("~") else self._homes[0] / text)
        return (
            path
            if self._listing.may_hold(path) and self._finder.find(path.parent, path.name) == path
            else None
        )

    def _locate(self, written: str, folders: Sequence[Path], where: str) -> Path | None:
        found = self._finder.locate(written, folders)
        if not found or not self._listing.may_hold(found):
            return None
        if not any(found == folder / written for folder in folders):
            self._builder.note("path from another machine found beside the file", where)
        return found
