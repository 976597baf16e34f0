"""How each version of a task came about. A record holds no path, user name or image."""

import json
import os
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from importlib.metadata import version as release_of
from typing import Literal, Self

from pydantic import AwareDatetime, BaseModel, NonNegativeInt, PositiveInt

from det_lynx.config import LearnConfig, Settings

Action = Literal["learned", "updated", "edited"]
Setting = bool | int | float | str

MOST_VERSIONS = 16
MOST_BYTES = 8000  # of all the records as JSON
NOT_RECORDED = ("base", "prompts", "runtime")  # at any depth: stored elsewhere in the file, or the machine's


class Score(Settings):
    """mAP50 in percent on validation images, and its 95% interval."""

    map50: float
    images: PositiveInt
    interval: tuple[float, float]


class Version(Settings):
    """One change to a task."""

    number: PositiveInt
    action: Action
    time: AwareDatetime
    images: NonNegativeInt  # that this change trained on
    boxes: NonNegativeInt
    settings: dict[str, Setting]  # those that are not the release's defaults, by their dotted keys
    release: str
    score: Score | None

    @classmethod
    def after(
        cls,
        earlier: Sequence["Version"],
        action: Action,
        *,
        images: int,
        boxes: int,
        config: LearnConfig | None,
        score: Score | None,
    ) -> Self:
        # A task that has no record was still learned once.
        last = earlier[-1].number if earlier else int(action != "learned")
        defaults = dict(_dotted(LearnConfig()))
        given = dict(_dotted(config)) if config else defaults
        return cls(
            number=last + 1,
            action=action,
            time=_now(),
            images=images,
            boxes=boxes,
            settings={key: given[key] for key in defaults if given.get(key, defaults[key]) != defaults[key]},
            release=release_of("det-lynx"),
            score=score,
        )


def bounded(versions: Sequence[Version]) -> tuple[Version, ...]:
    """The first version, and as many of the latest as there is room for."""
    kept = list(versions)
    while len(kept) > 2 and (len(kept) > MOST_VERSIONS or _size(kept) > MOST_BYTES):
        del kept[1]
    return tuple(kept)


def _size(versions: Sequence[Version]) -> int:
    return len(json.dumps([one.model_dump(mode="json") for one in versions]))


def _dotted(settings: BaseModel, prefix: str = "") -> Iterator[tuple[str, Setting]]:
    for key, value in settings:
        if key in NOT_RECORDED:
            continue
        if isinstance(value, BaseModel):
            yield from _dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value if isinstance(value, Setting) else json.dumps(value, default=str)


def _now() -> datetime:
    """SOURCE_DATE_EPOCH stands in for the clock where equal tasks must be equal files."""
    fixed = os.environ.get("SOURCE_DATE_EPOCH", "")
    if fixed.isdecimal() and len(fixed) <= 11:
        return datetime.fromtimestamp(int(fixed), UTC)
    return datetime.now(UTC).replace(microsecond=0)
