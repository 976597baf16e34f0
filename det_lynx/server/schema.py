"""The wire format."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field

from det_lynx.server.limits import MAX_PROMPT_LENGTH, MAX_PROMPTS
from det_lynx.workflows.result import Result


class Options(BaseModel):
    """What to look for."""

    model_config = ConfigDict(extra="forbid")  # a misspelt parameter would otherwise be passed over

    tasks: list[str] = Field(default=[], description="Run these tasks only. By default, all run.")
    prompts: list[Annotated[str, Field(min_length=1, max_length=MAX_PROMPT_LENGTH)]] = Field(
        default=[], max_length=MAX_PROMPTS, description="Also find these, unlearned."
    )
    threshold: float | None = Field(
        default=None, ge=0, le=1, description="The lowest score kept, in place of each class's own."
    )


class Size(BaseModel):
    """The upright image's size, in pixels."""

    width: int
    height: int


class Prediction(BaseModel):
    """One object, in pixels of the upright image."""

    x: float = Field(description="The centre's distance from the left edge.")
    y: float = Field(description="The centre's distance from the top edge.")
    width: float
    height: float
    label: str = Field(serialization_alias="class")
    class_id: int = Field(description="The class's place among those that this request looked for.")
    confidence: float


class Detections(BaseModel):
    """What was found in one image, best first."""

    image: Size
    predictions: list[Prediction]

    @classmethod
    def of(cls, result: Result) -> Self:
        # From the result itself: a list of tasks read before or after it may be another.
        numbers = {name: number for number, name in enumerate(result.classes)}
        found = result.objects
        predictions = [
            Prediction(
                x=(left + right) / 2,
                y=(top + bottom) / 2,
                width=right - left,
                height=bottom - top,
                label=label,
                class_id=numbers[label],
                confidence=score,
            )
            for label, score, (left, top, right, bottom) in zip(
                found.labels, found.scores.tolist(), found.boxes.tolist(), strict=True
            )
        ]
        return cls(image=Size(width=result.width, height=result.height), predictions=predictions)


class Task(BaseModel):
    """A task that the model has now."""

    name: str
    classes: list[str]


class Tasks(BaseModel):
    """The model's tasks, in the order of their names."""

    tasks: list[Task]


class Status(BaseModel):
    """The answer to a probe that passes."""

    status: str = "ok"
