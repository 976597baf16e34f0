"""A labelled image's view, whose features come from the cache."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from PIL import Image
from torch import Tensor

from det_lynx.backbones.identity import stretched
from det_lynx.backbones.trunk import Features, FeatureSource
from det_lynx.data.augment import View
from det_lynx.data.media.images import load_image
from det_lynx.inference.looks import Branch, Look
from det_lynx.proposers.protocol import Proposals
from det_lynx.training.feature_cache import Caches
from det_lynx.verifier.describer import Describer


@dataclass
class Memory:
    """The answers that were given on one view."""

    proposals: dict[Branch, Proposals] = field(default_factory=dict)
    descriptions: dict[Describer, dict[bytes, Tensor]] = field(default_factory=dict)  # by box


class CachedLook(Look):
    """It answers nothing twice."""

    def __init__(self, view: View, caches: Caches, memory: Memory | None = None) -> None:
        self._view, self._caches, self._memory = view, caches, memory or Memory()
        self._pixels: dict[int, Tensor] = {}
        self._features: dict[FeatureSource, Features] = {}

    def pixels(self, size: int) -> Tensor:
        if size not in self._pixels:
            self._pixels[size] = torch.from_numpy(stretched(self._image, size))
        return self._pixels[size]

    def features(self, source: FeatureSource) -> Features:
        if source not in self._features:
            self._features[source] = self._caches.of(source)[self._view][0]
        return self._features[source]

    def proposals(self, branch: Branch) -> Proposals:
        if branch not in self._memory.proposals:
            self._memory.proposals[branch] = super().proposals(branch)
        return self._memory.proposals[branch]

    def describe(self, describer: Describer, boxes: Tensor) -> Tensor:
        known, keys = (
            self._memory.descriptions.setdefault(describer, {}),
            [box.tobytes() for box in boxes.numpy()],
        )
        if new := [at for at, key in enumerate(keys) if key not in known]:
            known.update(zip((keys[at] for at in new), describer(self, boxes[new]), strict=True))
        return torch.stack([known[key] for key in keys])

    @cached_property
    def _image(self) -> Image.Image:
        return self._view.render(load_image(self._view.sample.path))[0]
