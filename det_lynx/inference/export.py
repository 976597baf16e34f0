"""The trunk and every task as one ONNX graph. It is traced from the code that `predict` runs."""

import json
from pathlib import Path

import torch
from torch import Tensor, nn

from det_lynx.backbones.graphs import traced
from det_lynx.detectors.protocol import Detector
from det_lynx.errors import LynxError
from det_lynx.files import write_atomically
from det_lynx.inference.ensemble import Ensemble
from det_lynx.inference.selection import MOST_PAIRS, merge
from det_lynx.progress import log


class _Graph(nn.Module):
    def __init__(self, detector: Detector, ensemble: Ensemble, threshold: float | None) -> None:
        super().__init__()
        self._ensemble, self._threshold = ensemble, threshold
        self._trunk = detector.traceable_trunk(ensemble.needs)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Bytes (S, S, 3) to boxes (n, 4) in fractions of the image, scores (n,) and classes (n,)."""
        ensemble = self._ensemble
        features = self._trunk(image)
        predictions = ensemble.reconcile({task: task.run(features) for task in ensemble.tasks}, features)
        parts = []
        for task, prediction in predictions.items():
            boxes, scores, classes = task.select(prediction)
            floors = torch.tensor(list(task.floors(self._threshold).values()))
            numbers = torch.tensor([ensemble.classes.index(name) for name in task.classes])
            kept = (scores >= floors[classes]).nonzero()[:, 0]
            torch._check(kept.shape[0] <= MOST_PAIRS)  # unbounded counts would overflow when they are added
            parts.append((boxes[kept], scores[kept], numbers[classes[kept]]))
        boxes, scores, classes = map(torch.cat, zip(*parts, strict=True))
        shared = torch.tensor([name in ensemble.shared_classes for name in ensemble.classes])
        kept = merge(boxes, scores, classes, shared[classes])
        return boxes[kept], scores[kept], classes[kept]


def export(detector: Detector, ensemble: Ensemble, out: Path, threshold: float | None) -> None:
    if tiled := [task.name for task in ensemble.tasks if task.tiling]:
        raise LynxError(
            f"{', '.join(tiled)} cannot be exported: a graph takes one look at an image, and a task that was "
            "learned on tiles needs many. Choose the others with --task."
        )
    log.info("Tracing the network, which takes about a minute.")
    _ = ensemble.rules  # worked out now, so that the graph holds their result and not the work
    size = detector.identity.preprocessing.size
    graph = traced(
        _Graph(detector, ensemble, threshold).eval(),
        [torch.zeros(size, size, 3, dtype=torch.uint8)],
        inputs=["image"],
        outputs=["boxes", "scores", "classes"],
        metadata={"classes": json.dumps(ensemble.classes)},
    )
    write_atomically(out, graph)
