"""Describing the boxes of training images, for a verifier to learn from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageEnhance
from torch import Tensor

from det_lynx.data.records import Sample
from det_lynx.inference.looks import FreshLook, Look
from det_lynx.inference.token_describer import TokenDescriber
from det_lynx.progress import track
from det_lynx.randomness import seed_of
from det_lynx.training.cached_look import CachedLook
from det_lynx.training.feature_cache import Caches
from det_lynx.training.held_out import HeldOut, numbers
from det_lynx.training.processes import Processes
from det_lynx.training.tails import Plan
from det_lynx.verifier.describer import WHOLE_VIEW, Describer
from det_lynx.verifier.fitting import Crops

WANTED_CROPS, MOST_COPIES = 80, 4  # of each class's labelled boxes, under other cameras
JITTER, DARKEST, COARSEST = 0.05, 0.3, 4  # in sides of a box; of the brightness; the pixels that become one


class Described(NamedTuple):
    """All the crops that a verifier learns from, as `fit` takes them."""

    candidates: Crops
    true: Crops
    views: Crops


class _Version(NamedTuple):
    """A view under another camera, with some of its true boxes."""

    look: Look
    boxes: np.ndarray
    groups: Tensor


@dataclass(frozen=True)
class Cropper:
    """Gathers one task's crops. `plan` is that of a tail whose proposals are described."""

    describer: Describer
    plan: Plan
    places: Mapping[Sample, int]
    caches: Caches
    processes: Processes

    def described(self, held_out: Sequence[HeldOut], looked: Sequence[Tensor]) -> Described:
        """Each view's candidates under its mask in `looked`, its true boxes, and each version of it."""
        jobs = self.processes.share(
            list(zip(held_out, looked, _copies(held_out, self.plan.classes), strict=True))
        )
        parts = self.processes.gather(
            [self._of_view(*job) for job in track(jobs, f"{self.plan.name}: verifier")]
        )
        starts = np.cumsum([0, *(len(one.views.groups) for one in parts[:-1])]).tolist()

        def joined(kind: Sequence[Crops]) -> Crops:
            moved = [one._replace(views=one.views + start) for one, start in zip(kind, starts, strict=True)]
            return Crops(*map(torch.cat, zip(*moved, strict=True)))

        return Described(*map(joined, zip(*parts, strict=True)))

    def _of_view(self, one: HeldOut, looked: Tensor, copies: np.ndarray) -> Described:
        def crops(descriptions: Sequence[Tensor], groups: Tensor, views: Tensor) -> Crops:
            place = torch.full_like(groups, self.places[one.view.sample])
            return Crops(torch.cat([plain[:0], *descriptions]), groups, place, views)

        look, groups = CachedLook(one.view, self.caches), one.groups[looked]
        random = np.random.default_rng(seed_of(one.view.sample.name, one.view.window))
        plain = self.describer(look, torch.cat([WHOLE_VIEW, one.candidates.boxes[looked]]))
        others, true_groups, true_views = [], [groups[:0]], [groups[:0]]
        for number, (other, boxes, own) in enumerate(self._versions(one, look, copies, random), 1):
            moved = boxes + np.tile(boxes[:, 2:] - boxes[:, :2], 2) * random.normal(0, JITTER, boxes.shape)
            others.append(self.describer(other, torch.cat([WHOLE_VIEW, torch.tensor(moved).float()])))
            true_groups.append(own)
            true_views.append(torch.full_like(own, number))
        views = torch.arange(1 + len(others))
        return Described(
            crops([plain[1:]], groups, torch.zeros_like(groups)),
            crops([other[1:] for other in others], torch.cat(true_groups), torch.cat(true_views)),
            crops([other[:1] for other in (plain, *others)], torch.zeros_like(views), views),
        )

    def _versions(
        self, one: HeldOut, look: Look, copies: np.ndarray, random: np.random.Generator
    ) -> Iterator[_Version]:
        classes = self.plan.classes
        if isinstance(self.describer, TokenDescriber):  # the dense head's augmented views are already cached
            for view in self.plan.augmented([one.view]):
                truth = self.caches.of(self.describer.dense)[view][1].only(classes)
                yield _Version(CachedLook(view, self.caches), truth.boxes, numbers(truth, classes))
            return
        for copy in range(copies.max(initial=0)):
            size, rows = self.describer.size, np.flatnonzero(copies > copy)
            degraded = FreshLook({size: _degraded(look.pixels(size), random)})
            yield _Version(degraded, one.truth.boxes[rows], numbers(one.truth, classes)[rows])


def _copies(held_out: Sequence[HeldOut], classes: Sequence[str]) -> list[np.ndarray]:
    """How often each view's true boxes are cropped, so that every class comes near `WANTED_CROPS`."""
    by_view = [numbers(one.truth, classes).numpy() for one in held_out]
    every = np.concatenate(by_view)
    copies = np.zeros(len(every), int)
    for number in range(len(classes)):
        rows = np.flatnonzero(every == number)
        share = min(WANTED_CROPS / max(len(rows), 1), MOST_COPIES)
        copies[rows] = np.diff(np.ceil(share * np.arange(len(rows) + 1)))
    return np.split(copies, np.cumsum([len(one) for one in by_view])[:-1])


def _degraded(pixels: Tensor, random: np.random.Generator) -> Tensor:
    """As a worse camera might see it: darker half of the time, and coarser half of the time."""
    image = Image.fromarray(pixels.numpy())
    if random.random() < 0.5:
        image = image.reduce(int(random.integers(2, COARSEST + 1))).resize(
            image.size, Image.Resampling.BILINEAR
        )
    if random.random() < 0.5:
        image = ImageEnhance.Brightness(image).enhance(random.uniform(DARKEST, 1))
    return torch.from_numpy(np.array(image))
