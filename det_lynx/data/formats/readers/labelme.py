"""Reading LabelMe and X-AnyLabeling: one JSON file an image, with each shape's points in pixels."""

import base64
import math
from pathlib import Path

from det_lynx.data.formats import shapes
from det_lynx.data.formats.builder import Label
from det_lynx.data.formats.listing import Listing
from det_lynx.data.formats.node import Node
from det_lynx.data.formats.parsing import read_json
from det_lynx.data.formats.readers.collection import NO_AREA, OUTLINED, Document, Picture
from det_lynx.data.formats.readers.documents import DocumentReader
from det_lynx.data.media.images import IMAGE_SUFFIXES
from det_lynx.data.paths import folded, inner_parts, without_image_suffix

_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_NOT_CLASSES = ("__ignore__", "_background_")


class LabelMeReader(DocumentReader):
    """LabelMe's files, and those of the tools that grew out of it."""

    format, title = "labelme", "LabelMe"
    file_per_image = True

    def recognises(self, file: Path, listing: Listing) -> bool:
        keys = listing.json_keys(file)
        return b"imagePath" in keys or {b"shapes", b"points"} <= keys

    def read_document(self, document: Document) -> None:
        content = Node(read_json(document.file), document.file)
        objects: dict[object, Label] = {}
        for shape in content["shapes"]:
            name, kind = shape["label"].class_name(), shape["shape_type"].value or "polygon"
            if kind in _WITHOUT_AREA or name in _NOT_CLASSES:
                document.note(
                    NO_AREA if kind in _WITHOUT_AREA else "shape that marks no object skipped", shape
                )
                continue
            if kind != "rectangle":
                document.note(OUTLINED, shape)
            label = Label(name, _box(shape["points"], kind), shape.where, shape["difficult"].flag())
            # The outlines of one class in one group are the visible parts of one object.
            is_part = shape["group_id"] and kind in ("polygon", "mask")
            key = (name, str(shape["group_id"].value)) if is_part else shape.where
            whole = objects.get(key, label)
            objects[key] = whole._replace(box=shapes.union([whole.box, label.box]))
        picture = document.checked(_picture(content, document), content.size("imageWidth", "imageHeight"))
        document.add(picture, objects.values())


def _box(corners: Node, kind: str) -> shapes.Box:
    points = corners.points()
    if kind != "circle":
        return shapes.around(points)
    if len(points) != 2:
        raise corners.error("a circle has two points, its centre and one on its edge")
    radius = math.dist(*points)
    return shapes.ellipse(*points[0], radius, radius)


def _picture(content: Node, document: Document) -> Picture:
    """The image of the file's own name comes first, since renaming both leaves `imagePath` stale."""
    written, stem = str(content["imagePath"].value or ""), without_image_suffix(document.file.stem)
    name = "".join(inner_parts(written)[-1:])
    names = [written] if name else []
    if folded(without_image_suffix(name)) != folded(stem):
        names = [*(stem + suffix for suffix in (Path(name).suffix, *sorted(IMAGE_SUFFIXES))), *names]
    for one in names:
        if found := document.find(one, content, search=False):
            return found
    if embedded := content["imageData"]:
        try:
            encoded = base64.b64decode(embedded.value)
        except (ValueError, TypeError):
            raise embedded.error("expected an image in Base64") from None
        document.note("image read from inside its label file", content)
        return document.kept(stem + Path(name).suffix, encoded, embedded)
    return document.find(stem, content) or document.picture(content["imagePath"], content)
