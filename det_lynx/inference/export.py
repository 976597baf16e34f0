"""The networks and every task as one ONNX graph. It is traced from the pipeline that `predict` runs."""

import json
from collections.abc import Mapping
from pathlib import Path

import torch
import torch.nn.functional as F
import torchvision  # noqa: F401 - it tells the exporter what NMS returns
from torch import Tensor, nn

from det_lynx.backbones.graphs import traced
from det_lynx.data.tiles import Window
from det_lynx.errors import LynxError
from det_lynx.files import write_atomically
from det_lynx.inference.looks import FreshLook
from det_lynx.inference.pipeline import Pipeline, needs_of
from det_lynx.inference.tasks import Size
from det_lynx.progress import log
from det_lynx.proposers.dense.detector import Dense
from det_lynx.verifier.describer import CropDescriber, Describe, Describer

MOST_WINDOWS = 100  # each adds its own copy of the heads' steps to the graph


class _TracedLook(FreshLook):
    def __init__(self, pixels: Mapping[int, Tensor], crops: Mapping[Describer, Describe]) -> None:
        super().__init__(pixels)
        self._crops = crops

    def describe(self, describer: Describer, boxes: Tensor) -> Tensor:
        if describer in self._crops:
            return self._crops[describer](self.pixels(describer.size), boxes)
        return describer(self, boxes)


class _Graph(nn.Module):
    def __init__(self, pipeline: Pipeline, size: Size, threshold: float | None) -> None:
        super().__init__()
        self._pipeline, self._size, self._threshold = pipeline, size, threshold
        self._trunks = {source: source.traceable_trunk(needs) for source, needs in pipeline.needs.items()}
        describers = {task.describer for task in pipeline.tasks}
        self._crops: dict[Describer, Describe] = {
            one: one.network.traceable() for one in describers if isinstance(one, CropDescriber)
        }
        self._windows = pipeline.tasks_by_window(size)
        self._sizes = {
            window: {side for task in tasks for side in task.sizes} for window, tasks in self._windows.items()
        }
        pairs = {(old, new) for window, sides in self._sizes.items() for old in window.size for new in sides}
        self._bicubic = {(old, new): _bicubic(old, new) for old, new in pairs if old != new}

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """Bytes (H, W, 3) to boxes (n, 4) in fractions of the image, scores (n,) and classes (n,)."""
        looks = {
            window: _TracedLook({side: self._stretched(image, window, side) for side in sides}, self._crops)
            for window, sides in self._sizes.items()
        }
        for source, trunk in self._trunks.items():
            own = [look for window, look in looks.items() if source in needs_of(self._windows[window])]
            pixels = torch.stack([look.pixels(source.identity.preprocessing.size) for look in own])
            for look, features in zip(own, trunk(pixels), strict=True):
                look.computed[source] = features
        views = {
            window: self._pipeline.view(look, self._windows[window], self._threshold)
            for window, look in looks.items()
        }
        return tuple(self._pipeline.whole(views, self._size))

    def _stretched(self, image: Tensor, window: Window, side: int) -> Tensor:
        """As Pillow does it: across and then down, with bytes after each."""
        part = image[window.top : window.bottom, window.left : window.right]
        for axis, length in zip((1, 0), window.size, strict=True):
            if length != side:
                resampled = part.movedim(axis, -1).float() @ self._bicubic[length, side]
                part = (resampled + 0.5).clamp(0, 255).floor().byte().movedim(-1, axis)
        return part


def _bicubic(old: int, new: int) -> Tensor:
    """The weights (old, new) of a resampling. Engines differ in their own antialiasing, or have none."""
    return F.interpolate(torch.eye(old)[None, None], (old, new), mode="bicubic", antialias=True)[0, 0]


def export(pipeline: Pipeline, out: Path, threshold: float | None, size: Size | None) -> Size:
    """Returns the size of the images that the graph takes. By default, that is the largest trunk's."""
    for task in pipeline.tasks:
        if task.tiling and not all(isinstance(branch.source, Dense) for branch in task.branches):
            raise LynxError(
                f"{task.name} cannot be exported as it is: it was learned on tiles, and the base is too slow "
                "to look at them all in one graph. Add --fast, or choose the other tasks with --task."
            )
    side = max(side for task in pipeline.tasks for side in task.sizes)
    width, height = size = size or (side, side)
    if (windows := len(pipeline.tasks_by_window(size))) > MOST_WINDOWS:
        raise LynxError(
            f"{width} × {height} px is {windows - 1} tiles, and a graph holds under {MOST_WINDOWS}."
        )
    module = _Graph(pipeline, size, threshold).eval()
    log.info("Tracing the network, which takes about a minute.")
    graph = traced(
        module,
        [torch.zeros(height, width, 3, dtype=torch.uint8)],
        inputs=["image"],
        outputs=["boxes", "scores", "classes"],
        metadata={"classes": json.dumps(pipeline.classes)},
        compact=all(isinstance(source, Dense) for source in pipeline.needs),
        rewritten=False,
    )
    write_atomically(out, graph)
    return size
