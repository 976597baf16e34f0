"""The labels of a folder: the studio's own files, laid over those of any other tool, which are only read."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from filelock import FileLock

from det_lynx.data.formats.layout import folders_up_to_set
from det_lynx.data.formats.listing import Listing
from det_lynx.data.formats.opening import open_dataset
from det_lynx.data.formats.readers.plain import FORMAT as NO_LABEL_FILES
from det_lynx.data.formats.tables import TABLE_SUFFIXES
from det_lynx.data.paths import visible_files
from det_lynx.errors import LynxError
from det_lynx.files import write_atomically
from det_lynx.server.refusals import Refusal
from det_lynx.studio.images import ImageFolder
from det_lynx.studio.labels import Document, Labels, parse, serialise

FOLDER = "studio-labels"
DRAFTS = ".drafts"  # hidden, so that `learn` passes over the images that are not done


class Entry(NamedTuple):
    """An image's labels as they are stored."""

    labels: Labels
    revision: str = ""  # of the studio's file, if there is one


class LabelStore:
    """Reads and saves labels. An image has one file at most, whose folder says whether it is done."""

    def __init__(self, images: ImageFolder) -> None:
        self.images, self._lock = images, Lock()
        self._imported: dict[str, Entry] = {}
        self._splits: dict[str, str] = {}
        self.imported_classes: tuple[str, ...] = ()
        self.import_problem: str | None = None
        plain, hidden = images.root / FOLDER, images.root / f".{FOLDER}"
        # Beside another tool's labels, ours are hidden, or programs that read the folder would find both.
        has_others = not plain.is_dir() and self._import()
        self.folder = hidden if has_others or (hidden.is_dir() and not plain.is_dir()) else plain
        self.entries = dict(self._imported)
        self.damaged: set[str] = set()
        self.reload()

    def reload(self) -> None:
        """Take in the files that other programs have added, changed or deleted."""
        known = [name for name, entry in self.entries.copy().items() if entry.revision]
        for name in dict.fromkeys([*self._stored_names(), *known, *self.damaged.copy()]):
            with suppress(LynxError):
                self.read(name)

    def read(self, name: str) -> Entry:
        """From the disk, since another program may have changed it."""
        with self._lock:
            return self._read(name)[0]

    def save(self, name: str, labels: Labels, revision: str) -> Entry:
        """Refuses unless `revision` is still the stored one, so that no edit is lost to a second tab's."""
        size = self.images.size(name)
        with self._lock, FileLock(self.folder / ".lock"):  # the second for other studios on the folder
            stored, document = self._read(name)
            if stored.revision != revision and stored.labels != labels:
                raise Refusal(409, "This image's labels were changed in another tab or program.")
            done, draft = self._files(name)
            image = os.path.relpath(self.images.root / name, done.parent).replace(os.sep, "/")
            # Written, and then moved: at no moment are there two files, or none.
            now, wanted = done if done.exists() else draft, done if labels.done else draft
            write_atomically(now, serialise(labels, image, size, document))
            wanted.parent.mkdir(parents=True, exist_ok=True)
            now.replace(wanted)
            return self._read(name)[0]

    def done(self) -> dict[str, Entry]:
        present = self.images.names
        return {name: one for name, one in self.entries.copy().items() if one.labels.done and name in present}

    def split_of(self, name: str) -> str:
        return self._splits.get(name, "train")

    def write_dataset(self, entries: Mapping[str, Entry], folder: Path) -> None:
        """A data set of these images as they are now, which later edits leave alone."""
        for name, entry in entries.items():
            file = folder / self.split_of(name) / f"{name}.json"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(serialise(entry.labels, str(self.images.path(name)), self.images.size(name), {}))

    def _read(self, name: str) -> tuple[Entry, Document]:
        done, draft = self._files(name)
        if not (file := next(filter(Path.exists, (done, draft)), None)):
            entry, document = self._imported.get(name, Entry(Labels())), dict[str, object]()
        else:
            try:
                labels, document = parse(content := file.read_bytes(), file, done=file == done)
            except LynxError:
                self.entries.pop(name, None)
                self.damaged.add(name)
                raise
            entry = Entry(labels, hashlib.sha256(content + bytes(labels.done)).hexdigest()[:16])
        self.entries[name] = entry
        self.damaged.discard(name)
        return entry, document

    def _files(self, name: str) -> tuple[Path, Path]:
        return self.folder / f"{name}.json", self.folder / DRAFTS / f"{name}.json"

    def _stored_names(self) -> list[str]:
        folders = filter(Path.is_dir, (self.folder, self.folder / DRAFTS))
        names = (
            "/".join(file.parts[len(folder.parts) :]).removesuffix(".json")
            for folder in folders
            for file in visible_files(folder)
        )
        return [name for name in names if name in self.images.names]

    def _import(self) -> bool:
        """Whether the folder may have another tool's labels."""
        root = self.images.root
        if not self.images.names or not _may_be_labelled(root):
            return False
        try:
            dataset = open_dataset(root, may_be_empty=True)
        except LynxError as error:
            self.import_problem = str(error)
            return True
        self.imported_classes = dataset.classes
        for split, samples in dataset.splits.items():
            for sample in (one for one in samples if one.path.is_relative_to(root)):
                name = sample.path.relative_to(root).as_posix()
                self._splits[name] = split
                if len(sample.objects):  # most formats cannot tell an empty image from one that was skipped
                    self._imported[name] = Entry(Labels.of(sample.objects))
        return dataset.format != NO_LABEL_FILES


def count_boxes(entries: Iterable[Entry]) -> Counter[str]:
    return Counter(box.label for entry in entries for box in entry.labels.boxes)


def _may_be_labelled(root: Path) -> bool:
    """Without opening any image, so that a large folder with no labels starts at once."""
    return bool(Listing(folders_up_to_set(root)[-1]).ending(".json", ".xml", ".txt", *TABLE_SUFFIXES))
