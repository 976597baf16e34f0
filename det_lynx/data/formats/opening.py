"""Opening a data set, whichever format it is in."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from det_lynx.data.formats.archive import unpack
from det_lynx.data.formats.builder import DatasetBuilder, renamed
from det_lynx.data.formats.class_lists import may_list_classes
from det_lynx.data.formats.layout import LABEL_WORDS, folders_up_to_set, split_of_root
from det_lynx.data.formats.listing import Listing
from det_lynx.data.formats.parsing import read_json, read_xml
from det_lynx.data.formats.readers.coco import CocoReader
from det_lynx.data.formats.readers.createml import CreateMLReader
from det_lynx.data.formats.readers.csv_boxes import CsvReader
from det_lynx.data.formats.readers.cvat import CvatReader
from det_lynx.data.formats.readers.label_studio import LabelStudioReader
from det_lynx.data.formats.readers.labelme import LabelMeReader
from det_lynx.data.formats.readers.plain import read_plain
from det_lynx.data.formats.readers.protocol import Claim, Evidence, IncompleteError, Reader
from det_lynx.data.formats.readers.via import ViaReader
from det_lynx.data.formats.readers.voc import VocReader
from det_lynx.data.formats.readers.yolo import YoloReader
from det_lynx.data.formats.tables import TABLE_SUFFIXES
from det_lynx.data.media.images import verify_image
from det_lynx.data.paths import absolute, entries_of, folded
from det_lynx.data.records import Dataset, Sample
from det_lynx.errors import LynxError

READERS: tuple[Reader, ...] = (
    VocReader(),
    YoloReader(),
    CocoReader(),
    LabelMeReader(),
    CvatReader(),
    LabelStudioReader(),
    ViaReader(),
    CreateMLReader(),
    CsvReader(),
)
_TITLES = ", ".join(reader.title for reader in READERS)


def open_dataset(path: Path, *, may_be_empty: bool = False) -> Dataset:
    """Read a data set from its folder, a zip of that, its label file, or its YOLO class list.

    Only the images' headers are read, and no validation split is held out. With `may_be_empty`, the labels
    need hold no box, and a folder of images needs no labels.
    """
    path = absolute(path)
    if not path.exists():
        raise LynxError(f"{path}: no such file or folder.")
    if path.suffix.lower() == ".zip" and not path.is_dir():
        return _open_archive(path, may_be_empty)
    try:
        return _read(Listing(path), may_be_empty)
    except IncompleteError:
        if path.is_dir() and (part := _open_as_part(path, may_be_empty)):
            return part
        raise


def verify_images(samples: Iterable[Sample]) -> None:
    """Raise if any image is missing or cut short, naming the first few so that one run finds them all."""
    problems = []
    for sample in samples:
        try:
            verify_image(sample.path)
        except LynxError as error:
            problems.append(str(error))
    if problems:
        more = [f"... and {len(problems) - 10} more."] if len(problems) > 10 else []
        raise LynxError("\n".join(problems[:10] + more))


def _read(listing: Listing, may_be_empty: bool) -> Dataset:
    try:
        return _read_labels(listing, may_be_empty)
    except IncompleteError:
        if may_be_empty and (plain := read_plain(listing)):
            return plain
        raise


def _read_labels(listing: Listing, may_be_empty: bool) -> Dataset:
    def rank(found: tuple[Reader, Claim]) -> tuple[int, int]:
        """Of formats with a file for each image, the one that labels most. Else the order of `READERS`."""
        reader, claim = found
        return claim.evidence, -len(claim.files) if reader.file_per_image else 0

    claims = [(reader, claim) for reader in READERS if (claim := reader.claim(listing)).files]
    claims.sort(key=rank)
    if not claims:
        raise _no_labels(listing)
    (reader, claim), *others = claims
    if claim.evidence is Evidence.EXTENSION:
        _check_json(listing)
    builder = DatasetBuilder(listing.root, reader.format, reader.title, may_be_empty=may_be_empty)
    for other, its in others:
        if its.evidence is not Evidence.EXTENSION:
            builder.note(f"possible {other.title} labels not read", its.files[0])
    return reader.read(listing, builder)


def _check_json(listing: Listing) -> None:
    """A label file too damaged to be recognised is named for what is wrong with it."""
    for file in listing.ending(".json"):
        read_json(file)


def _no_labels(listing: Listing) -> LynxError:
    _check_json(listing)
    if tables := listing.ending(*TABLE_SUFFIXES):
        return IncompleteError(
            f"{tables[0]}: no header names the columns of a box. Expected one such as "
            "image,xmin,ymin,xmax,ymax,class."
        )
    if unknown := listing.ending(".json", ".xml"):
        if unknown[0].suffix.lower() == ".xml":
            read_xml(unknown[0])
        return IncompleteError(f"{unknown[0]}: not a COCO file, nor labels in any other of: {_TITLES}.")
    if listing.named:
        return LynxError(
            f"{listing.named}: name a data set's folder or zip, its label file, or a YOLO data.yaml. Unpack "
            "other archives."
        )
    hint = (
        f"To read {zips[0].name}, name it"
        if (zips := listing.ending(".zip"))
        else f"Expected one of: {_TITLES}"
    )
    return IncompleteError(f"{listing.root}: no labels found for its {len(listing.images)} images. {hint}.")


def _open_archive(archive: Path, may_be_empty: bool) -> Dataset:
    """Messages and repairs speak of the archive, and not of the cache."""
    folder = unpack(archive)

    def in_archive(text: str) -> str:
        return text.replace(str(folder), str(archive))

    try:
        dataset = _read(Listing(folder, closed=True), may_be_empty)
    except LynxError as error:
        raise LynxError(in_archive(str(error))) from None
    return replace(dataset, repairs=[replace(one, where=in_archive(one.where)) for one in dataset.repairs])


def _open_as_part(folder: Path, may_be_empty: bool) -> Dataset | None:
    """One split's images, when their labels or class names are kept further up."""
    home = folders_up_to_set(folder)[-1]
    is_set = any(may_list_classes(entry) or folded(entry.name) in LABEL_WORDS for entry in entries_of(home))
    if not is_set or not split_of_root(folder):
        return None
    whole = _read(Listing(home), may_be_empty)
    samples = (sample for split in whole.splits.values() for sample in split)
    inside = list({sample.path: sample for sample in samples if sample.path.is_relative_to(folder)}.values())
    return replace(whole, root=folder, splits={"train": renamed(inside)}) if inside else None
