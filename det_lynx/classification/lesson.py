"""One task's images, as a method meets them."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from det_lynx.classification.backbone import FROZEN, Encoder
from det_lynx.classifier_config import ClassifierTraining
from det_lynx.data.augment import View
from det_lynx.data.records import Sample
from det_lynx.progress import track
from det_lynx.training import loop
from det_lynx.training.feature_cache import FeatureCache
from det_lynx.training.processes import Processes

Loss = Callable[[Callable[[], Tensor], int], Tensor]  # from a way to compute the cross-entropy, and the step


@dataclass(frozen=True)
class Reader:
    """Cached features in batches, shared among the processes."""

    cache: FeatureCache
    processes: Processes
    batch_size: int

    def fill(self, views: Sequence[View], description: str) -> None:
        self.cache.fill(self.processes.share(views), description)

    def stacked(self, views: Sequence[View], names: Sequence[str]) -> list[Tensor]:
        features = [self.cache[view][0] for view in views]
        return [torch.stack([one[name] for one in features]) for name in names]

    @torch.no_grad()
    def vectors(self, views: Sequence[View], encoder: Encoder | None, description: str) -> Tensor:
        """(len(views), D) on the CPU. With no encoder, they are the frozen backbone's."""

        def own() -> Iterator[Tensor]:
            for batch in batched(track(self.processes.share(views), description), self.batch_size):
                yield (
                    encoder(*self.stacked(batch, encoder.needs))
                    if encoder
                    else self.stacked(batch, [FROZEN])[0]
                )

        return torch.cat(self.processes.gather([part.cpu() for part in own()]))


@dataclass(frozen=True)
class Lesson:
    """A task's images, and the way to train on them."""

    name: str
    classes: Sequence[str]
    samples: Sequence[Sample]
    reader: Reader
    settings: ClassifierTraining
    seed: int
    task_count: int  # in the whole run
    on_step: Callable[[Mapping[str, float]], None] | None = None

    @property
    def steps(self) -> int:
        return math.ceil(self.settings.epochs * len(self.samples) / self.settings.batch_size)

    def labels(self, samples: Sequence[Sample]) -> Tensor:
        return torch.tensor([self.classes.index(sample.objects.labels[0]) for sample in samples])

    def vectors(self, encoder: Encoder | None) -> Tensor:
        views = list(map(View.whole, self.samples))
        self.reader.fill(views, f"{self.name}: trunk")
        return self.reader.vectors(views, encoder, f"{self.name}: features")

    def fit(self, encoder: Encoder, head: nn.Module, loss: Loss = lambda entropy, _: entropy()) -> None:
        """Train the encoder's adapters and a head that gives this task's logits."""
        settings = self.settings
        views = [
            View.whole(sample, variant, mirror=variant > 0)
            for sample in self.samples
            for variant in range(settings.views)
        ]
        self.reader.fill(views, f"{self.name}: trunk")

        def loss_of(indices: Sequence[int], step: int) -> Tensor:
            batch = [views[index] for index in indices]
            features = self.reader.stacked(batch, encoder.needs)
            labels = self.labels([view.sample for view in batch]).to(features[0].device)

            def entropy() -> Tensor:
                return (
                    F.cross_entropy(head(encoder(*features)), labels, reduction="sum") / settings.batch_size
                )

            return loss(entropy, step) + encoder.penalty(*features) / settings.batch_size

        groups = [
            ([one], settings.mixing_rate if name.endswith("mixing") else settings.rate)
            for name, one in encoder.learned().items()
        ]
        loop.train(
            groups=[*groups, (list(head.parameters()), settings.head_rate)],
            loss_of=loss_of,
            batch_order=loop.shuffled_batches(len(views), settings.batch_size, self.seed),
            steps=self.steps,
            processes=self.reader.processes,
            description=f"{self.name}: training",
            on_step=self.on_step,
        )
