"""Reading PASCAL VOC: one XML file an image, with pixels counted from 1."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from det_lynx.data.formats import shapes
from det_lynx.data.formats.builder import SWAPPED, DatasetBuilder, Label
from det_lynx.data.formats.image_search import upload_names
from det_lynx.data.formats.layout import (
    IMAGE_WORDS,
    LABEL_WORDS,
    group_by_split,
    split_of_folder,
)
from det_lynx.data.formats.listing import Listing
from det_lynx.data.formats.node import Node
from det_lynx.data.formats.parsing import glimpse, read_xml, to_class_name, to_flag, to_number
from det_lynx.data.formats.predictions import SKIPPED, is_predicted
from det_lynx.data.formats.readers.collection import OUTLINED
from det_lynx.data.formats.readers.protocol import Claim, Evidence
from det_lynx.data.formats.readers.voc_sizes import StatedSizes
from det_lynx.data.formats.readers.voc_splits import names_in, split_lists
from det_lynx.data.media.images import read_header
from det_lynx.data.paths import folded, inner_parts, without_image_suffix
from det_lynx.data.records import Dataset
from det_lynx.errors import LynxError

CORNERS = ("xmin", "ymin", "xmax", "ymax")
_ROLE_WORDS = IMAGE_WORDS | LABEL_WORDS
_ROOT = re.compile(rb"<(\w+:)?annotation[\s>/]", re.IGNORECASE)
_ROTATION = re.compile(r"\brotation[=\s]+(-?\d+\.?\d*)")  # among the attributes that CVAT adds

Place = tuple[str, ...]


class VocReader:
    """VOC as labelImg, CVAT, VoTT, Roboflow and the official devkit write it."""

    format, title = "voc", "VOC"
    file_per_image = True

    def claim(self, listing: Listing) -> Claim:
        xmls = listing.ending(".xml")
        ours = [xml for xml in xmls if _ROOT.search(glimpse(xml))]
        if not ours:
            return Claim(
                xmls if listing.named else list(filter(listing.is_named_for_an_image, xmls)),
                Evidence.EXTENSION,
            )
        true = [xml for xml in ours if not is_predicted(xml, listing.root)]
        if paired := list(filter(listing.is_named_for_an_image, true)):
            return Claim(paired, Evidence.LABELS)
        return Claim(true, Evidence.INCOMPLETE) if true else Claim(ours, Evidence.PREDICTIONS)

    def read(self, listing: Listing, builder: DatasetBuilder) -> Dataset:
        return _read(builder, listing.ending(".xml"), listing.images, [] if listing.named else listing.files)


def _read(builder: DatasetBuilder, xmls: list[Path], pictures: list[Path], files: Sequence[Path]) -> Dataset:
    pictures = [picture for picture in pictures if not _is_mask(picture)]
    xmls, predicted = _without_spare_predictions(builder, xmls, pictures)
    images = _ImageIndex(pictures, xmls)
    splits = _listed_splits(builder, files, xmls, images) or group_by_split(
        (xml, split_of_folder(xml, builder.root)) for xml in xmls
    )
    wanted = dict.fromkeys(xml for split in splits.values() for xml in split)
    builder.note_each(
        "label file in no split left out", (xml for xml in xmls if xml not in wanted and xml not in predicted)
    )
    builder.sources.update(xmls)

    xml_of: dict[Path, Path] = {}
    sizes = StatedSizes(builder)
    for xml in wanted:
        annotation = read_xml(xml)
        if annotation.tag != "annotation":
            builder.note("XML file that is not a VOC annotation skipped", xml)
            continue
        image = images.image_for(xml, annotation.findtext("filename", "").strip())
        if xml_of.setdefault(image, xml) != xml:
            raise LynxError(f"{xml_of[image]} and {xml} both label {image}. Remove one of them.")
        if folded(xml.stem) not in (folded(image.stem), folded(image.name)):
            builder.note("label file paired with its image by <filename>", xml)
        if xml in predicted:
            builder.predicted[image] = xml
        _add(builder, sizes, xml, annotation, image)
    sizes.conclude()
    builder.note_each("image without a label file left out", images.unlabelled(xml_of))

    image_of = {xml: image for image, xml in xml_of.items()}
    return builder.build(
        sorted(builder.classes_with_boxes()),
        {split: [image_of[xml] for xml in listed if xml in image_of] for split, listed in splits.items()},
    )


def _without_spare_predictions(
    builder: DatasetBuilder, xmls: list[Path], images: Sequence[Path]
) -> tuple[list[Path], set[Path]]:
    """The files to read, and those of them that are predictions among true labels.

    Such a file counts only if it lies where an image's label belongs, and no true one does.
    """
    predicted = {xml for xml in xmls if is_predicted(xml, builder.root)}
    if len(predicted) in (0, len(xmls)):
        return xmls, set()
    vacant = {_place(image.parent, image.stem) for image in images}
    vacant -= {_place(xml.parent, xml.stem) for xml in xmls if xml not in predicted}
    spare = {xml for xml in predicted if _place(xml.parent, xml.stem) not in vacant}
    builder.note_each(SKIPPED, sorted(spare))
    return [xml for xml in xmls if xml not in spare], predicted - spare


def _add(builder: DatasetBuilder, sizes: StatedSizes, xml: Path, annotation: Element, image: Path) -> None:
    header = read_header(image)
    objects = enumerate(annotation.iter("object"), 1)
    labels = [
        _label(element, f"{xml}, object {number}", builder)
        for number, element in objects
        if not to_flag(element.findtext("deleted"), xml)
    ]
    sizes.check(xml, (_declared(annotation, "width"), _declared(annotation, "height")), image, header, labels)
    builder.add(image, header, labels)


def _declared(annotation: Element, side: str) -> float:
    try:
        return float(annotation.findtext(f"size/{side}", ""))
    except ValueError:
        return 0


def _label(element: Element, where: str, builder: DatasetBuilder) -> Label:
    box = _box(element, where, builder)
    attributes = " ".join(text for one in element.findall("attributes") for text in one.itertext())
    if (rotation := _ROTATION.search(attributes)) and (degrees := float(rotation[1])):
        builder.note(OUTLINED, where)
        box = shapes.rotated(box, degrees)
    name = to_class_name(element.findtext("name"), f"{where}, <name>")
    return Label(name, box, where, to_flag(element.findtext("difficult"), f"{where}, <difficult>"))


def _box(element: Element, where: str, builder: DatasetBuilder) -> shapes.Box:
    def numbers(shape: str, *tags: str) -> list[float]:
        return [to_number(element.findtext(f"{shape}/{tag}"), f"{where}, <{tag}>") for tag in tags]

    # Direct children only: a person's `part` elements have names and boxes of their own.
    if (count := len(element.findall("bndbox"))) == 1:
        left, top, right, bottom = numbers("bndbox", *CORNERS)
        # A box less than a pixel wide also starts after its end, when counted from 1.
        across, down = (left, right), (top, bottom)
        if left - right >= 1 or top - bottom >= 1:
            builder.note(SWAPPED, where)
            across, down = (min(across), max(across)), (min(down), max(down))
        return across[0] - 1, down[0] - 1, across[1], down[1]
    if not count and element.find("robndbox") is not None:  # roLabelImg's
        *sides, radians = numbers("robndbox", "cx", "cy", "w", "h", "angle")
        box = shapes.rotated(shapes.from_centre(*sides), math.degrees(radians))
    elif not count and (points := element.findall("polygon/pt")):  # the LabelMe website's
        box = shapes.around(Node([point.findtext(axis) for point in points for axis in "xy"], where).points())
    else:
        raise LynxError(f"{where}: expected one <bndbox>, found {count}.")
    builder.note(OUTLINED, where)
    return box


def _is_mask(image: Path) -> bool:
    return folded(image.parent.name) in ("segmentationclass", "segmentationobject")


def _place(folder: Path, stem: str) -> Place:
    """The same for an image and its label file, as in JPEGImages/a.jpg and Annotations/a.xml."""
    tokens = re.split(r"[-_ /]+", folded(folder.as_posix()))
    return (*(token for token in tokens if token not in _ROLE_WORDS), folded(stem))


class _ImageIndex:
    """Pairs XML files with images: by the file's own name first, and only then by its `filename`."""

    def __init__(self, images: Sequence[Path], xmls: Sequence[Path]) -> None:
        self._by_place: dict[Place, list[Path]] = defaultdict(list)
        self._spare_by_stem: dict[str, list[Path]] = defaultdict(list)
        self._spare_by_upload: dict[str, list[Path]] = defaultdict(list)
        labelled = {_place(xml.parent, xml.stem) for xml in xmls}
        for image in images:
            place = _place(image.parent, image.stem)
            self._by_place[place].append(image)
            if place not in labelled:
                self._spare_by_stem[folded(image.stem)].append(image)
                self._spare_by_upload[upload_names(image.name)[0]].append(image)

    def has(self, place: Place) -> bool:
        return place in self._by_place

    def image_for(self, xml: Path, filename: str) -> Path:
        name = "".join(inner_parts(filename)[-1:])
        stem = without_image_suffix(name)
        candidates = (
            self._by_place.get(_place(xml.parent, xml.stem))
            or self._by_place.get(_place(xml.parent, without_image_suffix(xml.stem)))  # a.jpg.xml
            or self._spare_by_stem.get(folded(xml.stem))
            or self._by_place.get(_place(xml.parent, stem))
            or self._spare_by_stem.get(folded(stem))
            or self._spare_by_upload.get(upload_names(xml.stem)[-1])
        )
        if not candidates:
            raise LynxError(
                f"{xml}: its image is missing. Add an image named {xml.stem}, or remove the file."
            )
        likeness = {
            image: (image.stem == xml.stem, image.parent == xml.parent, folded(image.name) == folded(name))
            for image in candidates
        }
        best, *others = sorted(candidates, key=likeness.__getitem__, reverse=True)
        if others and likeness[others[0]] == likeness[best]:
            raise LynxError(f"{xml} could label {best} or {others[0]}. Rename one of them.")
        return best

    def unlabelled(self, labelled: dict[Path, Path]) -> list[Path]:
        """The images that no XML file is meant for, and those that lost one to an image of the same name."""
        spare = [image for images in self._spare_by_stem.values() for image in images]
        twins = [image for images in self._by_place.values() if len(images) > 1 for image in images]
        return [image for image in dict.fromkeys(spare + twins) if image not in labelled]


