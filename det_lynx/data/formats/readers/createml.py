"""Reading Create ML: a JSON list of images, with each box's centre and size in pixels."""

from pathlib import Path

from det_lynx.data.formats import shapes
from det_lynx.data.formats.builder import Label
from det_lynx.data.formats.listing import Listing
from det_lynx.data.formats.node import Node
from det_lynx.data.formats.parsing import read_json
from det_lynx.data.formats.readers.collection import Document
from det_lynx.data.formats.readers.documents import DocumentReader

_IMAGE_KEYS = ("image", "imagefilename", "imageFilename", "path")
_BOXES_KEYS = ("annotations", "annotation")


class CreateMLReader(DocumentReader):
    """One file for all images, as Apple and Roboflow write it, or one for each, as labelImg does."""

    format, title = "createml", "Create ML"

    def recognises(self, file: Path, listing: Listing) -> bool:
        keys = {key.decode() for key in listing.json_keys(file)}
        is_empty = keys <= {*_IMAGE_KEYS, *_BOXES_KEYS, "verified"}
        return ("coordinates" in keys or is_empty) and not any(
            map(keys.isdisjoint, (_IMAGE_KEYS, _BOXES_KEYS))
        )

    def is_of_one_image(self, file: Path, listing: Listing) -> bool:
        return listing.is_named_for_an_image(file)

    def read_document(self, document: Document) -> None:
        content = Node(read_json(document.file), document.file)
        for entry in [content] if isinstance(content.value, dict) else content:
            labels = [_label(box) for box in entry.first(*_BOXES_KEYS)]
            document.add(document.picture(entry.first(*_IMAGE_KEYS), entry), labels)


def _label(box: Node) -> Label:
    sides = box["coordinates"].numbers("x", "y", "width", "height")
    return Label(box["label"].class_name(), shapes.from_centre(*sides), box.where)
