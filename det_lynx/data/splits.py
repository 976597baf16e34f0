"""Dividing images into training and validation, and classes into tasks."""

import difflib
import hashlib
import random
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from det_lynx.data.likeness.groups import grouped
from det_lynx.data.records import Dataset, Repair, Sample, by_group
from det_lynx.errors import LynxError

VALIDATION_SHARE = 0.2
# How many times the share a group may fill: as a rule, and for want of small groups, as with two videos.
USUAL_OVERSHOOT, MOST_OVERSHOOT = 1.25, 2.5
SPLIT_SEED = 0  # not the config's seed, so that every command holds out the same images


def hold_out(samples: Sequence[Sample], share: float, seed: int) -> tuple[list[Sample], list[Sample]]:
    """Divide samples into (kept, held), each in the given order, holding out about `share` of them.

    A group of near-identical images goes to one side. Every class stays in `kept`. A class is in `held` too
    if its share comes to half an image, or if there is room. The choice follows a hash of each name, so
    reordering the images changes nothing and adding some changes little. Model-labelled images all stay.
    """
    if not 0 <= share < 1:
        raise LynxError(f"The share to hold out must be at least 0 and below 1, not {share}.")
    ranked = sorted(samples, key=lambda sample: hashlib.sha256(ascii((seed, sample.name)).encode()).digest())
    groups = by_group(ranked)
    classes_in = [frozenset[str]().union(*(sample.shown for sample in group)) for group in groups]
    showing: dict[str, list[int]] = defaultdict(list)
    for number, names in enumerate(classes_in):
        for name in names:
            showing[name].append(number)

    held: set[Sample] = set()
    held_of: Counter[str] = Counter()
    true = sum(not sample.is_model_labelled for sample in samples)
    target = min(round(share * true), len(samples) - 1)

    def hold_if_spare(number: int, *, overshoot: float = USUAL_OVERSHOOT) -> bool:
        group, names = groups[number], classes_in[number]
        room = min(overshoot * target, len(samples) - 1) - len(held)
        is_last = any(held_of[name] + 1 == len(showing[name]) for name in names)
        is_guessed = any(sample.is_model_labelled for sample in group)
        if group[0] in held or len(group) > max(room, 1) or is_last or is_guessed:
            return False
        held.update(group)
        held_of.update(names)
        return True

    for name in sorted(showing, key=lambda name: (len(showing[name]), name)):
        if not held_of[name] and (len(held) < target or share * len(showing[name]) > 0.5):
            any(map(hold_if_spare, showing[name]))  # stops at the first that can be spared
    for wanted, overshoot in ((target, USUAL_OVERSHOOT), (target / 2, MOST_OVERSHOOT)):
        for number in range(len(groups)):
            if len(held) >= wanted:
                break
            hold_if_spare(number, overshoot=overshoot)
    return [one for one in samples if one not in held], [one for one in samples if one in held]


def with_validation(dataset: Dataset, seed: int) -> Dataset:
    """The data set with a "val" split: its own, or a share of "train", or empty if no image can be spared."""
    if "val" in dataset.splits:
        return dataset
    train = grouped(dataset.splits.get("train", []))
    kept, held = hold_out(train, VALIDATION_SHARE, seed)
    if held:
        outcome = f"held out {len(held)} of {len(train)} training images"
    elif len(by_group(train)) < len(train):
        outcome = "none held out, as too many of the images are near-identical"
    else:
        outcome = "too few images to hold any out"
    repair = Repair(f"no validation split: {outcome}", f"{dataset.root}, seed {seed}")
    splits = dataset.splits | {"train": kept, "val": held}
    return replace(dataset, splits=splits, repairs=[*dataset.repairs, repair])


def cut_tasks(classes: Sequence[str], spec: str | list[list[str]]) -> list[list[str]]:
    """The classes of each task, from lists, or from sizes such as "10-10" in alphabetical order."""
    if not isinstance(spec, str):
        if not spec or not all(spec):
            raise LynxError("Give at least one task, and at least one class in each.")
        for name in (name for task in spec for name in task if name not in classes):
            close = difflib.get_close_matches(name, classes, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"It has: {', '.join(classes)}."
            raise LynxError(f"The data set has no class {name!r}. {hint}")
        return [list(dict.fromkeys(task)) for task in spec]

    if not re.fullmatch(r"[1-9]\d{0,8}(-[1-9]\d{0,8})*", spec.replace(" ", "")):
        raise LynxError(f"Tasks are sizes such as 10-10 or 5-5-5-5, or lists of class names, not {spec!r}.")
    ends = list(accumulate(map(int, spec.replace(" ", "").split("-")), initial=0))
    if ends[-1] > len(classes):
        raise LynxError(f"The tasks {spec} need {ends[-1]} classes, but the data set has {len(classes)}.")
    ordered = sorted(classes, key=lambda name: (name.casefold(), name))
    return [ordered[start:end] for start, end in pairwise(ends)]


def named_tasks(classes: Sequence[str], spec: str | list[list[str]]) -> dict[str, list[str]]:
    """The tasks of `cut_tasks`, under names that sort in their order."""
    groups = cut_tasks(classes, spec)
    return {f"task{number:0{len(str(len(groups)))}}": group for number, group in enumerate(groups, 1)}


def images_of(
    classes: Sequence[str], samples: Sequence[Sample], most: int | None = None, seed: int = 0
) -> list[Sample]:
    """The images that hold one of the classes, or `most` of them for each class."""
    shuffled = random.Random(seed).sample(samples, len(samples))
    chosen = {one for name in classes for one in [s for s in shuffled if name in s.objects.labels][:most]}
    return [sample for sample in samples if sample in chosen]
