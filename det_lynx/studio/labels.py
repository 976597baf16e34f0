"""One image's labels, and their form on disk, which is LabelMe's."""

import json
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from det_lynx.data.formats.parsing import to_class_name
from det_lynx.data.formats.shapes import around
from det_lynx.data.records import Objects
from det_lynx.errors import LynxError

MOST_BOXES = 10_000  # in one image
_LABELME_VERSION = "5.0.0"  # of the layout. LabelMe warns of a file that gives none.

type Document = dict[str, Any]
type Corners = tuple[float, float, float, float]


def _class_name(text: str) -> str:
    if not text.strip():
        raise ValueError("a class needs a name")
    return to_class_name(text, "A class")


ClassName = Annotated[str, AfterValidator(_class_name)]


class Box(BaseModel):
    """One object, in pixels of the upright image."""

    model_config = ConfigDict(allow_inf_nan=False)

    label: ClassName
    corners: Corners
    rest: Document = {}  # what other tools keep with the box, passed on untouched

    @classmethod
    def from_shape(cls, shape: Document) -> Self:
        rest = {key: value for key, value in shape.items() if key not in ("label", "points", "shape_type")}
        return cls(label=shape["label"], corners=around(shape["points"]), rest=rest)

    def to_shape(self) -> Document:
        points = [self.corners[:2], self.corners[2:]]
        return self.rest | {"label": self.label, "points": points, "shape_type": "rectangle"}


class Labels(BaseModel):
    """What the user has said of one image."""

    boxes: list[Box] = Field(default=[], max_length=MOST_BOXES)
    rejected: list[Box] = Field(default=[], max_length=MOST_BOXES)  # suggestions not to make again
    done: bool = False

    @classmethod
    def of(cls, objects: Objects) -> Self:
        rows = zip(objects.labels, objects.boxes.tolist(), objects.ignored, strict=True)
        boxes = [
            Box(label=label, corners=corners, rest={"difficult": True} if ignored else {})
            for label, corners, ignored in rows
        ]
        return cls(boxes=boxes, done=True)

    def objects(self) -> Objects:
        return Objects.of(
            [box.corners for box in self.boxes],
            [box.label for box in self.boxes],
            ignored=[bool(box.rest.get("difficult")) for box in self.boxes],
        )


def parse(content: bytes, file: Path, *, done: bool) -> tuple[Labels, Document]:
    """The labels, and the whole document that they are part of."""
    try:
        document = json.loads(content)
        boxes = [Box.from_shape(shape) for shape in document["shapes"] if _is_box(shape)]
        rejected = [Box.from_shape(shape) for shape in document.get("rejected", [])]
        return Labels(boxes=boxes, rejected=rejected, done=done), document
    except (ValidationError, ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise LynxError(f"{file} is damaged, so it is left as it is. Mend it or delete it.") from None


def serialise(labels: Labels, image: str, size: tuple[int, int], earlier: Document) -> bytes:
    """Whatever else the `earlier` document holds, such as polygons and flags, stays."""
    others = [shape for shape in earlier.get("shapes", []) if not _is_box(shape)]
    ours = {
        "shapes": [*(box.to_shape() for box in labels.boxes), *others],
        "rejected": [box.to_shape() for box in labels.rejected],
        "imagePath": image,
        "imageWidth": size[0],
        "imageHeight": size[1],
    }
    defaults: Document = {"version": _LABELME_VERSION, "flags": {}, "imageData": None}
    return json.dumps(defaults | earlier | ours, indent=1).encode()


def _is_box(shape: Document) -> bool:
    return shape.get("shape_type") == "rectangle"
