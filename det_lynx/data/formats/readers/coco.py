"""Reading COCO: JSON files of images, categories and xywh boxes."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from det_lynx.data.formats import shapes
from det_lynx.data.formats.builder import DatasetBuilder, Label
from det_lynx.data.formats.listing import Listing
from det_lynx.data.formats.node import Node
from det_lynx.data.formats.parsing import read_json
from det_lynx.data.formats.readers.collection import OUTLINED, Document
from det_lynx.data.formats.readers.documents import DocumentReader
from det_lynx.data.formats.readers.masks import around_coco_mask
from det_lynx.errors import LynxError

_SIGNS = ({b"images", b"annotations"}, {b"images", b"categories"}, {b"images", b"file_name"}, {b"iscrowd"})
_OFFICIAL = "instances_"  # the official download keeps captions and keypoints beside such files


class CocoReader(DocumentReader):
    """COCO as pycocotools reads it, with CVAT's rotation and with masks that have no box."""

    format, title = "coco", "COCO"
    notes_unlisted_images = False  # splits and tasks often share one folder of images

    def recognises(self, file: Path, listing: Listing) -> bool:
        keys = listing.json_keys(file)
        # A glimpse of a large file may show no more than the entries of one of its lists.
        is_large = file.is_file() and file.stat().st_size > 2**16
        return any(map(keys.issuperset, _SIGNS)) or (is_large and bool(keys & {b"category_id", b"file_name"}))

    def choose(self, split_of: dict[Path, str | None]) -> list[Path]:
        # CVAT writes one for each subset, whatever that is called.
        return [file for file in split_of if file.name.startswith(_OFFICIAL)] or super().choose(split_of)

    def pass_over(self, file: Path, listing: Listing, builder: DatasetBuilder) -> None:
        if file.name.startswith(("captions_", "person_keypoints_")):
            builder.note("label file in no split left out", file)
        else:
            super().pass_over(file, listing, builder)

    def read_document(self, document: Document) -> None:
        content = Node(read_json(document.file, _without_spare_mask), document.file)
        if not isinstance(content.value, dict) or not {"images", "annotations"} & content.value.keys():
            document.note("JSON file that is not COCO skipped", document.file)
            return
        images, categories = _by_id(content, "images"), _by_id(content, "categories")
        names = {key: _declare(category, document) for key, category in categories.items()}
        labels: dict[str, list[Label]] = {key: [] for key in images}
        for entry in content["annotations"]:  # test splits are published without any
            name = names[_reference(entry, "category_id", names)]
            label = Label(
                name, _box(entry, document), entry.where, entry["ignore"].flag(), entry["iscrowd"].flag()
            )
            labels[_reference(entry, "image_id", images)].append(label)
        for key, image in images.items():
            if not all(image.size()):
                document.note("missing or stale size taken from the image", image)
            picture = document.picture(image.first("file_name", "coco_url"), image, image.size())
            document.add(picture, labels.pop(key))


def _without_spare_mask(entry: dict[str, Any]) -> dict[str, Any]:
    """Masks are most of a file, and dropping them early frees the memory for reuse."""
    if entry.get("segmentation") and _has_box(entry):
        entry["segmentation"] = True
    return entry


def _has_box(annotation: dict[str, Any]) -> bool:
    return annotation.get("bbox") not in (None, [], [0, 0, 0, 0])


def _key(identifier: Node) -> str:
    """The same for 7, 7.0 and "7", which files mix."""
    return str(identifier.value).strip().removesuffix(".0")


def _by_id(content: Node, section: str) -> dict[str, Node]:
    if not isinstance(content[section].value, list):
        raise content.error(f'a COCO file needs a list called "{section}"')
    found: dict[str, Node] = {}
    for entry in content[section]:
        if not entry["id"]:
            raise entry.error("the id is missing")
        if found.setdefault(_key(entry["id"]), entry).value != entry.value:
            raise entry.error(f"the id {_key(entry['id'])[:40]} is used twice")
    return found


def _declare(category: Node, document: Document) -> str:
    name = document.declare(category["name"].class_name())
    with suppress(LynxError):  # a blank parent is no parent
        document.collection.parents |= {category["supercategory"].class_name()} - {name}
    return name


def _reference(annotation: Node, field: str, known: Mapping[str, object]) -> str:
    if (key := _key(annotation[field])) not in known:
        raise annotation.error(f"the file defines nothing for {field} {key[:40]}")
    return key


def _box(annotation: Node, document: Document) -> shapes.Box:
    box, mask = annotation["bbox"], annotation["segmentation"]
    if mask and not _has_box(annotation.value):
        document.note(OUTLINED, annotation)
        return around_coco_mask(mask)
    if not isinstance(box.value, list) or len(box.value) != 4:
        raise annotation.error("expected a bbox of four numbers, [x, y, width, height]")
    upright = shapes.from_corner(*box.numbers())
    # CVAT gives a rectangle as it was before it was turned. A shape with a mask has its true extent.
    attributes = annotation["attributes"].value
    degrees = attributes.get("rotation") if isinstance(attributes, dict) and not mask else None
    if not degrees or not isinstance(degrees, int | float):
        return upright
    document.note(OUTLINED, annotation)
    return shapes.rotated(upright, annotation["attributes"]["rotation"].number())
