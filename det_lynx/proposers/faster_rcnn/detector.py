"""Faster R-CNN behind the proposer protocol."""

import copy
from collections.abc import Collection, Sequence
from importlib.metadata import version
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from det_lynx.adapters.adapt import Adapters
from det_lynx.backbones.hub import Checkpoint
from det_lynx.backbones.identity import Pixels
from det_lynx.backbones.stages import needed_tokens, tokens_at
from det_lynx.backbones.trunk import Features, Trunk
from det_lynx.backbones.vit import Vit
from det_lynx.config import NetworkSettings, TailSettings
from det_lynx.errors import LynxError
from det_lynx.hardware import Runtime
from det_lynx.proposers.base_file import BaseFile, BaseInfo
from det_lynx.proposers.faster_rcnn.likeness import WithLikeness
from det_lynx.proposers.faster_rcnn.network import Body
from det_lynx.proposers.faster_rcnn.tail import FasterRcnnTail, with_own_rows
from det_lynx.proposers.faster_rcnn.trainer import FasterRcnnTrainer
from det_lynx.proposers.faster_rcnn.voting import VOTING
from det_lynx.proposers.protocol import Tail, Trainer
from det_lynx.randomness import Seeded
from det_lynx.tensors import Values, as_stored, load_into, refuse_unused, stored_tensor

TRUNK_VERSION = 1  # raise it with any change to what `trunk` returns, and old cache entries are passed over


class FasterRcnn:
    """A proposer that starts from no detection weights, on any plain timm ViT."""

    def __init__(
        self, checkpoint: Checkpoint, shape: NetworkSettings, learned: BaseFile | None, runtime: Runtime
    ) -> None:
        self._vit = Vit(checkpoint, shape.size).to(runtime.device)
        self._info = BaseInfo(backbone=checkpoint.identity(self._vit.preprocessing), network=shape)
        self.identity, self.runtime = self._info.backbone, runtime
        self._trunk = Trunk(lambda: self._vit, self.identity, f"{TRUNK_VERSION} {version('timm')}", runtime)
        self.trunk_key = self._trunk.key
        self._adapters = Adapters()  # in fp32, since the box head runs outside autocast
        self._body: Body | None = None
        self.base_file: BaseFile | None = None
        if learned:
            self._build_on(learned)

    def needs(self, settings: TailSettings) -> frozenset[str]:
        if (settings.head.loss, settings.head.queries) != ("cross_entropy", "learned"):
            raise LynxError("Faster R-CNN learns its class rows by cross-entropy: it has no text queries.")
        return frozenset([self._tokens(settings)])

    @torch.no_grad()
    def trunk(self, views: Sequence[Pixels], needs: Collection[str]) -> list[Features]:
        return [self._features(depths, needs) for depths in self._trunk(views)]

    def traceable_trunk(self, needs: Collection[str]) -> NoReturn:
        raise LynxError(
            "Faster R-CNN cannot be exported: Detectron2 picks its proposals with Python code that depends "
            "on the image, which PyTorch's ONNX exporter cannot follow."
        )

    def trainer(self, classes: Sequence[str], settings: TailSettings) -> FasterRcnnTrainer:
        return FasterRcnnTrainer(self._tail(len(classes), settings), makes_the_base=self._body is None)

    def finish(self, trainer: Trainer, classes: int, settings: TailSettings) -> dict[str, np.ndarray]:
        assert isinstance(trainer.tail, FasterRcnnTail)
        values, voting = as_stored(trainer.tensors()), as_stored({VOTING: torch.ones(1)})
        if self._body is not None:
            return values | voting if trainer.tail.votes else values
        with torch.device("meta"):
            names = Body(self._vit.width, self._info.network).state_dict()
        self._build_on(BaseFile.of(self._info, {name: values[f"adapted.{name}"] for name in names}))
        # From here on it is a task like any other, whose adapters on the new layers are neutral.
        with Seeded():
            blank = as_stored(self._tail(classes, settings).learned())
        return {name: values.get(name, np.zeros_like(value)) for name, value in blank.items()} | voting

    def stored_tail(self, classes: int, settings: TailSettings, values: Values) -> Tail:
        with Seeded():
            tail = self._tail(classes, settings)
        load_into(tail.learned(), values)
        refuse_unused(values, [*tail.learned(), "likeness", VOTING])
        tail.votes = VOTING in values
        if "likeness" not in values:
            return tail
        shape = classes, self._vit.width + 1
        return WithLikeness(tail, stored_tensor(values, "likeness", shape, self.runtime.device))

    def _tail(self, classes: int, settings: TailSettings) -> FasterRcnnTail:
        adapter, tokens = settings.adapter, self._tokens(settings)
        if self._body is None:
            body = Body(self._vit.width, self._info.network).to(self.runtime.device)
        elif adapter.kind == "full":
            body = copy.deepcopy(self._body).requires_grad_()
        else:
            body = with_own_rows(self._adapters.adapt(self._body, adapter))
        return FasterRcnnTail(
            classes,
            end=nn.Identity()
            if tokens == "embeddings"
            else self._vit.end(adapter, lambda stage: self._adapters.adapt(stage, adapter)),
            body=body,
            tokens=tokens,
            grid=self._vit.grid,
            runtime=self.runtime,
        )

    def _build_on(self, learned: BaseFile) -> None:
        with Seeded():
            body = Body(self._vit.width, self._info.network).to(self.runtime.device)
        try:
            load_into(dict(body.named_parameters()), learned.tensors())
        except ValueError as error:
            raise LynxError(f"The base {learned.identity} is damaged: {error}") from error
        self._body, self.base_file, self.identity = body.requires_grad_(False), learned, learned.identity

    def _features(self, depths: Sequence[Tensor], needs: Collection[str]) -> Features:
        features = needed_tokens(depths, needs)
        if "embeddings" in needs:
            features["embeddings"] = self._vit.norm(depths[-1][-(self._vit.grid**2) :].float()).half()
        return features

    def _tokens(self, settings: TailSettings) -> str:
        depth = self._vit.cut(settings.adapter)
        return "embeddings" if depth == len(self._vit.stages) else tokens_at(depth)
