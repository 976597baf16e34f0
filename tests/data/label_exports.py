"""The same boxes as each format holds them. benchmarks/readers.py times the readers on these too.

Each function takes {image name: [(class, [left, top, right, bottom]), ...]} and the images' size, and gives
{file name: text}.
"""

import csv
import io
import json
from pathlib import PurePath
from xml.sax.saxutils import escape, quoteattr


def _classes(images):
    return sorted({name for objects in images.values() for name, _ in objects})


def _xywh(box):
    return dict(x=box[0], y=box[1], width=box[2] - box[0], height=box[3] - box[1])  # noqa: C408


def _centred(box):
    return _xywh(box) | {"x": (box[0] + box[2]) / 2, "y": (box[1] + box[3]) / 2}


def _beside(image, suffix):
    return PurePath(image).with_suffix(suffix).as_posix()


def _json(content):
    return json.dumps(content, ensure_ascii=False)


def table(rows, separator=","):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    return text.getvalue()


def voc(images, size):
    def element(name, box):
        corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
        corners = corners.format(box[0] + 1, box[1] + 1, *box[2:])
        return f"<object><name>{escape(name)}</name><bndbox>{corners}</bndbox></object>\n"

    start = "<annotation>\n<size><width>{}</width><height>{}</height></size>\n".format(*size)
    return {
        _beside(image, ".xml"): start + "".join(element(*one) for one in objects) + "</annotation>\n"
        for image, objects in images.items()
    }


def yolo(images, size):
    classes = _classes(images)

    def row(name, box):
        fractions = (value / side for value, side in zip(_centred(box).values(), size * 2, strict=True))
        return f"{classes.index(name)} {' '.join(map(str, fractions))}\n"

    files = {
        _beside(image, ".txt"): "".join(row(*one) for one in objects) for image, objects in images.items()
    }
    return files | {"classes.txt": "".join(f"{name}\n" for name in classes)}


def coco(images, size):
    classes = _classes(images)
    content = {
        "images": [
            {"id": index, "file_name": image, "width": size[0], "height": size[1]}
            for index, image in enumerate(images)
        ],
        "categories": [{"id": index, "name": name} for index, name in enumerate(classes)],
        "annotations": [
            {"image_id": index, "category_id": classes.index(name), "bbox": [*_xywh(box).values()]}
            for index, objects in enumerate(images.values())
            for name, box in objects
        ],
    }
    return {"boxes.json": _json(content)}


def labelme(images, size):
    def content(image, objects):
        shapes = [
            {"label": name, "points": [box[:2], box[2:]], "shape_type": "rectangle"} for name, box in objects
        ]
        return {"shapes": shapes, "imagePath": image, "imageWidth": size[0], "imageHeight": size[1]}

    return {_beside(image, ".json"): _json(content(image, objects)) for image, objects in images.items()}


def cvat(images, size):
    def element(image, objects):
        box = '<box label={} xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>\n'
        boxes = "".join(box.format(quoteattr(name), *corners) for name, corners in objects)
        return f'<image name={quoteattr(image)} width="{size[0]}" height="{size[1]}">\n{boxes}</image>\n'

    elements = "".join(element(*pair) for pair in images.items())
    return {"annotations.xml": f"<annotations>\n<version>1.1</version>\n{elements}</annotations>\n"}


def label_studio(images, size):
    def result(name, box):
        sides = zip(_xywh(box).items(), size * 2, strict=True)
        value = {key: 100 * length / side for (key, length), side in sides} | {"rectanglelabels": [name]}
        return {"from_name": "label", "original_width": size[0], "original_height": size[1], "value": value}

    tasks = [
        {"data": {"image": image}, "annotations": [{"result": [result(*one) for one in objects]}]}
        for image, objects in images.items()
    ]
    return {"project.json": _json(tasks)}


def via(images, size):
    def region(name, box):
        return {"shape_attributes": {"name": "rect"} | _xywh(box), "region_attributes": {"class": name}}

    content = {
        f"{image}-1": {"filename": image, "regions": [region(*one) for one in objects], "file_attributes": {}}
        for image, objects in images.items()
    }
    return {"via.json": _json(content)}


def createml(images, size):
    content = [
        {
            "image": image,
            "annotations": [{"label": name, "coordinates": _centred(box)} for name, box in objects],
        }
        for image, objects in images.items()
    ]
    return {"boxes.json": _json(content)}


def csv_boxes(images, size):
    rows = [
        [image, name, *box] for image, objects in images.items() for name, box in objects or [("", [""] * 4)]
    ]
    return {"boxes.csv": table([["filename", "class", "xmin", "ymin", "xmax", "ymax"], *rows])}


EXPORTS = {
    "voc": voc,
    "yolo": yolo,
    "coco": coco,
    "labelme": labelme,
    "cvat": cvat,
    "label-studio": label_studio,
    "via": via,
    "createml": createml,
    "csv": csv_boxes,
}
