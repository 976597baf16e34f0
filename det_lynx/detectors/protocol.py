"""What the rest of the package asks of a detector: a frozen trunk, run once, and a small tail per task.

Boxes here are xyxy in fractions of the view that the trunk saw, and a class is an index into the tail's.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from torch import Tensor, nn

from det_lynx.backbones.trunk import Features, FeatureSource
from det_lynx.config import TailSettings, TrainSettings
from det_lynx.detectors.base_file import BaseFile
from det_lynx.detectors.domain import Domain
from det_lynx.tensors import Values


class Target(NamedTuple):
    boxes: Tensor  # (n, 4)
    classes: Tensor  # (n,)
    ignored: Tensor  # (n,)
    crowd: Tensor  # (n,)


class Example(NamedTuple):
    features: Features
    target: Target
    seed: int = 0  # of whatever the loss draws at random, so that resumed and shared runs draw the same


class Prediction(NamedTuple):
    boxes: Tensor  # (K, 4)
    scores: Tensor  # (K, C), from 0 to 1
    patches: Tensor | None  # (K,) the row of the feature "embeddings" that each came from, if one did


class Tail(Protocol):
    """One task's part of the network."""

    needs: frozenset[str]  # the features that it reads
    domain: Domain | None
    prototypes: Tensor | None  # a row for each class, which describes its mean object

    def predict(self, features: Features) -> Prediction: ...

    def recognise(self, prototypes: Tensor) -> Tensor:
        """Any tasks' N prototypes to this one's logits (N, C)."""

    def prepare(self, examples: Iterable[Example], novelty: float) -> None:
        """Take statistics of the data, before training. `novelty` is 1 if the base knows none of it."""

    def parameter_groups(self, settings: TrainSettings) -> list[tuple[list[nn.Parameter], float]]:
        """What trains, and at which peak rate."""

    def loss(self, batch: Sequence[Example], settings: TrainSettings) -> Tensor:
        """Summed over the batch. The caller divides, so that processes can share a batch."""

    def conclude(self, examples: Iterable[Example], pull: float) -> None:
        """After training: go back the share `pull` of the way to the base, and take the last statistics."""

    def values(self) -> dict[str, np.ndarray]: ...

    def load_adapters(self, values: Values) -> None: ...


class Detector(FeatureSource, Protocol):
    base_file: BaseFile | None  # the part of the base that was learned, which a model folder keeps
    knows_words: bool  # whether `prompt_tail` gives a tail, and not the reason why there is none

    def needs(self, settings: TailSettings) -> frozenset[str]:
        """The features that a tail of these settings reads."""

    def traceable_trunk(self, needs: Collection[str]) -> Callable[[Tensor], Features]:
        """The trunk for one view's bytes (S, S, 3), in PyTorch alone, or the reason why export cannot be."""

    def new_tail(self, prompts: Sequence[str], settings: TailSettings) -> Tail:
        """An untrained tail, with one class for each prompt."""

    def finish(self, tail: Tail, classes: int, settings: TailSettings) -> dict[str, np.ndarray]:
        """A trained tail's values. Layers that the base lacked become its `base_file`, and a new identity."""

    def stored_tail(self, classes: int, settings: TailSettings, values: Values) -> Tail:
        """Raises ValueError if the values are not those of such a tail."""

    def prompt_tail(self, prompts: Sequence[str], *, truncate: bool) -> Tail:
        """The base's own zero-shot detector."""
