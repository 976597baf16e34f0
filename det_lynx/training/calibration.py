"""A task's verifier and thresholds, from what its tails proposed on images that they had not seen."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageEnhance
from torch import Tensor
from torchvision.ops import box_iou

from det_lynx.data.augment import View
from det_lynx.data.boxes import share_inside
from det_lynx.data.records import Objects, Sample
from det_lynx.data.tiles import answers_for
from det_lynx.evaluation.ap import MIN_OVERLAP, Curve, class_curves, mean_ap
from det_lynx.inference.merge import objectness
from det_lynx.inference.suppression import detections_of
from det_lynx.inference.verification import WHOLE_VIEW, worth_a_crop
from det_lynx.progress import track
from det_lynx.proposers.protocol import Proposals
from det_lynx.randomness import seed_of
from det_lynx.training.feature_cache import FeatureCache
from det_lynx.training.processes import Processes
from det_lynx.verifier.calibration import Budget, Trust
from det_lynx.verifier.describer import Describer
from det_lynx.verifier.fitting import Crops, fit
from det_lynx.verifier.scoring import TaskVerifier, unverified

MISSED_SHARE, FLOORS = 0.02, (0.01, 0.05)  # the floor passes over this share of the objects that were found
CROPS_AN_OBJECT = 2  # in a usual view. More gained half a point at most.
WANTED_CROPS, MOST_COPIES = 80, 4  # of each class's labelled boxes, under other cameras
JITTER, DARKEST, COARSEST = 0.05, 0.3, 4  # in sides of a box; of the brightness; the pixels that become one


class HeldOut(NamedTuple):
    """A view's candidates from a tail that did not train on it, and its true objects, in fractions."""

    view: View
    candidates: Proposals
    truth: Objects
    groups: Tensor  # (K,): each candidate's true class, C for none, or -1 on an ignored object

    @classmethod
    def of(cls, view: View, candidates: Proposals, truth: Objects, classes: Sequence[str]) -> "HeldOut":
        in_pixels = candidates.boxes.numpy() * view.window.extent + view.window.origin
        own = torch.from_numpy(answers_for(in_pixels, view.window, *view.sample.size, view.tiling))
        candidates, truth = Proposals(*(part[own] for part in candidates)), truth.only(classes)
        groups = torch.full((len(candidates.boxes),), len(classes))
        if len(truth):
            in_crowd = share_inside(candidates.boxes.numpy(), truth.boxes[truth.crowd]) >= MIN_OVERLAP
            groups[torch.from_numpy(in_crowd.any(axis=1))] = -1
            overlaps, nearest = box_iou(candidates.boxes, torch.from_numpy(truth.boxes)).max(dim=1)
            groups = _numbers(truth, classes)[nearest].where(overlaps >= MIN_OVERLAP, groups)
        return cls(view, candidates, truth, groups)


def curves(held_out: Sequence[HeldOut], scores: Sequence[Tensor], classes: Sequence[str]) -> dict[str, Curve]:
    """With each view's candidates scored as in `scores`."""
    found, zeros = [], torch.zeros(len(classes))
    for one, own in zip(held_out, scores, strict=True):
        boxes, best, numbers = detections_of(Proposals(one.candidates.boxes, own), zeros, zeros + 0.5)
        found.append(Objects.of(boxes.numpy(), [classes[at] for at in numbers.tolist()], scores=best.numpy()))
    return class_curves([one.truth for one in held_out], found, classes)


def verified(
    held_out: Sequence[HeldOut],
    classes: Sequence[str],
    *,
    places: Mapping[Sample, int],
    describer: Describer,
    cache: FeatureCache,
    processes: Processes,
    description: str,
) -> tuple[TaskVerifier, list[Tensor]]:
    """The task's verifier, and the scores that it gives each view's candidates when it has not seen them."""
    budget, copies = _budget(held_out), _copies(held_out, classes)
    looked = [worth_a_crop(one.candidates, budget) for one in held_out]
    parts = processes.gather(
        [
            _described(
                held_out[at],
                looked[at],
                copies[at],
                classes,
                describer,
                cache,
                places[held_out[at].view.sample],
            )
            for at in track(processes.share(range(len(held_out))), description)
        ]
    )
    starts = np.cumsum([0, *(len(views.groups) for _, _, views in parts)])
    candidates, true, views = (
        Crops(
            *map(
                torch.cat,
                zip(
                    *(
                        one._replace(views=one.views + int(start))
                        for one, start in zip(kind, starts, strict=False)
                    ),
                    strict=True,
                ),
            )
        )
        for kind in zip(*parts, strict=True)
    )
    proposed = [one.candidates.scores for one in held_out]
    seen = torch.cat(looked)
    verifier, evidence = fit(
        candidates, torch.cat(proposed)[seen], true, views, base=describer.identity, budget=budget
    )
    trust = verifier.calibration.trust
    every = unverified(torch.cat(proposed), trust).index_put((seen,), evidence.trusted(trust))
    scores = list(every.split([len(one) for one in proposed]))
    before, after = (mean_ap(curves(held_out, one, classes)) or 0 for one in (proposed, scores))
    if after > before:
        return verifier, scores
    # It still tells what is foreign, and names objects among other tasks' classes.
    calibration = verifier.calibration.model_copy(update={"trust": Trust()})
    return TaskVerifier(calibration, verifier.statistics, verifier.mean_view), proposed


