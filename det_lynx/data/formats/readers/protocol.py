"""What a label format has to provide."""

from collections.abc import Sequence
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple, Protocol

from det_lynx.data.formats.builder import DatasetBuilder
from det_lynx.data.formats.listing import Listing
from det_lynx.data.records import Dataset
from det_lynx.errors import LynxError


class IncompleteError(LynxError):
    """The folder lacks part of a data set, which the folder above may hold."""


class Evidence(IntEnum):
    """How strongly a folder's files speak for a format, from the strongest."""

    LABELS = 0
    INCOMPLETE = 1  # true labels that lack something, which the reader will name
    PREDICTIONS = 2
    EXTENSION = 3  # only the files' names fit, but the reader can say what is wrong with them


class Claim(NamedTuple):
    """The label files that a reader has found."""

    files: Sequence[Path]
    evidence: Evidence


class Reader(Protocol):
    """One label format. tests/data/test_reader_contract.py holds every reader to the same behaviour."""

    format: str  # as `Dataset.format` gives it
    title: str  # as messages spell it
    file_per_image: bool

    def claim(self, listing: Listing) -> Claim:
        """Quick, since every reader is asked: it parses nothing and never raises on a file's content."""

    def read(self, listing: Listing, builder: DatasetBuilder) -> Dataset: ...
