"""Small data sets, written as text so that the readers are not tested against our own writers."""

import json
from collections import Counter

from PIL import ExifTags, Image

SIZE = (100, 50)
CAT = ("cat", [10, 10, 30, 40])  # the one object that each default label file below holds
YOLO_ROW = "0 0.2 0.5 0.2 0.6\n"


def write(root, files):
    """Write text and bytes as given, dicts as JSON, and a size as an image."""
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, tuple):
            Image.new("RGB", content, "teal").save(path)
        else:
            content = json.dumps(content) if isinstance(content, dict) else content
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def orientation(value):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = value
    return exif


def voc_object(name="cat", box=(11, 11, 30, 40), extra=""):
    corners = "".join(f"<{t}>{v}</{t}>" for t, v in zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
    return f"<object>{extra}<name>{name}</name><bndbox>{corners}</bndbox></object>"


def voc(*objects, size=SIZE, filename=""):
    size = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>{filename}</filename>{size}{''.join(objects) or voc_object()}</annotation>"


def coco(file_name="a.jpg", size=SIZE, **annotation):
    return {
        "images": [{"id": 0, "file_name": file_name, "width": size[0], "height": size[1]}],
        "categories": [{"id": 0, "name": "cat"}],
        "annotations": [{"id": 0, "image_id": 0, "category_id": 0, "bbox": [10, 10, 20, 30]} | annotation],
    }


def objects_of(sample):
    boxes = sample.objects.boxes.astype(float).round(2).tolist()
    return list(zip(sample.objects.labels, boxes, strict=True))


def contents(dataset):
    return {split: {s.name: objects_of(s) for s in samples} for split, samples in dataset.splits.items()}


def repairs(dataset):
    return Counter(repair.kind for repair in dataset.repairs)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