def _listed_splits(
    builder: DatasetBuilder, files: Sequence[Path], xmls: Sequence[Path], images: _ImageIndex
) -> dict[str, list[Path]]:
    """The XML files of each split, by the lists in ImageSets. A VOCdevkit's years are joined."""
    by_place: dict[Place, list[Path]] = defaultdict(list)
    for xml in xmls:
        by_place[_place(xml.parent, xml.stem)].append(xml)

    def listed(home: Path, file: Path) -> list[Path]:
        found = []
        for number, line in names_in(file):
            *folders, name = inner_parts(line) or [line]
            stems = (name, without_image_suffix(name))
            places = [_place(folder, stem) for folder in (home.joinpath(*folders), home) for stem in stems]
            if matches := next(filter(None, map(by_place.get, places)), None):
                found.append(next((xml for xml in matches if xml.stem in stems), matches[0]))
            elif not any(map(images.has, places)):
                raise LynxError(f"{file}, line {number}: {line[:200]!r} has no image and no XML file.")
        return found

    splits: dict[str, list[Path]] = defaultdict(list)
    for home, lists in split_lists(builder, files).items():
        own: dict[str, list[Path]] = {}
        for split, of_split in lists.items():
            if split != "trainval" or "train" not in lists:
                members = [xml for file in of_split for xml in listed(home, file)]
                own[split] = list(dict.fromkeys(members)) if len(of_split) > 1 else members
        if "trainval" in own:
            val = set(own.get("val", ()))
            own["train"] = [xml for xml in own.pop("trainval") if xml not in val]
        for split, members in own.items():
            splits[split] += members
    return splits if any(splits.values()) else {}
