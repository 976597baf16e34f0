"""Faster R-CNN behind the detector protocol."""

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
from det_lynx.detectors.base_file import BaseFile, BaseInfo
from det_lynx.detectors.faster_rcnn.network import Body
from det_lynx.detectors.faster_rcnn.tail import FasterRcnnTail, with_own_rows
from det_lynx.detectors.protocol import Tail
from det_lynx.errors import LynxError
from det_lynx.hardware import Runtime
from det_lynx.randomness import Seeded
from det_lynx.tensors import Values, load_into

TRUNK_VERSION = 1  # raise it with any change to what `trunk` returns, and old cache entries are passed over


class FasterRcnn:
    knows_words = False

    def __init__(
        self, checkpoint: Checkpoint, shape: NetworkSettings, learned: BaseFile | None, runtime: Runtime
    ) -> None:
        self._vit = Vit(checkpoint, shape.size).to(runtime.device)
        self._info = BaseInfo(backbone=checkpoint.identity(self._vit.preprocessing), network=shape)
        self.identity, self.runtime = self._info.backbone, runtime
        self._trunk = Trunk(lambda: self._vit, self.identity, f"{TRUNK_VERSION} {version('timm')}", runtime)
        self.trunk_key = self._trunk.key
        self._adapters = Adapters(runtime.dtype)
        self._body: Body | None = None
        self.base_file: BaseFile | None = None
        if learned:
            self._build_on(learned)

    def needs(self, settings: TailSettings) -> frozenset[str]:
        if (settings.head.loss, settings.head.queries) != ("cross_entropy", "learned"):
            raise LynxError("Faster R-CNN learns its class rows by cross-entropy: it has no text queries.")
        return frozenset([self._tokens(settings), "embeddings"])

    @torch.no_grad()
    def trunk(self, views: Sequence[Pixels], needs: Collection[str]) -> list[Features]:
        return [self._features(depths, needs) for depths in self._trunk(views)]

    def traceable_trunk(self, needs: Collection[str]) -> NoReturn:
        raise LynxError(
            "Faster R-CNN cannot be exported: Detectron2 picks its proposals with Python code that depends "
            "on the image, which PyTorch's ONNX exporter cannot follow."
        )

    def new_tail(self, prompts: Sequence[str], settings: TailSettings) -> FasterRcnnTail:
        adapter, tokens = settings.adapter, self._tokens(settings)
        if self._body is None:
            body = Body(self._vit.width, self._info.network).to(self.runtime.device)
        elif adapter.kind == "full":
            body = copy.deepcopy(self._body).requires_grad_()
        else:
            body = with_own_rows(self._adapters.adapt(self._body, adapter))
        return FasterRcnnTail(
            len(prompts),
            end=nn.Identity()
            if tokens == "embeddings"
            else self._vit.end(adapter, lambda stage: self._adapters.adapt(stage, adapter)),
            body=body,
            tokens=tokens,
            grid=self._vit.grid,
            gate=settings.head.gate,
            runtime=self.runtime,
        )

    def finish(self, tail: Tail, classes: int, settings: TailSettings) -> dict[str, np.ndarray]:
        values = tail.values()
        if self._body is not None:
            return values
        with torch.device("meta"):
            names = Body(self._vit.width, self._info.network).state_dict()
        self._build_on(BaseFile.of(self._info, {name: values[f"adapted.{name}"] for name in names}))
        # From here on it is a task like any other, whose adapters on the new layers are neutral.
        blank = self._blank_tail(classes, settings).values()
        return {name: values.get(name, np.zeros_like(value)) for name, value in blank.items()}

    def stored_tail(self, classes: int, settings: TailSettings, values: Values) -> FasterRcnnTail:
        tail = self._blank_tail(classes, settings)
        tail.load(values)
        return tail

    def prompt_tail(self, prompts: Sequence[str], *, truncate: bool) -> NoReturn:
        raise LynxError(
            "Faster R-CNN has no text tower, so it takes no prompts. Use `det-lynx learn` for the class."
        )

    def _blank_tail(self, classes: int, settings: TailSettings) -> FasterRcnnTail:
        with Seeded():
            return self.new_tail([""] * classes, settings)

    def _build_on(self, learned: BaseFile) -> None:
        with Seeded():
            body = Body(self._vit.width, self._info.network).to(self.runtime.device)
        try:
            load_into(dict(body.named_parameters()), learned.tensors())
        except ValueError as error:
            raise LynxError(f"The base {learned.identity} is damaged: {error}") from error
        self._body, self.base_file, self.identity = body.requires_grad_(False), learned, learned.identity

    def _features(self, depths: Sequence[Tensor], needs: Collection[str]) -> Features:
        embeddings = self._vit.norm(depths[-1][-(self._vit.grid**2) :].float())
        return {"embeddings": embeddings.half()} | needed_tokens(depths, needs)

    def _tokens(self, settings: TailSettings) -> str:
        depth = self._vit.cut(settings.adapter)
        return "embeddings" if depth == len(self._vit.stages) else tokens_at(depth)
