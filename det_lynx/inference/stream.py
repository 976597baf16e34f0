"""Running tasks over any number of frames in constant memory, with one trunk pass for all tasks."""

from collections.abc import Iterable, Iterator
from itertools import batched
from typing import NamedTuple

from det_lynx.backbones.identity import Pixels
from det_lynx.data.media.sources import Frame, Unreadable
from det_lynx.data.records import Objects
from det_lynx.data.tiles import Window
from det_lynx.detectors.protocol import Detector, Prediction
from det_lynx.inference.ensemble import Ensemble
from det_lynx.inference.tasks import Task
from det_lynx.prefetch import prefetched


class _Look(NamedTuple):
    window: Window
    pixels: Pixels
    tasks: list[Task]


def detect(
    detector: Detector, ensemble: Ensemble, frames: Iterable[Frame | Unreadable], threshold: float | None
) -> Iterator[tuple[Frame | Unreadable, Objects]]:
    """Each frame with its fused boxes, in order. An unreadable one has none."""
    tasks, needs, batch_size = ensemble.tasks, ensemble.needs, detector.runtime.batch_size
    predictions: dict[Task, dict[Window, Prediction]] = {task: {} for task in tasks}
    items = prefetched(_looks_then_frame(detector, ensemble, frames), batch_size + 2)
    for batch in batched(items, 2 * batch_size):
        features = iter(detector.trunk([item.pixels for item in batch if isinstance(item, _Look)], needs))
        for item in batch:
            if isinstance(item, _Look):
                seen = next(features)
                alone = {task: task.run(seen) for task in item.tasks}
                for task, one in ensemble.reconcile(alone, seen).items():
                    predictions[task][item.window] = one
            elif isinstance(item, Unreadable):
                yield item, Objects.of()
            else:
                size = item.image.size
                found = {task: task.detections(predictions[task], size) for task in tasks}
                predictions = {task: {} for task in tasks}
                yield item, ensemble.fuse(found, size, threshold)


def _looks_then_frame(
    detector: Detector, ensemble: Ensemble, frames: Iterable[Frame | Unreadable]
) -> Iterator[_Look | Frame | Unreadable]:
    """Tiles come one at a time, so that a huge image's are never in memory together."""
    for frame in frames:
        if isinstance(frame, Frame):
            for window, its_tasks in ensemble.tasks_by_window(frame.image.size).items():
                yield _Look(
                    window, detector.identity.preprocessing.pixels(frame.image.crop(window)), its_tasks
                )
        yield frame
