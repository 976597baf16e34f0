"""A labelled image's view, whose features come from the cache."""

import hashlib
from dataclasses import dataclass, field
from functools import cached_property

import torch
from PIL import Image
from torch import Tensor

from det_lynx.backbones.identity import stretched
from det_lynx.backbones.trunk import Features, FeatureSource
from det_lynx.cache import read_entry
from det_lynx.data.augment import View
from det_lynx.data.media.images import load_image
from det_lynx.inference.looks import Branch, Look
from det_lynx.proposers.protocol import Proposals
from det_lynx.training.feature_cache import Caches
from det_lynx.verifier.describer import CropDescriber, Describer


@dataclass
class Memory:
    """The answers that were given on one view."""

    proposals: dict[Branch, Proposals] = field(default_factory=dict)
    descriptions: dict[Describer, dict[bytes, Tensor]] = field(default_factory=dict)  # by box


class CachedLook(Look):
    """A view of a labelled image that computes nothing twice."""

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
            known.update(zip((keys[at] for at in new), self._described(describer, boxes[new]), strict=True))
        return torch.stack([known[key] for key in keys])

    def _described(self, describer: Describer, boxes: Tensor) -> Tensor:
        """Crops cost more than all else that follows the trunks, so their descriptions are cached too."""
        if not isinstance(describer, CropDescriber) or self._view.variant:
            return describer(self, boxes)
        key = describer.network.key, describer.size, self._file, self._view.window, boxes.tolist()
        path = self._caches.room.folder / hashlib.sha256(repr(key).encode()).hexdigest()
        if (content := read_entry(path)) is not None:
            return torch.frombuffer(bytearray(content), dtype=torch.float32).view(-1, *describer.shape)
        described = describer(self, boxes)
        if not self._caches.room.is_full:
            self._caches.room.store(path, described.numpy().tobytes())
        return described

    @cached_property
    def _file(self) -> str:
        return hashlib.sha256(self._view.sample.path.read_bytes()).hexdigest()

    @cached_property
    def _image(self) -> Image.Image:
        return self._view.render(load_image(self._view.sample.path))[0]
