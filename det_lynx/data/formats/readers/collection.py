"""Gathering the images that label files name, each found on disk, checked and put in its split."""

import hashlib
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from det_lynx.cache import cache_folder
from det_lynx.data.formats.builder import DatasetBuilder, Label, size_mismatch
from det_lynx.data.formats.image_search import ELSEWHERE, ImageSearch
from det_lynx.data.formats.layout import LABEL_WORDS, split_called, split_mentioned, split_of_folder, words
from det_lynx.data.formats.listing import Listing
from det_lynx.data.formats.node import Node
from det_lynx.data.formats.shapes import Point
from det_lynx.data.media.images import Header, is_image, read_header
from det_lynx.data.paths import Finder, inner_parts
from det_lynx.data.records import Dataset
from det_lynx.errors import LynxError
from det_lynx.files import write_atomically

OUTLINED = "shape read as the box around it"
NO_AREA = "point or line skipped"
ONLY_CLASS = "object"
NO_CLASS = f'boxes without classes all called "{ONLY_CLASS}"'


class Picture(NamedTuple):
    """An image that a label file names, as found."""

    path: Path
    header: Header
    where: str
    split: str | None
    guessed: bool = False  # it was not where the file says


class Collection:
    """The pictures of all of a data set's label files."""

    def __init__(self, listing: Listing, builder: DatasetBuilder) -> None:
        self.listing, self.builder, self.finder = listing, builder, Finder()
        self.classes: dict[str, Path] = {}  # those that files declare, each with the first to do so
        self.parents: set[str] = set()  # of other classes
        self._pictures: dict[Path, list[Picture]] = {}

    @cached_property
    def search(self) -> ImageSearch:
        return ImageSearch(self.listing.images, self.listing.root)

    def add(self, picture: Picture, labels: Iterable[Label]) -> None:
        earlier = self._pictures.setdefault(picture.path, [])
        if any(one.split for one in earlier) and not picture.split and not picture.guessed:
            self.builder.note("image of another split left out of train", picture.where)
            return
        before = self.builder.boxes_of(picture.path)
        self.builder.add(picture.path, picture.header, labels)
        differs = before != self.builder.boxes_of(picture.path)
        for one in earlier:
            if one.split == picture.split or (differs and (one.guessed or picture.guessed)):
                raise LynxError(
                    f"{picture.path} is labelled twice: in {one.where} and in {picture.where}. Add the image "
                    "that one of them means, remove one, or name the one file to read."
                )
        earlier.append(picture)

    def build(self, *, note_unlisted: bool) -> Dataset:
        builder, root = self.builder, self.listing.root
        pictures = [picture for same in self._pictures.values() for picture in same]
        # One file may label all the splits, which only the images' folders then tell apart.
        by_folder = {one.path: split_of_folder(one.path, root) for one in pictures if not one.split}
        if "train" not in by_folder.values():
            by_folder = {}
        splits: dict[str, list[Path]] = {}
        for picture in pictures:
            splits.setdefault(picture.split or by_folder.get(picture.path) or "train", []).append(
                picture.path
            )
        if note_unlisted:
            folders = {path.parent for path in self._pictures}
            unlisted = (
                one for one in self.listing.images if one.parent in folders and one not in self._pictures
            )
            builder.note_each("image that no label file names left out", unlisted)
        boxed = builder.classes_with_boxes()
        unused = self.parents.intersection(self.classes) - boxed
        for name in sorted(unused):
            builder.note("parent category with no boxes dropped", f"{self.classes[name]}, {name}")
        return builder.build([*(name for name in self.classes if name not in unused), *sorted(boxed)], splits)


class Document:
    """One label file, to which its reader hands each image and that image's boxes."""

    def __init__(self, file: Path, split: str | None, collection: Collection) -> None:
        self.file, self._split, self.collection = file, split, collection
        self.note, self.add = collection.builder.note, collection.add
        self._folders: dict[str, list[Path]] = {}

    def declare(self, name: str) -> str:
        """A class that is listed keeps its place, even if it has no boxes."""
        self.collection.classes.setdefault(name, self.file)
        return name

    def picture(self, name: Node, place: Node, size: Point = (0, 0), subset: str = "") -> Picture:
        """The image called `name`, which the file lists at `place` with this size, in this subset."""
        if not isinstance(name.value, str | int) or not inner_parts(str(name.value)):
            raise name.error("expected the name of an image")
        if found := self.find(str(name.value), place, subset):
            return self.checked(found, size)
        written, folder = str(name.value)[:200], self.image_folders(subset)[0]
        raise place.error(f"the image {written} is missing. It belongs in {folder}")

    def find(self, name: str, place: Node, subset: str = "", *, search: bool = True) -> Picture | None:
        collection, listing = self.collection, self.collection.listing
        image = collection.finder.locate(name, self.image_folders(subset))
        if image and not image.is_dir() and listing.may_hold(image):
            if len(parts := inner_parts(name)) > 1 and list(image.parts[-len(parts) :]) != parts:
                self.note("path from another machine found beside the file", place)
            return self.at(image, place, subset)
        if not search or not (
            image := collection.search.find(name, self.file, self._split_of(subset), place)
        ):
            return None
        self.note(ELSEWHERE, place)
        return self.at(image, place, subset)._replace(guessed=True)

    def at(self, image: Path, place: Node, subset: str = "") -> Picture:
        return Picture(image, read_header(image), place.where, self._split_of(subset))

    def checked(self, picture: Picture, size: Point) -> Picture:
        if all(size) and size != picture.header[:2]:
            raise size_mismatch(picture.where, size, picture.path, picture.header)
        return picture

    def kept(self, name: str, content: bytes, place: Node, subset: str = "") -> Picture:
        """An image that has no file of its own, given one in the cache."""
        name = name if is_image(Path(name)) else f"{name}.jpg"  # decoders go by the content
        digest = hashlib.sha256(bytes(self.file) + content).hexdigest()[:32]
        path = cache_folder("images") / digest / name
        if not path.is_file() or path.read_bytes() != content:
            write_atomically(path, content)
        self.collection.builder.stands_for[path] = self.file.parent / name
        try:
            return self.at(path, place, subset)
        except LynxError as error:
            raise LynxError(str(error).replace(str(path), place.where)) from None

    def image_folders(self, subset: str = "") -> list[Path]:
        """Where the images may be, with the subset's own folders first."""
        if subset not in self._folders:
            self._folders[subset] = self._image_folders(subset or self.file.stem.removeprefix("instances_"))
        return self._folders[subset]

    def _split_of(self, subset: str) -> str | None:
        return split_mentioned(subset) or self._split

    def _image_folders(self, subset: str) -> list[Path]:
        finder, homes = self.collection.finder, [self.file.parent]
        if LABEL_WORDS.intersection(words(self.file.parent.name)):
            homes.append(self.file.parent.parent)
        shared = [
            folder
            for home in homes
            for folder in (home, *(finder.find(home, name) for name in ("images", "JPEGImages", "data")))
            if folder
        ]
        own = [folder for parent in shared if (folder := finder.find(parent, subset)) and folder.is_dir()]
        if split := split_mentioned(subset):
            below = (folder for parent in shared for folder in finder.subfolders(parent))
            own += [folder for folder in below if split_called(folder.name) == split]
        return [*own, *filter(None, (finder.find(folder, "images") for folder in own)), *shared]
