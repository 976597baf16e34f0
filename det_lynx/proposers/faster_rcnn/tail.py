"""One task on Faster R-CNN: the ViT's adapted end, then the pyramid, the proposals and the region heads."""

import copy
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from detectron2.structures import ImageList, Instances
from torch import Tensor, nn

from det_lynx.backbones.trunk import Features
from det_lynx.hardware import Runtime
from det_lynx.proposers.faster_rcnn.network import CELL, Body, RegionHeads
from det_lynx.proposers.faster_rcnn.voting import voted
from det_lynx.proposers.protocol import Proposals
from det_lynx.tensors import learned_parameters

# What a task trains in full. Proposals that were learned on the first classes pass over later ones.
OWN_ROWS = ("rpn.rpn_head.objectness_logits", "rpn.rpn_head.anchor_deltas", "box_rows")


def with_own_rows(body: Body) -> Body:
    for name in OWN_ROWS:
        body.set_submodule(name, copy.deepcopy(body.get_submodule(name)).requires_grad_())
    return body


class FasterRcnnTail:
    """Both stages of the detector. Whatever in it requires a gradient is the task's own."""

    def __init__(
        self, classes: int, *, end: nn.Module, body: Body, tokens: str, grid: int, runtime: Runtime
    ) -> None:
        """`end` is the ViT from the feature `tokens` on."""
        self.needs, self.votes = frozenset([tokens]), True
        self.body, self.heads = body, RegionHeads(body, classes).to(runtime.device)
        self.side = CELL * grid
        self.canvas = ImageList(torch.empty(0), [(self.side, self.side)])
        self._end, self._tokens, self._grid, self._runtime = end, tokens, grid, runtime

    def propose(self, features: Features) -> Proposals:
        patches = self.patches([features])[0]
        levels = self.levels(patches)
        regions = self.regions(levels)
        outputs = self.heads(levels, patches, regions.proposal_boxes)
        [boxes] = self.heads.rows.predict_boxes(outputs, [regions])
        [scores] = self.heads.rows.predict_probs(outputs, [regions])
        proposals = Proposals(boxes / self.side, scores[:, :-1])
        return voted(proposals) if self.votes else proposals

    def patches(self, features: Sequence[Features]) -> Tensor:
        """(B, G, G, D)."""
        with self._runtime.autocast():
            tokens = self._end(torch.stack([one[self._tokens].float() for one in features]))
        patches = tokens[:, -(self._grid**2) :].unflatten(1, (self._grid, self._grid)).float()
        return F.layer_norm(patches, patches.shape[-1:])  # backbones differ in scale, and rates should not

    def levels(self, patches: Tensor) -> dict[str, Tensor]:
        """One view's feature pyramid."""
        with self._runtime.autocast():
            return self.body.pyramid(patches[None])

    def regions(self, levels: dict[str, Tensor]) -> Instances:
        """The first stage's boxes on the canvas, best first."""
        return self.body.rpn.eval()(self.canvas, levels)[0][0]

    def learned(self) -> dict[str, nn.Parameter]:
        parts = {"adapted.stages": self._end, "adapted": self.body, "rows": self.heads.rows.cls_score}
        return {
            name: one
            for prefix, part in parts.items()
            for name, one in learned_parameters(part, prefix).items()
        }
