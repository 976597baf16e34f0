"""Running tasks over any number of frames in constant memory, with one trunk pass for all tasks."""

from collections.abc import Callable, Iterable, Iterator
from itertools import batched
from typing import NamedTuple

import torch
from torch import Tensor

from det_lynx.backbones.identity import Pixels, Preprocessing
from det_lynx.backbones.trunk import Features
from det_lynx.data.media.frames import Frame, Unreadable
from det_lynx.data.records import Objects
from det_lynx.data.tiles import Window
from det_lynx.inference.networks import Networks
from det_lynx.inference.pipeline import Pipeline
from det_lynx.inference.suppression import Detections
from det_lynx.inference.tasks import Task
from det_lynx.prefetch import prefetched
from det_lynx.proposers.protocol import Proposals


class FreshLook(NamedTuple):
    """A view whose every answer is computed when it is asked for."""

    pixels: Tensor
    features: Features
    describer: Callable[[Tensor, Tensor], Tensor]

    def proposals(self, task: Task) -> Proposals:
        return task.propose(self.features)

    def describe(self, boxes: Tensor) -> Tensor:
        return self.describer(self.pixels, boxes)


class _View(NamedTuple):
    window: Window
    pixels: Pixels
    tasks: list[Task]


def detect(
    networks: Networks, pipeline: Pipeline, frames: Iterable[Frame | Unreadable], threshold: float | None
) -> Iterator[tuple[Frame | Unreadable, Objects]]:
    """Each frame with its objects, in order. An unreadable one has none."""
    proposer, batch_size = networks.proposer, networks.proposer.runtime.batch_size
    found: dict[Window, dict[Task, Detections]] = {}
    items = prefetched(_views_then_frame(proposer.identity.preprocessing, pipeline, frames), batch_size + 2)
    for batch in batched(items, 2 * batch_size):
        features = iter(
            proposer.trunk([item.pixels for item in batch if isinstance(item, _View)], pipeline.needs)
        )
        for item in batch:
            if isinstance(item, _View):
                look = FreshLook(torch.from_numpy(item.pixels), next(features), networks.describe)
                found[item.window] = pipeline.view(look, item.tasks, threshold)
            elif isinstance(item, Unreadable):
                yield item, Objects.of()
            else:
                yield item, pipeline.image(found, item.image.size)
                found = {}


def _views_then_frame(
    preprocessing: Preprocessing, pipeline: Pipeline, frames: Iterable[Frame | Unreadable]
) -> Iterator[_View | Frame | Unreadable]:
    """Tiles come one at a time, so that a huge image's are never in memory together."""
    for frame in frames:
        if isinstance(frame, Frame):
            for window, tasks in pipeline.tasks_by_window(frame.image.size).items():
                yield _View(window, preprocessing.pixels(frame.image.crop(window)), tasks)
        yield frame
