"""What a model found in one image, and the forms in which other tools take it."""

import io
import math
import weakref
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from PIL import Image

from det_lynx.data.extras import needing_extra
from det_lynx.data.media.frames import Frame, Unreadable
from det_lynx.data.media.images import load_image
from det_lynx.data.records import Objects
from det_lynx.errors import LynxError

if TYPE_CHECKING:
    import supervision

NOTEBOOK_SIDE = 1280  # pixels; a notebook stores every picture that it shows


class _Picture:
    """A frame's pixels. Those from a file are read again on demand, so that lists of results stay small."""

    def __init__(self, frame: Frame) -> None:
        self._video, self._index = (
            (frame.moment.clip.video, frame.moment.index) if frame.moment else (None, 0)
        )
        self._file = self._video.path if self._video else frame.path
        self._version = self._file_version()
        self._kept = None if self._file else frame.image
        self._passing: weakref.ref[Image.Image] | None = weakref.ref(frame.image)

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_passing": None}

    def load(self) -> Image.Image:
        image = self._kept or (self._passing() if self._passing else None)
        if image is not None:
            return image
        if self._file is None or self._file_version() != self._version:
            raise LynxError(f"{self._file} has changed or gone since these objects were found in it.")
        return self._video.image_at(self._index) if self._video else load_image(self._file)

    def _file_version(self) -> tuple[int, int] | None:
        status = self._file.stat() if self._file and self._file.exists() else None
        return status and (status.st_size, status.st_mtime_ns)


@dataclass(frozen=True, eq=False)
class Result:
    """What a model found in one image or video frame."""

    name: str
    width: int
    height: int
    objects: Objects
    error: str | None = None  # why the file could not be read in full; there is then no size and no object
    video: str | None = None  # the name of the frame's video or camera
    frame: int | None = None  # from 0
    time: float | None = None  # seconds since the video's first frame
    counts: Mapping[str, int] | None = None  # when tracking: each class's distinct objects so far
    classes: tuple[str, ...] = field(default=(), repr=False)  # all that were looked for
    _picture: _Picture | None = field(default=None, repr=False)

    @classmethod
    def of(cls, frame: Frame | Unreadable, objects: Objects, classes: tuple[str, ...]) -> Self:
        if isinstance(frame, Unreadable):
            return cls(frame.name, 0, 0, objects, frame.reason, classes=classes)
        result = cls(frame.name, *frame.image.size, objects, classes=classes, _picture=_Picture(frame))
        moment = frame.moment
        return (
            replace(result, video=moment.clip.name, frame=moment.index, time=moment.time)
            if moment
            else result
        )

    def image(self) -> Image.Image:
        """A copy of the upright RGB image that the boxes refer to."""
        return self._pixels().copy()

    def draw(self) -> Image.Image:
        """The image with its boxes, as `visualize` draws it."""
        from det_lynx.reporting.overlay import draw_overlay  # its fonts are slow to import

        return draw_overlay(self._pixels(), self.objects, classes=self.classes)

    def crops(self) -> list[Image.Image]:
        """For each object, every pixel that its box touches."""
        image, crops = self._pixels(), []
        for left, top, right, bottom in self.objects.boxes.tolist():
            first = np.clip([math.floor(left), math.floor(top)], 0, np.subtract(image.size, 1))
            last = np.clip([math.ceil(right), math.ceil(bottom)], first + 1, image.size)
            crops.append(image.crop((*first.tolist(), *last.tolist())))
        return crops

    def to_supervision(self) -> "supervision.Detections":
        """`class_id` indexes `classes`, and the names are in `data["class_name"]`."""
        with needing_extra("supervision", "to_supervision"):
            from supervision import Detections

        found = self.objects
        return Detections(
            xyxy=found.boxes.copy(),
            confidence=found.scores.copy(),
            class_id=np.array([self.classes.index(label) for label in found.labels], int),
            tracker_id=None if found.track_ids is None else found.track_ids.copy(),
            data={"class_name": np.array(found.labels, str)},
        )

    def _repr_jpeg_(self) -> bytes | None:
        if self._picture is None:
            return None
        overlay, encoded = self.draw(), io.BytesIO()
        overlay.thumbnail((NOTEBOOK_SIDE, NOTEBOOK_SIDE))
        overlay.save(encoded, "JPEG", quality=90, subsampling=0)
        return encoded.getvalue()

    def _pixels(self) -> Image.Image:
        if self._picture is None:
            raise LynxError(self.error or f"{self.name} has no image.")
        return self._picture.load()
