"""Task files as a classifier that is ready to run."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import batched

import torch
from torch import Tensor

from det_lynx.backbones.trunk import Features
from det_lynx.classification.backbone import FROZEN, Backbone
from det_lynx.classification.dual_prompt import DualPrompt
from det_lynx.classification.inflora import InfLora
from det_lynx.classification.l2p import L2P
from det_lynx.classification.method import File, Method
from det_lynx.classification.running_sums import RunningSums
from det_lynx.classification.sd_lora import SdLora
from det_lynx.classification.separate import Separate
from det_lynx.classification.summed import Plan, Summed
from det_lynx.data.media.sources import Frame, Unreadable
from det_lynx.data.records import Objects
from det_lynx.errors import LynxError
from det_lynx.prefetch import prefetched


def method_on(backbone: Backbone) -> Method:
    match backbone.settings.method:
        case "lynx" | "lora":
            return Separate(backbone)
        case "lynx_ridge" | "ridge" | "class_means" as name:
            return RunningSums(backbone, ridge=name != "class_means")
        case "inc_lora":
            return Summed(backbone)
        case "o_lora":
            return Summed(backbone, backbone.settings.o_lora.weight)
        case "plan":
            return Plan(backbone)
        case "inflora":
            return InfLora(backbone)
        case "sd_lora":
            return SdLora(backbone)
        case "l2p":
            return L2P(backbone)
        case "dual_prompt":
            return DualPrompt(backbone)


class Classifier:
    """Scores images among the classes of some tasks."""

    def __init__(self, backbone: Backbone, files: Sequence[File]) -> None:
        self._backbone = backbone
        files = sorted(files, key=lambda file: file.info.place)
        if odd := [file.info.name for file in files if file.info.settings != backbone.settings]:
            raise LynxError(f"The task {odd[0]!r} was learned by another method or adapter than the others.")
        places = [file.info.place for file in files]
        if backbone.settings.is_cumulative and places != list(range(len(files))):
            raise LynxError("This model's tasks build on each other, and one is missing. Restore its file.")
        self.classes = [name for file in files for name in file.info.classes]
        self.tasks = [file.info.name for file in files for _ in file.info.classes]  # of each class
        try:
            self.branches = method_on(backbone).branches(files)
        except ValueError as error:
            raise LynxError(f"A task of this model is damaged: {error}") from error
        self.needs = {name for _, one, _ in self.branches for name in (one.needs if one else [FROZEN])}

    @torch.no_grad()
    def scores(self, features: Sequence[Features]) -> Tensor:
        """(B, C), from the trunk's features of B images."""
        stacked = {name: torch.stack([one[name] for one in features]) for name in self.needs}
        parts = [
            score((encoder(*(stacked[name] for name in encoder.needs)) if encoder else stacked[FROZEN]).cpu())
            for _, encoder, score in self.branches
        ]
        return torch.cat(parts, dim=1)

    def label(
        self, frames: Iterable[Frame | Unreadable], tasks: Sequence[str], threshold: float
    ) -> Iterator[tuple[Frame | Unreadable, Objects]]:
        """Each frame with its best class among `tasks`, as an object that fills it."""
        backbone, excluded = self._backbone, torch.tensor([task not in tasks for task in self.tasks])
        for batch in batched(prefetched(iter(frames)), backbone.runtime.batch_size):
            images = [frame.image for frame in batch if isinstance(frame, Frame)]
            views = list(map(backbone.identity.preprocessing.pixels, images))
            rows = iter(self.scores(backbone.trunk(views, self.needs)) if views else ())
            for frame in batch:
                found = Objects.of()
                if isinstance(frame, Frame):
                    best, index = next(rows).masked_fill(excluded, -torch.inf).max(dim=0)
                    if (score := float(best.clamp(0, 1))) >= threshold:
                        found = Objects.of([[0, 0, *frame.image.size]], [self.classes[index]], scores=[score])
                yield frame, found
