"""Following objects through a video, and counting them. trackforge's OC-SORT links the boxes."""

import math
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from trackforge import OCSORT

from det_lynx.data.boxes import Boxes, iou
from det_lynx.data.records import NO_TRACK, Objects

PATIENCE = 1.0  # seconds for which an object may be out of sight and keep its id
SIGHTINGS, WINDOW = 3, 5  # an object gets its id once it is found in so many of so many frames in a row
_MARGIN = 0.5  # of a box's size, added on each side so that a fast object overlaps its last box (C-BIoU)
_LEAST_IOU = 0.1  # between such widened boxes, for a link
_SAME_OBJECT_IOU = 0.5  # between a box of a new class and the last box of an object that has just vanished
_HIGHEST_FPS = 240.0  # some files state their clock's rate, such as 90,000, as their frame rate


@dataclass(eq=False)
class _Track:
    """One object in the world, whose class the detector may get wrong now and then."""

    box: Boxes  # (4,) where it was last found
    sightings: deque[int] = field(default_factory=lambda: deque(maxlen=SIGHTINGS))  # the last frames' numbers
    id: int = NO_TRACK
    votes: Counter[str] = field(default_factory=Counter)


class Tracker:
    """Gives the objects of one video their ids, and counts them.

    `link` each frame in turn, and `label` it then or up to `WINDOW` frames later. The later, the more of an
    object's first boxes get its id.
    """

    def __init__(self, fps: float, ids: Iterator[int]) -> None:
        self._fps, self._ids = min(fps, _HIGHEST_FPS), ids
        self._patience = max(WINDOW, math.ceil(PATIENCE * self._fps))  # in steps, each 1 / fps long
        self._trackers: dict[str, OCSORT] = {}  # one a class, so that "worker" never takes over "person"
        self._tracks: dict[tuple[str, int], _Track] = {}  # by class and that tracker's id
        self._frame, self._time = 0, 0.0
        self._counts: Counter[str] = Counter()

    @property
    def counts(self) -> dict[str, int]:
        """The objects labelled so far, each under the class that it was given most often."""
        return dict(sorted((+self._counts).items()))

    def link(self, objects: Objects, time: float) -> dict[int, _Track]:
        """The track of each of these objects, by row."""
        # Motion is per step, so frames that a camera dropped are stepped through. They alone end no track.
        skipped = min(round((time - self._time) * self._fps) - 1, self._patience // 2)
        self._frame, self._time = self._frame + 1, time
        keys = self._keys(objects, skipped)
        found: dict[int, _Track] = {}
        for row in sorted(keys, key=lambda row: (keys[row] not in self._tracks, -objects.scores[row])):
            track = self._tracks.get(keys[row]) or self._renamed(objects.boxes[row], objects.labels[row])
            if track is None or track.sightings[-1] == self._frame:
                track = _Track(objects.boxes[row])
            track.box = objects.boxes[row]
            track.sightings.append(self._frame)
            is_steady = len(track.sightings) == SIGHTINGS and self._frame - track.sightings[0] < WINDOW
            if track.id == NO_TRACK and is_steady:
                track.id = next(self._ids)
            self._tracks[keys[row]] = found[row] = track
        oldest = self._frame - self._patience
        self._tracks = {key: track for key, track in self._tracks.items() if track.sightings[-1] >= oldest}
        return found

    def label(self, objects: Objects, tracks: dict[int, _Track]) -> Objects:
        ids = np.full(len(objects), NO_TRACK, np.int64)
        for row, track in tracks.items():
            if track.id != NO_TRACK:
                ids[row] = track.id
                self._counts.subtract(name for name, _ in track.votes.most_common(1))
                track.votes[objects.labels[row]] += 1
                self._counts.update(name for name, _ in track.votes.most_common(1))
        return replace(objects, track_ids=ids)

    def _keys(self, objects: Objects, skipped: int) -> dict[int, tuple[str, int]]:
        sizes = (objects.boxes[:, 2:] - objects.boxes[:, :2]).clip(min=1)
        widened = np.hstack([objects.boxes[:, :2] - _MARGIN * sizes, (1 + 2 * _MARGIN) * sizes]).tolist()
        rows_of: dict[str, list[int]] = {name: [] for name in self._trackers}
        for row, name in enumerate(objects.labels):
            rows_of.setdefault(name, []).append(row)
        keys = {}
        for name, rows in rows_of.items():
            if name not in self._trackers:
                self._trackers[name] = OCSORT(max_age=self._patience, min_hits=1, iou_threshold=_LEAST_IOU)
            for _ in range(skipped):
                self._trackers[name].update([])
            # Each box has passed its class's own threshold, so none is doubtful: all score 1.
            for number, *_, index in self._trackers[name].update([(widened[row], 1.0, 0) for row in rows]):
                if index is not None:
                    keys[rows[index]] = name, number
        return keys

    def _renamed(self, box: Boxes, name: str) -> _Track | None:
        """The track that was here a moment ago under another class's name, and is not found under it now."""
        missing = [
            track
            for (its_name, _), track in self._tracks.items()
            if its_name != name and 0 < self._frame - track.sightings[-1] < WINDOW
        ]
        overlaps = iou(box[None], np.array([track.box for track in missing]).reshape(-1, 4))[0]
        return missing[overlaps.argmax()] if overlaps.max(initial=0) > _SAME_OBJECT_IOU else None
