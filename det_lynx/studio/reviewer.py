"""What next: the model looks through the folder, for images worth labelling and for labels worth a look."""

import random
from collections.abc import Sequence
from itertools import chain, zip_longest
from threading import Event

from pydantic import BaseModel

from det_lynx.errors import LynxError
from det_lynx.progress import OnProgress, log, track, watched
from det_lynx.server.refusals import Refusal
from det_lynx.studio.images import ImageFolder
from det_lynx.studio.label_store import LabelStore, count_boxes
from det_lynx.studio.labels import Box, Labels
from det_lynx.studio.suggester import Search, Suggested, Suggester, Suggestion
from det_lynx.workflows.review import suspects, worth_labelling

MOST_IMAGES = 500  # of those that remain, and of those that are done: a few minutes on a CPU


class Doubt(BaseModel):
    """A label that the model disagrees with, and what it would put there."""

    image: str
    kind: str
    labelled: Box | None
    detected: Suggestion | None
    weight: float


class Review(BaseModel):
    """The remaining images that were looked at, best first, and the doubts, strongest first."""

    order: list[str]
    checked: int  # of the images that are done
    doubts: list[Doubt]


class Reviewer:
    """Ranks the remaining images and checks the labelled ones. What it has found outlasts a cancel."""

    def __init__(self, images: ImageFolder, store: LabelStore, suggester: Suggester) -> None:
        self._images, self._store, self._suggester = images, store, suggester
        self._worth: dict[str, float] = {}
        self._doubts: dict[str, list[Doubt]] = {}

    def review(self) -> Review:
        worth, doubts = self._worth.copy(), self._doubts.copy()
        return Review(
            order=sorted(worth, key=lambda name: -worth[name]),
            checked=len(doubts),
            doubts=sorted(chain(*doubts.values()), key=lambda doubt: -doubt.weight),
        )

    def run(self, search: Search, progress: OnProgress, cancel: Event) -> None:
        if not search.key:
            raise LynxError("The model has nothing to look for yet. Add a class, or switch a task on.")
        done = self._store.done()
        boxes_of = count_boxes(done.values())
        learned = {label for task in search.tasks for label in task.classes}.intersection(boxes_of)
        remaining = [name for name in self._images.names if name not in done]
        in_turn = chain(*zip_longest(_some(remaining), _some(list(done) if learned else [])))
        self._worth, self._doubts = {}, {}
        with watched(progress, cancel):
            for name in track(list(filter(None, in_turn)), "Looking through the images"):
                try:
                    path = self._images.path(name)
                    found = self._suggester.submit(path, search).result()
                except Refusal:  # it has left the folder since the review began
                    continue
                except (LynxError, FileNotFoundError) as error:
                    if str(path) not in str(error):  # the model's fault, which no other image would escape
                        raise
                    log.warning("%s", error)
                    continue
                if name in done:
                    self._doubts[name] = _doubts(name, done[name].labels, found, learned)
                else:
                    self._worth[name] = worth_labelling(*found, boxes_of)


def _some(names: Sequence[str]) -> list[str]:
    """Other ones each time, so that a large folder is covered in the end."""
    return random.sample(names, min(len(names), MOST_IMAGES))


def _doubts(name: str, labels: Labels, found: Suggested, classes: set[str]) -> list[Doubt]:
    listed = found.listed()
    return [
        Doubt(
            image=name,
            kind=one.kind,
            labelled=None if one.labelled is None else labels.boxes[one.labelled],
            detected=None if one.detected is None else listed[one.detected],
            weight=one.weight,
        )
        for one in suspects(labels.objects(), *found, classes)
    ]