def _numbers(truth: Objects, classes: Sequence[str]) -> Tensor:
    """(n,): each object's class, or -1 if it is ignored."""
    return torch.tensor([classes.index(label) for label in truth.labels], dtype=torch.long).where(
        torch.from_numpy(~truth.ignored), -1
    )


def _budget(held_out: Sequence[HeldOut]) -> Budget:
    """A crop costs far more than a candidate, and few objects have only very faint ones."""
    best = [torch.zeros(0)]
    for one in held_out:
        if len(one.candidates.boxes):
            hits = (
                box_iou(torch.from_numpy(one.truth.boxes[~one.truth.ignored]), one.candidates.boxes)
                >= MIN_OVERLAP
            )
            best.append((hits * objectness(one.candidates.scores)).amax(dim=1))
    found = torch.cat(best)
    floor = float(found[found > 0].quantile(MISSED_SHARE).clamp(*FLOORS)) if found.any() else FLOORS[0]
    objects = fmean([len(one.truth) for one in held_out if len(one.truth)] or [0])
    return Budget(floor=floor, crops=round(CROPS_AN_OBJECT * (objects + 1)))


def _copies(held_out: Sequence[HeldOut], classes: Sequence[str]) -> list[np.ndarray]:
    """How often each view's true boxes are cropped, so that every class comes near `WANTED_CROPS`."""
    numbers = [_numbers(one.truth, classes).numpy() for one in held_out]
    every = np.concatenate(numbers)
    copies = np.zeros(len(every), int)
    for number in range(len(classes)):
        rows = np.flatnonzero(every == number)
        share = min(WANTED_CROPS / max(len(rows), 1), MOST_COPIES)
        copies[rows] = np.diff(np.ceil(share * np.arange(len(rows) + 1)))
    return np.split(copies, np.cumsum([len(one) for one in numbers])[:-1])


def _described(
    one: HeldOut,
    looked: Tensor,
    copies: np.ndarray,
    classes: Sequence[str],
    describer: Describer,
    cache: FeatureCache,
    place: int,
) -> tuple[Crops, Crops, Crops]:
    """A view's candidates; its true boxes, moved a little and under other cameras; and each version of it."""

    def crops(descriptions: Tensor, groups: Tensor, views: Tensor) -> Crops:
        return Crops(descriptions, groups, torch.full_like(groups, place), views)

    pixels, random = (
        cache.pixels(one.view),
        np.random.default_rng(seed_of(one.view.sample.name, one.view.window)),
    )
    versions = [describer(torch.from_numpy(pixels), torch.cat([WHOLE_VIEW, one.candidates.boxes[looked]]))]
    rows = [np.flatnonzero(copies > copy) for copy in range(copies.max(initial=0))]
    for own in rows:
        boxes = one.truth.boxes[own]
        moved = boxes + np.tile(boxes[:, 2:] - boxes[:, :2], 2) * random.normal(0, JITTER, boxes.shape)
        versions.append(
            describer(_degraded(pixels, random), torch.cat([WHOLE_VIEW, torch.tensor(moved).float()]))
        )
    views, groups = torch.arange(len(versions)), one.groups[looked]
    true_groups = _numbers(one.truth, classes)[np.concatenate([np.zeros(0, int), *rows])]
    true_views = views[1:].repeat_interleave(torch.tensor([len(own) for own in rows], dtype=torch.long))
    return (
        crops(versions[0][1:], groups, torch.zeros_like(groups)),
        crops(
            torch.cat([versions[0][:0], *(version[1:] for version in versions[1:])]), true_groups, true_views
        ),
        crops(torch.stack([version[0] for version in versions]), torch.zeros_like(views), views),
    )


def _degraded(pixels: np.ndarray, random: np.random.Generator) -> Tensor:
    """As a worse camera might see it: darker half of the time, and coarser half of the time."""
    image = Image.fromarray(pixels)
    if random.random() < 0.5:
        image = image.reduce(int(random.integers(2, COARSEST + 1))).resize(
            image.size, Image.Resampling.BILINEAR
        )
    if random.random() < 0.5:
        image = ImageEnhance.Brightness(image).enhance(random.uniform(DARKEST, 1))
    return torch.from_numpy(np.array(image))
