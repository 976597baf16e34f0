"""Tasks that are ready to run, and the fusion of their boxes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Self

import torch

from det_lynx.backbones.trunk import Features
from det_lynx.data.records import Objects
from det_lynx.data.tiles import Tiling, Window, answers_for, windows
from det_lynx.detectors.protocol import Detector, Prediction, Tail
from det_lynx.errors import LynxError
from det_lynx.inference.selection import merge, select
from det_lynx.store.task_file import TaskFile

PROMPT_THRESHOLD = 0.1  # the base's scores run low, and a prompt has no images to choose a threshold on

Size = tuple[int, int]  # an image's width and height


@dataclass(frozen=True, eq=False)
class Task:
    name: str
    prompts: Mapping[str, str]  # by class, in the tail's order
    thresholds: Mapping[str, float]  # likewise
    tail: Tail
    tiling: Tiling | None = None
    vote: bool = False

    @classmethod
    def load(cls, detector: Detector, file: TaskFile) -> Self:
        info = file.info
        try:
            tail = detector.stored_tail(len(info.classes), info, file.tensors)
        except ValueError as error:
            raise LynxError(f"The task {info.name!r} is damaged: {error}") from error
        prompts = dict(zip(info.classes, info.prompts, strict=True))
        thresholds = dict(zip(info.classes, info.thresholds, strict=True))
        return cls(info.name, prompts, thresholds, tail, info.tiling, info.head.vote)

    @classmethod
    def zero_shot(
        cls, detector: Detector, name: str, prompts: Mapping[str, str], *, truncate: bool = True
    ) -> Self:
        """The base as it is published, with plain NMS, asked for each class by its prompt."""
        tail = detector.prompt_tail(list(prompts.values()), truncate=truncate)
        return cls(name, prompts, dict.fromkeys(prompts, PROMPT_THRESHOLD), tail)

    @property
    def classes(self) -> list[str]:
        return list(self.thresholds)

    def windows(self, size: Size) -> list[Window]:
        return windows(*size, self.tiling)

    def floors(self, threshold: float | None) -> Mapping[str, float]:
        """The lowest score kept for each class: `threshold`, or else the class's own."""
        return self.thresholds if threshold is None else dict.fromkeys(self.thresholds, threshold)

    @torch.no_grad()
    def run(self, features: Features) -> Prediction:
        boxes, scores, patches = self.tail.predict(features)
        return Prediction(boxes.cpu(), scores.cpu(), None if patches is None else patches.cpu())

    def select(self, prediction: Prediction) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        return select(prediction, torch.tensor(list(self.thresholds.values())), vote=self.vote)

    def detections(self, predictions: Mapping[Window, Prediction], size: Size) -> Objects:
        """Everything found in an image, however faint, from the prediction for each of its windows."""
        parts = [self._place(*self.select(one), window, size) for window, one in predictions.items()]
        return merged(Objects.join(parts), size, self.thresholds) if len(parts) > 1 else parts[0]

    def unfiltered(self, predictions: Mapping[Window, Prediction], size: Size) -> Objects:
        """Every predicted box before NMS, with its best class."""
        return Objects.join(
            [self._place(one.boxes, *one.scores.max(1), window, size) for window, one in predictions.items()]
        )

    def _place(
        self, boxes: torch.Tensor, scores: torch.Tensor, classes: torch.Tensor, window: Window, size: Size
    ) -> Objects:
        names = self.classes
        in_pixels = boxes.numpy().clip(0, 1) * window.extent + window.origin
        found = Objects.of(in_pixels, [names[index] for index in classes.tolist()], scores=scores.numpy())
        return found.take(answers_for(found.boxes, window, *size, self.tiling))


def merged(objects: Objects, size: Size, contested: Collection[str]) -> Objects:
    """Best first, after NMS within each of the `contested` classes, which were looked for more than once."""
    numbers = {name: number for number, name in enumerate(contested)}
    classes = torch.tensor([numbers.get(label, -1) for label in objects.labels], dtype=torch.long)
    fractions = objects.scaled(1 / size[0], 1 / size[1]).boxes
    kept = merge(torch.from_numpy(fractions), torch.from_numpy(objects.scores), classes, classes >= 0)
    return objects.take(kept.numpy())
