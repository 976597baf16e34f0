"""Reading the VGG Image Annotator: shapes in pixels, with attributes of which one is the class."""

import math
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from det_lynx.data.formats import shapes
from det_lynx.data.formats.builder import Label
from det_lynx.data.formats.layout import CLASS_WORDS, plain
from det_lynx.data.formats.node import Node
from det_lynx.data.formats.parsing import read_json
from det_lynx.data.formats.readers.collection import NO_AREA, NO_CLASS, ONLY_CLASS, OUTLINED, Document
from det_lynx.data.formats.readers.documents import JsonOrTableReader
from det_lynx.errors import LynxError

_SIGNS = ({b"shape_attributes"}, {b"_via_settings"}, {b"regions", b"file_attributes"}, {b"xy", b"vid", b"av"})
# Version 3 numbers its shapes, and lists their values without names.
_NUMBERED = {1: ("point",), 2: ("rect", "x", "y", "width", "height"), 3: ("circle", "cx", "cy", "r")}
_NUMBERED |= {4: ("ellipse", "cx", "cy", "rx", "ry"), 5: ("line",)}


class Region(NamedTuple):
    """A shape, and for each of its attributes the values that are chosen."""

    shape: Node
    attributes: dict[str, list[str]]


type Images = list[tuple[Node, list[Region]]]


class ViaReader(JsonOrTableReader):
    """The JSON and CSV exports of versions 1 and 2, and the projects of versions 2 and 3."""

    format, title = "via", "VIA"
    json_signs, table_columns = _SIGNS, frozenset({"regionshapeattributes"})

    def read_document(self, document: Document) -> None:
        rows = self.rows(document.file)
        images = _from_table(rows) if rows else _from_json(document.file)
        attribute = _class_attribute([region for _, regions in images for region in regions], document)
        for name, regions in images:
            labels = [label for region in regions for label in _labels(region, attribute, document)]
            document.add(document.picture(name, name), labels)


def _from_table(rows: Iterable[Node]) -> Images:
    by_name: dict[str, tuple[Node, list[Region]]] = {}
    for row in rows:
        _, regions = by_name.setdefault(row["filename"].value, (row["filename"], []))
        if shape := row["regionshapeattributes"].unpacked():
            regions.append(_region(shape, row["regionattributes"].unpacked(), Node({}, "options")))
    return list(by_name.values())


def _from_json(file: Path) -> Images:
    content = Node(read_json(file), file)
    is_map = isinstance(content.value, dict)
    if is_map and "metadata" in content.value:
        return _version_3(content)
    declared = content["_via_attributes"]["region"] if is_map else Node({}, file)
    entries = content["_via_img_metadata"] if is_map and "_via_img_metadata" in content.value else content
    return [
        (
            entry["filename"],
            [
                _region(one["shape_attributes"], one["region_attributes"], declared)
                for one in entry["regions"].members()
            ],
        )
        for entry in entries.members()
    ]


def _version_3(project: Node) -> Images:
    files = {key: (entry.first("fname", "src"), list[Region]()) for key, entry in project["file"].items()}
    for entry in project["metadata"].members():
        if entry["z"]:
            raise entry.error("labels of video and sound cannot be read")
        if not (values := entry["xy"].numbers()):
            continue
        name, *keys = _NUMBERED.get(int(values[0]), ("polygon",))
        outline = {"all_points_x": values[1::2], "all_points_y": values[2::2]}
        shape = Node({"name": name} | outline | dict(zip(keys, values[1:], strict=False)), entry.where)
        view = [str(one.value) for one in project["view"][str(entry["vid"].value)]["fid_list"]]
        if len(view) != 1 or view[0] not in files:
            raise entry.error("expected a view of one of the project's files")
        chosen = {}
        for key, value in entry["av"].items():
            attribute = project["attribute"][key]
            options = str(value.value).split(",") if attribute["options"] else [str(value.value)]
            names = [str(attribute["options"][one].value or one) for one in options if one]
            chosen[str(attribute["aname"].value or key)] = names
        files[view[0]][1].append(Region(shape, chosen))
    return list(files.values())


def _region(shape: Node, attributes: Node, declared: Node) -> Region:
    def chosen(key: str, value: Node) -> Iterator[str]:
        ticked = (
            [name for name, tick in value.items() if tick.flag()] if isinstance(value.value, dict) else None
        )
        for option in ticked if ticked is not None else [str(value.value).strip()] if value else []:
            # An option's id is what is saved, but a bare number means less than its description.
            described = declared[key]["options"][option].value if option.isdigit() else None
            yield str(described or option)

    return Region(shape, {key: list(filter(None, chosen(key, value))) for key, value in attributes.items()})


def _class_attribute(regions: Sequence[Region], document: Document) -> str | None:
    used = sorted({key for region in regions for key, values in region.attributes.items() if values})
    if not used:
        document.note(NO_CLASS, document.file)
        return None
    likely = ([key for key in used if plain(key) in words] for words in CLASS_WORDS)
    candidates = next(filter(None, likely), used)
    if len(candidates) > 1:
        raise LynxError(
            f"{document.file}: any of the attributes {', '.join(candidates)} could be the class. Call that "
            'one "class".'
        )
    return candidates[0]


def _labels(region: Region, attribute: str | None, document: Document) -> list[Label]:
    shape = region.shape
    match shape["name"].value:
        case "rect":
            box = shapes.from_corner(*shape.numbers("x", "y", "width", "height"))
        case "circle":
            box = shapes.ellipse(*shape.numbers("cx", "cy", "r", "r"))
        case "ellipse":
            x, y, across, down = shape.numbers("cx", "cy", "rx", "ry")
            box = shapes.ellipse(x, y, across, down, math.degrees(shape["theta"].number(0)))
        case "polygon" | "polyline":  # an outline that was never closed is saved as a polyline
            xs, ys = shape["all_points_x"].numbers(), shape["all_points_y"].numbers()
            if not xs or len(xs) != len(ys):
                raise shape.error("expected as many all_points_x as all_points_y")
            box = shapes.around(zip(xs, ys, strict=True))
        case "point" | "line":
            document.note(NO_AREA, shape)
            return []
        case _:
            raise shape["name"].error("expected rect, circle, ellipse, polygon, polyline or point")
    if shape["name"].value != "rect":
        document.note(OUTLINED, shape)
    names = region.attributes.get(attribute) if attribute else [ONLY_CLASS]
    if not names:
        raise shape.error(f"the region has no {attribute}, which is the class of the others")
    return [Label(Node(name, shape.where).class_name(), box, shape.where) for name in names]
