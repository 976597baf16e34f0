"""What the formats share whose files name their images: choosing files, finding images, and splits."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

from det_lynx.data.formats.builder import DatasetBuilder
from det_lynx.data.formats.layout import split_mentioned, split_of_folder
from det_lynx.data.formats.listing import Listing
from det_lynx.data.formats.node import Node
from det_lynx.data.formats.parsing import read_json
from det_lynx.data.formats.predictions import SKIPPED, is_predicted
from det_lynx.data.formats.readers.collection import Collection, Document
from det_lynx.data.formats.readers.protocol import Claim, Evidence
from det_lynx.data.formats.tables import TABLE_SUFFIXES, Heading, find_heading, read_rows
from det_lynx.data.records import Dataset


class DocumentReader(ABC):
    """A `Reader` for which a format only has to know its own files, and to read one."""

    format: str
    title: str
    suffixes: tuple[str, ...] = (".json",)
    file_per_image = False
    notes_unlisted_images = True

    @abstractmethod
    def recognises(self, file: Path, listing: Listing) -> bool: ...

    @abstractmethod
    def read_document(self, document: Document) -> None: ...

    def holds_predictions(self, file: Path, listing: Listing) -> bool:
        return is_predicted(file, listing.root)

    def choose(self, split_of: dict[Path, str | None]) -> list[Path]:
        """The files to read. One in no split is read only if none is the training split."""
        return (
            [file for file, split in split_of.items() if split]
            if "train" in split_of.values()
            else [*split_of]
        )

    def claim(self, listing: Listing) -> Claim:
        files = [file for file in listing.ending(*self.suffixes) if self.recognises(file, listing)]
        predicted = all(self.holds_predictions(file, listing) for file in files)
        return Claim(files, Evidence.PREDICTIONS if predicted else Evidence.LABELS)

    def read(self, listing: Listing, builder: DatasetBuilder) -> Dataset:
        files = listing.ending(*self.suffixes)
        split_of = {file: self._split(file, listing) for file in files if self.recognises(file, listing)}
        for file in files:
            if file not in split_of:
                self.pass_over(file, listing, builder)
        split_of = self._without_spare_predictions(split_of, listing, builder)
        chosen = dict.fromkeys(self.choose(split_of))
        builder.note_each(
            "label file in no split left out", (file for file in split_of if file not in chosen)
        )
        builder.sources.update(chosen)

        collection = Collection(listing, builder)
        for file in sorted(chosen, key=lambda file: split_of[file] is None):
            self.read_document(Document(file, split_of[file], collection))
        return collection.build(note_unlisted=self.notes_unlisted_images and not listing.named)

    def pass_over(self, file: Path, listing: Listing, builder: DatasetBuilder) -> None:
        """Count a file that is not of this format, unless it is a label file too damaged to tell."""
        if file.suffix.lower() == ".json":
            if self._split(file, listing) or listing.is_named_for_an_image(file):
                read_json(file)
            builder.note(f"JSON file that is not {self.title} skipped", file)
        else:
            builder.note(f"file that is not {self.title} labels skipped", file)

    def _split(self, file: Path, listing: Listing) -> str | None:
        """train_7.json says nothing of its split if it is the labels of train_7.jpg."""
        if split := split_of_folder(file, listing.root):
            return split
        split = split_mentioned(file.stem)
        return None if split and self.is_of_one_image(file, listing) else split

    def is_of_one_image(self, file: Path, listing: Listing) -> bool:
        return self.file_per_image

    def _without_spare_predictions(
        self, split_of: dict[Path, str | None], listing: Listing, builder: DatasetBuilder
    ) -> dict[Path, str | None]:
        """Among true labels, predictions count only as a training split that nothing else provides."""
        predicted = {file for file in split_of if self.holds_predictions(file, listing)}
        true: Sequence[str | None] = [split for file, split in split_of.items() if file not in predicted]
        if not true:
            return split_of
        vacant = {"train", None}.isdisjoint(true)
        spare = {file for file in predicted if not (vacant and split_of[file] == "train")}
        builder.note_each(SKIPPED, sorted(spare))
        return {file: split for file, split in split_of.items() if file not in spare}


class JsonOrTableReader(DocumentReader):
    """For a tool that also exports a table, with JSON in its cells."""

    suffixes = (".json", *TABLE_SUFFIXES)
    json_signs: Sequence[set[bytes]]  # a file is the tool's if it has all the keys of one
    table_columns: frozenset[str]

    def recognises(self, file: Path, listing: Listing) -> bool:
        if file.suffix.lower() == ".json":
            return any(map(listing.json_keys(file).issuperset, self.json_signs))
        return self._heading(file) is not None

    def rows(self, file: Path) -> Iterator[Node] | None:
        """None for a JSON file."""
        heading = None if file.suffix.lower() == ".json" else self._heading(file)
        return read_rows(file, heading) if heading else None

    def _heading(self, file: Path) -> Heading | None:
        return find_heading(file, self.table_columns.issubset)
