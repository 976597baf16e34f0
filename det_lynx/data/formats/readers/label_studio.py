"""Reading Label Studio's JSON, JSON-MIN and CSV: a task for each image, with shapes in percent of it."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from det_lynx.data.formats import shapes
from det_lynx.data.formats.builder import Label, size_mismatch
from det_lynx.data.formats.node import Node
from det_lynx.data.formats.parsing import read_json
from det_lynx.data.formats.readers.collection import NO_AREA, OUTLINED, Document, Picture
from det_lynx.data.formats.readers.documents import JsonOrTableReader
from det_lynx.data.formats.readers.masks import around_brush_mask
from det_lynx.data.media.images import is_image

_SIGNS = ({b"from_name"}, {b"original_width", b"x"}, {b"annotation_id", b"annotator"}, {b"total_annotations"})
_SHAPE_KEYS = {"x", "points", "rle", "sequence", "imageDataURL", "vertices"}
_REGION_AS_TEXT = re.compile(rf"""["']({"|".join(_SHAPE_KEYS)})["']\s*:""")
_SAME_SHAPE = 0.02  # by which the ratios of an image's sides may differ after it was resized


class Answer(NamedTuple):
    """One person's labels of a task. Each region has the keys of its shape, its class and its image."""

    regions: list[Node]
    rank: tuple[bool, str]  # the one marked as ground truth wins, and then the latest


class LabelStudioReader(JsonOrTableReader):
    """A project's tasks. What a model suggested or a person skipped is not read."""

    format, title = "label-studio", "Label Studio"
    json_signs, table_columns = _SIGNS, frozenset({"annotationid", "annotator"})

    def read_document(self, document: Document) -> None:
        tasks: dict[tuple[str, str], tuple[Node, list[Answer]]] = {}
        for task in self.rows(document.file) or _tasks(document.file):
            # The short exports have a row for each annotation.
            data = task["data"] if isinstance(task["data"].value, dict) else task
            key = (str(_images(data).value), str(task["id"].value))
            tasks.setdefault(key, (data, []))[1].extend(
                _flat_answers(task) if data is task else _answers(task)
            )
        for data, answers in tasks.values():
            if len(answers) != 1:
                kind = (
                    "task with several annotations read from one"
                    if answers
                    else "task with no annotation left out"
                )
                document.note(kind, data)
            if not answers:
                continue
            regions, images = max(reversed(answers), key=lambda answer: answer.rank).regions, _images(data)
            for index, image in enumerate(images if isinstance(images.value, list) else [images]):
                picture = document.picture(Node(_file_name(str(image.value)), image.where), data)
                own = (region for region in regions if region["item_index"].number(0) == index)
                document.add(
                    picture, [label for region in own for label in _labels(region, picture, document)]
                )


def _tasks(file: Path) -> Iterable[Node]:
    content = Node(read_json(file), file)
    return [content] if isinstance(content.value, dict) else content


def _file_name(address: str) -> str:
    """From an upload's path, a storage's address, or /data/local-files/?d=photos/a.jpg."""
    local = re.search(r"[?&]d=([^&]+)", address)
    return unquote(local[1] if local else re.sub(r"^(\w+://[^?]*)\?.*", r"\1", address))


def _images(data: Node) -> Node:
    """The field with the task's image or its list of images, whose name the project chooses."""

    def names_images(value: object) -> bool:
        first = value[0] if isinstance(value, list) and value else value
        return isinstance(first, str) and is_image(Path(_file_name(first)))

    if data["image"]:
        return data["image"]
    found = [node for _, node in data.items() if names_images(node.value)]
    if len(found) != 1:
        raise data.error(f'expected one field with an image, found {len(found)}. Call that field "image"')
    return found[0]


def _answers(task: Node) -> Iterator[Answer]:
    for annotation in task.first("annotations", "completions"):
        if annotation["was_cancelled"].flag() or annotation["skipped"].flag():
            continue
        # A shape and its class may be separate results with one id.
        regions: dict[str, Node] = {}
        for result in annotation["result"]:
            region = regions.setdefault(str(result["id"].value or result), Node({}, result.where))
            region.value |= {
                key: node.value for part in (result, result["value"]) for key, node in part.items()
            }
        rank = (
            annotation["ground_truth"].flag(),
            str(annotation.first("updated_at", "created_at").value or ""),
        )
        yield Answer([region for region in regions.values() if _SHAPE_KEYS & region.value.keys()], rank)


def _flat_answers(row: Node) -> Iterator[Answer]:
    regions: dict[str, Node] = {}
    for _, cell in row.items():
        is_packed = isinstance(cell.value, str) and _REGION_AS_TEXT.search(cell.value)
        listed = cell.unpacked() if is_packed else cell
        for item in listed if isinstance(listed.value, list) else ():
            if isinstance(item.value, dict) and _SHAPE_KEYS & item.value.keys():
                # These have no ids, so a shape and its class are known by their equal coordinates.
                key = str([item[name].value for name in (*sorted(_SHAPE_KEYS), "y", "width", "height")])
                regions.setdefault(key, Node({}, item.where)).value |= item.value
    if regions or row.first("annotation_id", "annotationid"):
        yield Answer(list(regions.values()), (False, str(row.first("updated_at", "updatedat").value or "")))


def _labels(region: Node, picture: Picture, document: Document) -> list[Label]:
    header, stated = picture.header, region.size("original_width", "original_height")
    width, height = stated if min(stated) >= 1 else header[:2]
    if abs(width * header.height / (height * header.width) - 1) > _SAME_SHAPE:
        raise size_mismatch(region.where, stated, picture.path, header)
    if (box := _box(region, width, height, document)) is None:
        return []
    lists = [node for key, node in region.items() if key.endswith("labels") and node]
    names = [name.class_name() for listed in lists or [region["choices"]] for name in listed]
    if not names:
        raise region.error("the region has no label")
    if len(set(names)) > 1:
        document.note("region with several labels read as a box of each", region)
    box = shapes.scaled(box, header.width / width, header.height / height)
    return [Label(name, box, region.where) for name in dict.fromkeys(names)]


def _box(region: Node, width: float, height: float, document: Document) -> shapes.Box | None:
    """In pixels of an image of this size."""
    across, down, degrees = width / 100, height / 100, region["rotation"].number(0)
    if region["points"]:
        box = shapes.scaled(shapes.around(region["points"].points()), across, down)
    elif region["rle"]:
        box = around_brush_mask(region["rle"], int(width))
    elif region["radiusX"]:
        x, y, radius_x, radius_y = region.numbers("x", "y", "radiusX", "radiusY")
        box = shapes.ellipse(x * across, y * down, radius_x * across, radius_y * down, degrees)
    elif not region["x"]:
        raise region.error("only rectangles, polygons, ellipses and brush masks in images can be read")
    elif "height" not in region.value:
        document.note(NO_AREA, region)
        return None
    else:
        box = shapes.scaled(shapes.from_corner(*region.numbers("x", "y", "width", "height")), across, down)
        if not degrees:
            return box
        box = shapes.rotated(box, degrees, pivot=box[:2])
    document.note(OUTLINED, region)
    return box
