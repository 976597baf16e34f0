"""Reading CVAT's XML: shapes in pixels, listed by image or by track."""

import re
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from xml.etree.ElementTree import Element

from det_lynx.data.formats import shapes
from det_lynx.data.formats.builder import Label
from det_lynx.data.formats.listing import Listing
from det_lynx.data.formats.node import Node
from det_lynx.data.formats.parsing import MIB, glimpse, read_xml, to_class_name
from det_lynx.data.formats.readers.collection import NO_AREA, OUTLINED, Document
from det_lynx.data.formats.readers.cvat_frames import Frames, Labelled, frame_number
from det_lynx.data.formats.readers.documents import DocumentReader

MAX_CVAT_BYTES = 512 * MIB  # three million boxes
_ROOT = re.compile(rb"<(\w+:)?annotations[\s>]", re.IGNORECASE)
_PARTS = re.compile(rb"<(\w+:)?(meta|image|track)[\s>]", re.IGNORECASE)
_CUBOID = [f"{axis}{corner}{face}" for face in "12" for corner in ("tl", "bl", "tr", "br") for axis in "xy"]


class CvatReader(DocumentReader):
    """The exports for images and for video, of a job, a task or a project."""

    format, title = "cvat", "CVAT"
    suffixes = (".xml",)

    def recognises(self, file: Path, listing: Listing) -> bool:
        text = glimpse(file)
        return bool(_ROOT.search(text) and _PARTS.search(text))

    def read_document(self, document: Document) -> None:
        root = read_xml(document.file, MAX_CVAT_BYTES)
        for label in root.iterfind("meta//labels/label"):
            if label.findtext("type") not in ("tag", "points", "polyline", "skeleton") and not label.findtext(
                "parent"
            ):
                document.declare(to_class_name(label.findtext("name"), f"{document.file}, <labels>"))
        frames = Frames(root, document)
        absent: dict[int, Labelled] = {}
        for number, image in enumerate(root.iterfind("image"), 1):
            place = Node(image.attrib, f"{document.file}, image {number}")
            drawn = (Node(shape.attrib, f"{place}, shape {index}") for index, shape in enumerate(image, 1))
            labels = [
                Label(shape["label"].class_name(), box, shape.where)
                for element, shape in zip(image, drawn, strict=True)
                if (box := _box(element.tag, shape, document))
            ]
            subset, frame = image.get("subset") or frames.subset, frame_number(image.get("name", ""))
            if frame is not None and frames.come_from_video:
                absent[frame] = Labelled(place, place.size(), labels)
            else:
                document.add(document.picture(place["name"], place, place.size(), subset), labels)
        frames.add_from_video(absent)
        if root.find("track") is not None:
            frames.add(_tracked(root, frames, document))


def _tracked(root: Element, frames: Frames, document: Document) -> dict[int, list[Label]]:
    """The boxes in each frame. CVAT exports every frame, but its import takes key frames alone too."""
    labels: dict[int, list[Label]] = defaultdict(list)
    for number, track in enumerate(root.iterfind("track"), 1):
        place = Node(track.attrib, f"{document.file}, track {number}")
        name, path = place["label"].class_name(), []
        for index, element in enumerate(track, 1):
            shape = Node(element.attrib, f"{place}, shape {index}")
            if box := _box(element.tag, shape, document):
                path.append((int(shape["frame"].number()), shape["outside"].flag(), box, shape.where))
        path.sort()
        for frame, outside, box, where in path:
            labels[frame] += [] if outside else [Label(name, box, where)]
        for (start, outside, first, where), (end, _, last, _) in pairwise(path):
            for frame in () if outside else frames.between(start, end):
                share = (frame - start) / (end - start)
                left, top, right, bottom = (a + share * (b - a) for a, b in zip(first, last, strict=True))
                labels[frame].append(Label(name, (left, top, right, bottom), where))
    return labels


def _box(kind: str, shape: Node, document: Document) -> shapes.Box | None:
    degrees = shape["rotation"].number(0)
    match kind:
        case "box":
            left, top, right, bottom = shape.numbers("xtl", "ytl", "xbr", "ybr")
            if not degrees:
                return left, top, right, bottom
            box = shapes.rotated((left, top, right, bottom), degrees)
        case "polygon":
            box = shapes.around(
                Node(re.split("[,;]", (shape["points"].value or "").strip(" ;")), "points", shape).points()
            )
        case "ellipse":
            x, y, across, down = shape.numbers("cx", "cy", "rx", "ry")
            box = shapes.ellipse(x, y, across, down, degrees)
        case "mask":
            box = shapes.from_corner(*shape.numbers("left", "top", "width", "height"))
        case "cuboid":
            box = shapes.around(Node(shape.numbers(*_CUBOID), "corners", shape).points())
        case "points" | "polyline" | "skeleton":
            document.note(NO_AREA, shape)
            return None
        case _:
            return None  # a tag or an attribute, which has no place in the image
    document.note(OUTLINED, shape)
    return box
