"""The frames of a video that CVAT has labelled: the images that it exports, or else the video itself."""

import io
import re
from bisect import bisect_left, bisect_right
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from det_lynx.data.formats.builder import Label
from det_lynx.data.formats.node import Node
from det_lynx.data.formats.readers.collection import Document
from det_lynx.data.formats.shapes import Point
from det_lynx.data.media.frames import Unreadable
from det_lynx.data.media.sources import is_video, open_source
from det_lynx.data.paths import entries_of, folded, without_image_suffix
from det_lynx.errors import LynxError

_FRAME = re.compile(r"frame_(\d{1,9})")


class Labelled(NamedTuple):
    """What the file says of one frame."""

    place: Node
    size: Point
    labels: list[Label]


def frame_number(name: str) -> int | None:
    match = _FRAME.fullmatch(folded(without_image_suffix(name)))
    return int(match[1]) if match else None


class Frames:
    """The frames that one XML file speaks of."""

    def __init__(self, root: Element, document: Document) -> None:
        self._document, self._tasks = document, root.findall("meta/project/tasks/task")
        facts = {element.tag: (element.text or "").strip() for element in root.iterfind("meta//*")}
        self._facts = Node(facts, f"{document.file}, <meta>")
        self.subset = facts.get("subset", "") if len(self._tasks) < 2 else ""

    @property
    def come_from_video(self) -> bool:
        return not self._images and self._video is not None

    def between(self, start: int, end: int) -> list[int]:
        """The frames that have an image, without these two."""
        return self._numbers[bisect_right(self._numbers, start) : bisect_left(self._numbers, end)]

    def add(self, labels: dict[int, list[Label]]) -> None:
        """Every exported frame or, from a video, the frames that have a shape."""
        document, size = self._document, self._facts.size()
        if len(self._tasks) > 1:
            raise LynxError(
                f"{document.file}: its tracks do not say which image each frame is. Export the project as "
                '"CVAT for images", or each task alone.'
            )

        def place(frame: int) -> Node:
            return Node({}, f"{document.file}, frame {frame}")

        if self.come_from_video:
            self.add_from_video(
                {frame: Labelled(place(frame), size, boxes) for frame, boxes in labels.items()}
            )
            return
        for frame in (frame for frame, boxes in labels.items() if boxes and frame not in self._images):
            raise place(frame).error(
                f"the image frame_{frame:06} is missing. Export with images, put the video beside the file, "
                'or export a task of photos as "CVAT for images"'
            )
        first, last = self._facts["start_frame"].number(0), self._facts["stop_frame"].number(float("inf"))
        for frame in self._numbers:
            if first <= frame <= last or labels.get(frame):
                picture = document.at(self._images[frame], place(frame), self.subset)
                document.add(document.checked(picture, size), labels.get(frame, []))

    def add_from_video(self, labelled: dict[int, Labelled]) -> None:
        if not labelled or self._video is None:
            return
        document, left = self._document, dict(labelled)
        document.note("frames taken from the video", self._video)
        for number, frame in enumerate(open_source(self._video)):
            if isinstance(frame, Unreadable):
                raise LynxError(frame.reason)
            if found := left.pop(number, None):
                frame.image.save(encoded := io.BytesIO(), "JPEG", quality=95)
                picture = document.kept(
                    f"frame_{number:06}.jpg", encoded.getvalue(), found.place, self.subset
                )
                document.add(document.checked(picture, found.size), found.labels)
            if not left:
                return
        raise left[min(left)].place.error(f"{self._video} ends before this frame")

    @cached_property
    def _images(self) -> dict[int, Path]:
        for folder in self._document.image_folders(self.subset or "default"):
            numbered = ((frame_number(file.name), file) for file in entries_of(folder))
            if images := {number: file for number, file in numbered if number is not None}:
                return images
        return {}

    @cached_property
    def _numbers(self) -> list[int]:
        return sorted(self._images)

    @cached_property
    def _video(self) -> Path | None:
        """The one that the file names, or the only one."""
        folders = self._document.image_folders(self.subset)
        videos = {file for folder in folders for file in entries_of(folder) if is_video(file)}
        named = {file for file in videos if folded(file.name) == folded(self._facts["source"].value or "")}
        return min(named or videos) if len(named or videos) == 1 else None
