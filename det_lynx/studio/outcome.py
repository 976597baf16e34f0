"""What a lesson changed for each class, as the page tells it."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, Self

from pydantic import BaseModel

from det_lynx.data.records import Objects
from det_lynx.evaluation.mistakes import Confusion, confident, tally
from det_lynx.studio.suggester import Suggested

if TYPE_CHECKING:
    from det_lynx.workflows.lesson import ClassOutcome

type Action = Literal["created", "relearned", "updated", "declined", "undone"]


def confusion_of(images: Iterable[tuple[Objects, Suggested]]) -> Confusion:
    """Of the suggestions that the page shows, against each image's labels."""
    return sum((tally(truth, confident(*found)).confusion for truth, found in images), Counter())


class Showing(BaseModel):
    """How a class does at one time."""

    found: int  # of its boxes in the images that were checked
    false: int
    ap: float | None  # in percent, where enough images were held out to tell

    @classmethod
    def of(cls, name: str, confusion: Confusion, ap: float | None) -> Self:
        false = sum(count for (true, said), count in confusion.items() if said == name != true)
        return cls(found=confusion[name, name], false=false, ap=ap)


class ClassChange(BaseModel):
    """One class, before the lesson and after it."""

    name: str
    checked_boxes: int
    has_too_few_boxes: bool
    before: Showing
    after: Showing

    @classmethod
    def of(cls, outcome: "ClassOutcome", boxes: int, before: Confusion, after: Confusion) -> Self:
        return cls(
            name=outcome.name,
            checked_boxes=boxes,
            has_too_few_boxes=outcome.has_too_few_boxes,
            before=Showing.of(outcome.name, before, outcome.ap_before),
            after=Showing.of(outcome.name, after, outcome.ap_after),
        )


class Outcome(BaseModel):
    """What the last press of Learn did."""

    task: str
    action: Action
    images: int
    scored_images: int  # held out
    checked_images: int  # of the new ones, most of which it has now learned from
    classes: list[ClassChange]
