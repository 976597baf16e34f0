"""What the rest of the package asks of a proposer: a frozen trunk, run once, and a small tail per task.

Boxes here are xyxy in fractions of the view that the trunk saw, and a class is an index into the tail's.
"""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from torch import Tensor, nn

from det_lynx.backbones.trunk import Features, FeatureSource
from det_lynx.config import TailSettings, TrainSettings
from det_lynx.proposers.base_file import BaseFile
from det_lynx.tensors import Values


class Target(NamedTuple):
    """One view's true objects."""

    boxes: Tensor  # (n, 4)
    classes: Tensor  # (n,)
    ignored: Tensor  # (n,)
    crowd: Tensor  # (n,)
    labelled: Tensor  # (C,) False for a class that nobody looked for, which may be here with no box
    certainties: Tensor  # (n,) below 1 for a box that is model-labelled


class Example(NamedTuple):
    """One view to learn from."""

    features: Features
    target: Target
    seed: int = 0  # of whatever the loss draws at random, so that resumed and shared runs draw the same


class Proposals(NamedTuple):
    """Boxes that may be objects, each with a score for every class."""

    boxes: Tensor  # (K, 4)
    scores: Tensor  # (K, C), from 0 to 1


class Tail(Protocol):
    """One task's part of a proposer."""

    needs: frozenset[str]  # the features that it reads

    def propose(self, features: Features) -> Proposals: ...


class Trainer(Protocol):
    """How a new tail learns."""

    @property
    def tail(self) -> Tail: ...

    def prepare(self, examples: Iterable[Example], count: int) -> None:
        """Take statistics of `count` examples, before training."""

    def parameter_groups(self, settings: TrainSettings) -> list[tuple[list[nn.Parameter], float]]:
        """What trains, and at which peak rate."""

    def matrices(self) -> list[nn.Parameter]:
        """Those of the parameters that Muon trains. Adam trains the rest."""

    def loss(self, batch: Sequence[Example], settings: TrainSettings) -> Tensor:
        """Summed over the batch. The caller divides, so that processes can share a batch."""

    def tensors(self) -> dict[str, Tensor]:
        """The tail as it would be stored. Before `prepare`, the very tensors that it computes with."""

    def load(self, values: Values) -> None:
        """Start from a stored tail, which may have fewer classes."""


class Proposer(FeatureSource, Protocol):
    """A frozen trunk, and the maker of its tails."""

    base_file: BaseFile | None  # the part of the base that was learned, which a model folder keeps

    def needs(self, settings: TailSettings) -> frozenset[str]:
        """The features that a tail of these settings reads."""

    def traceable_trunk(self, needs: Collection[str]) -> Callable[[Tensor], list[Features]]:
        """The trunk for views' bytes (B, S, S, 3), in PyTorch alone, or the reason why export cannot be."""

    def trainer(self, classes: Sequence[str], settings: TailSettings) -> Trainer:
        """For an untrained tail. Each class is given in words."""

    def finish(self, trainer: Trainer, classes: int, settings: TailSettings) -> dict[str, np.ndarray]:
        """A trained tail's values. Layers that the base lacked become its `base_file`, and a new identity."""

    def stored_tail(self, classes: int, settings: TailSettings, values: Values) -> Tail:
        """Raises ValueError if the values are not those of such a tail."""


@runtime_checkable
class OpenVocabulary(Protocol):
    """A proposer that also finds classes that it was never taught."""

    def zero_shot_tail(self, classes: Sequence[str], *, truncate: bool) -> Tail:
        """Each class is given in words. Too many of them are cut short, or else refused."""
