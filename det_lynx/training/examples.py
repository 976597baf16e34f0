"""A task's training views, as its trainer takes them."""

from collections.abc import Iterator, Sequence

import torch

from det_lynx.data.augment import View
from det_lynx.proposers.protocol import Example, Target
from det_lynx.randomness import seed_of
from det_lynx.training.feature_cache import FeatureCache


class Examples:
    """Each is read from the cache when it is asked for."""

    def __init__(self, classes: Sequence[str], cache: FeatureCache) -> None:
        self._cache = cache
        self._index_of = {name: index for index, name in enumerate(classes)}

    def of(self, view: View, seed: int = 0) -> Example:
        features, objects = self._cache[view]
        # The one gate between labels and the loss: every other class's objects are background.
        objects = objects.only(self._index_of)
        classes = torch.tensor([self._index_of[label] for label in objects.labels], dtype=torch.long)
        labelled = [name not in view.sample.unlabelled for name in self._index_of]
        parts = (objects.boxes, classes, objects.ignored, objects.crowd, labelled, objects.scores)
        device = next(iter(features.values())).device
        return Example(features, Target(*(torch.as_tensor(part, device=device) for part in parts)), seed)

    def drawn(self, views: Sequence[View], indices: Sequence[int], *seeds: int) -> list[Example]:
        return [self.of(views[at], seed_of(at, seeds)) for at in indices]

    def each(self, views: Sequence[View]) -> Iterator[Example]:
        return map(self.of, views)
