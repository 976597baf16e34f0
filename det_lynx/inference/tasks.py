"""Tasks that are ready to run, and the fusion of their boxes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from det_lynx.data.records import Objects
from det_lynx.data.tiles import Tiling, Window, answers_for, windows
from det_lynx.detectors.protocol import Detector, Features, Prediction, Tail
from det_lynx.errors import LynxError
from det_lynx.evaluation.mistakes import confident
from det_lynx.inference.selection import select, suppress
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

    @torch.inference_mode()
    def run(self, features: Features) -> Prediction:
        return Prediction(*(part.cpu() for part in self.tail.predict(features)))

    def detections(self, predictions: Mapping[Window, Prediction], size: Size) -> Objects:
        """Everything found in an image, however faint, from the prediction for each of its windows."""
        thresholds = torch.tensor(list(self.thresholds.values()))
        parts = [
            self._place(*select(one, thresholds, vote=self.vote), window, size)
            for window, one in predictions.items()
        ]
        return _merge(parts, size)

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


def fuse(found: Mapping[Task, Objects], size: Size, threshold: float | None) -> Objects:
    """One image's boxes from all tasks, best first. With no `threshold`, each task applies its own.

    Only boxes of one class compete, so a "worker" box does not erase the "person" box under it.
    """
    parts = [
        confident(objects, task.thresholds if threshold is None else dict.fromkeys(task.classes, threshold))
        for task, objects in found.items()
    ]
    return _merge(parts, size, Counter(name for task in found for name in task.classes))


def _merge(parts: Sequence[Objects], size: Size, finders: Mapping[str, int] | None = None) -> Objects:
    """NMS across parts, for the classes that more than one of them looks for. By default, all do."""
    objects = Objects.join(parts)
    shared = np.array([(finders[label] if finders else len(parts)) > 1 for label in objects.labels], bool)
    contested = objects.take(shared)
    if len(contested):
        classes = np.unique(contested.labels, return_inverse=True)[1]
        fractions = contested.scaled(1 / size[0], 1 / size[1]).boxes
        kept = suppress(*map(torch.from_numpy, (fractions, contested.scores, classes))).numpy()
        objects = Objects.join([objects.take(~shared), contested.take(kept)])
    return objects.take(np.argsort(-objects.scores, kind="stable"))
