"""The rectangle controls of a project's labelling interface, and results in the form that they show."""

from dataclasses import dataclass
from typing import Any, Self
from xml.etree.ElementTree import Element, ParseError

from defusedxml.ElementTree import fromstring

from det_lynx.server.refusals import Refusal
from det_lynx.server.schema import Options
from det_lynx.workflows.result import Result

MAX_CONTROLS = 8  # each costs a pass of the model


@dataclass(frozen=True)
class Control:
    """A <RectangleLabels> tag and the <Image> that it draws on."""

    name: str
    image_name: str
    data_key: str  # where a task's data holds the image
    labels: dict[str, str]  # by class
    options: Options

    @classmethod
    def of(cls, tag: Element, image: Element) -> Self:
        labels = {}
        for label in tag.iter("Label"):
            value = label.get("value", "")
            for name in [value, *label.get("predicted_values", "").split(",")]:
                labels[name.strip()] = label.get("alias") or value
        try:
            options = Options.model_validate({"threshold": tag.get("model_score_threshold")})
        except ValueError:
            raise Refusal(422, "model_score_threshold is one score from 0 to 1.") from None
        data_key = image.get("value", "").removeprefix("$")
        return cls(tag.get("name", ""), image.get("name", ""), data_key, labels, options)

    def label_for(self, name: str) -> str | None:
        alike = (label for own, label in self.labels.items() if own.casefold() == name.casefold())
        return self.labels.get(name) or next(alike, None)

    def regions(self, result: Result) -> list[dict[str, Any]]:
        """The objects that have a label here, in percent of the image."""
        found = result.objects.scaled(100 / result.width, 100 / result.height)
        return [
            {
                "type": "rectanglelabels",
                "from_name": self.name,
                "to_name": self.image_name,
                "original_width": result.width,
                "original_height": result.height,
                "image_rotation": 0,
                "score": score,
                "value": {
                    "x": left,
                    "y": top,
                    "width": right - left,
                    "height": bottom - top,
                    "rotation": 0,
                    "rectanglelabels": [label],
                },
            }
            for name, score, (left, top, right, bottom) in zip(
                found.labels,
                found.scores.tolist(),
                found.boxes.clip(0, 100).tolist(),  # rounding can pass 100, which Label Studio refuses
                strict=True,
            )
            if (label := self.label_for(name))
        ]


def read_controls(interface: str, classes: list[str]) -> list[Control]:
    """Those that have a label for one of `classes`, of which there must be one."""
    try:
        view = fromstring(interface)
    except (ParseError, ValueError) as error:
        raise Refusal(422, f"The labelling interface is not XML that can be read: {error}") from None
    images = {tag.get("name"): tag for tag in view.iter("Image") if tag.get("value")}
    tags = [tag for tag in view.iter("RectangleLabels") if tag.get("toName") in images]
    if not 0 < len(tags) <= MAX_CONTROLS:
        raise Refusal(
            422, f"The labelling interface needs 1 to {MAX_CONTROLS} <RectangleLabels> on an <Image>."
        )
    controls = [Control.of(tag, images[tag.get("toName")]) for tag in tags]
    if useful := [control for control in controls if any(map(control.label_for, classes))]:
        return useful
    raise Refusal(422, f"No <Label> names one of the model's classes: {', '.join(classes) or 'it has none'}.")
