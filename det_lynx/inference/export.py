"""The networks and every task as one ONNX graph. It is traced from the pipeline that `predict` runs."""

import json
from pathlib import Path

import torch
from torch import Tensor, nn

from det_lynx.backbones.graphs import traced
from det_lynx.errors import LynxError
from det_lynx.files import write_atomically
from det_lynx.inference.networks import Networks
from det_lynx.inference.pipeline import Pipeline, fused
from det_lynx.inference.stream import FreshLook
from det_lynx.progress import log


class _Graph(nn.Module):
    def __init__(self, networks: Networks, pipeline: Pipeline, threshold: float | None) -> None:
        super().__init__()
        self._pipeline, self._threshold = pipeline, threshold
        self._trunk = networks.proposer.traceable_trunk(pipeline.needs)
        is_verified = any(task.verifier for task in pipeline.tasks)
        self._describe = networks.describer().traceable() if is_verified else networks.describe

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        """Bytes (S, S, 3) to boxes (n, 4) in fractions of the image, scores (n,) and classes (n,)."""
        look = FreshLook(image, self._trunk(image), self._describe)
        return tuple(fused(list(self._pipeline.view(look, self._pipeline.tasks, self._threshold).values())))


def export(networks: Networks, pipeline: Pipeline, out: Path, threshold: float | None) -> None:
    if tiled := [task.name for task in pipeline.tasks if task.tiling]:
        raise LynxError(
            f"{', '.join(tiled)} cannot be exported: a graph takes one look at an image, and a task that was "
            "learned on tiles needs many. Choose the others with --task."
        )
    module = _Graph(networks, pipeline, threshold).eval()
    log.info("Tracing the network, which takes about a minute.")
    size = networks.proposer.identity.preprocessing.size
    graph = traced(
        module,
        [torch.zeros(size, size, 3, dtype=torch.uint8)],
        inputs=["image"],
        outputs=["boxes", "scores", "classes"],
        metadata={"classes": json.dumps(pipeline.classes)},
    )
    write_atomically(out, graph)
