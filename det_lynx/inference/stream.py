"""Running tasks over any number of frames in constant memory, with one pass of each trunk for all tasks."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import torch

from det_lynx.backbones.identity import stretched
from det_lynx.data.media.frames import Frame, Unreadable
from det_lynx.data.records import Objects
from det_lynx.data.tiles import Window
from det_lynx.inference.looks import FreshLook
from det_lynx.inference.pipeline import Pipeline, needs_of
from det_lynx.inference.suppression import Detections
from det_lynx.inference.tasks import Task
from det_lynx.prefetch import prefetched


class _View(NamedTuple):
    window: Window
    look: FreshLook
    tasks: list[Task]


def detect(
    pipeline: Pipeline, frames: Iterable[Frame | Unreadable], threshold: float | None
) -> Iterator[tuple[Frame | Unreadable, Objects]]:
    """Each frame with its objects, in order. An unreadable one has none."""
    batch_size = next(iter(pipeline.needs)).runtime.batch_size
    found: dict[Window, dict[Task, Detections]] = {}
    for batch in batched(prefetched(_views_then_frame(pipeline, frames), batch_size + 2), 2 * batch_size):
        _run_trunks(pipeline, [item for item in batch if isinstance(item, _View)])
        for item in batch:
            if isinstance(item, _View):
                found[item.window] = pipeline.view(item.look, item.tasks, threshold)
            elif isinstance(item, Unreadable):
                yield item, Objects.of()
            else:
                yield item, pipeline.image(found, item.image.size)
                found = {}


def _run_trunks(pipeline: Pipeline, views: Sequence[_View]) -> None:
    for source, needs in pipeline.needs.items():
        looks = [view.look for view in views if source in needs_of(view.tasks)]
        pixels = [look.pixels(source.identity.preprocessing.size).numpy() for look in looks]
        for look, features in zip(looks, source.trunk(pixels, needs), strict=True):
            look.computed[source] = features


def _views_then_frame(
    pipeline: Pipeline, frames: Iterable[Frame | Unreadable]
) -> Iterator[_View | Frame | Unreadable]:
    """Tiles come one at a time, so that a huge image's are never in memory together."""
    for frame in frames:
        if isinstance(frame, Frame):
            for window, tasks in pipeline.tasks_by_window(frame.image.size).items():
                part, sizes = window.of(frame.image), {size for task in tasks for size in task.sizes}
                pixels = {size: torch.from_numpy(stretched(part, size)) for size in sizes}
                yield _View(window, FreshLook(pixels), tasks)
        yield frame
