"""Opening a data set for training or scoring, and checking one."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from det_lynx.data.formats.builder import renamed
from det_lynx.data.formats.layout import split_called, split_of_root
from det_lynx.data.formats.opening import open_dataset, verify_images
from det_lynx.data.formats.parsing import to_class_name
from det_lynx.data.formats.readers.plain import FORMAT as NO_LABEL_FILES
from det_lynx.data.likeness.groups import grouped
from det_lynx.data.media.images import is_image
from det_lynx.data.media.sources import is_video
from det_lynx.data.paths import absolute, visible_files
from det_lynx.data.records import Dataset, Sample
from det_lynx.data.sketch import marks
from det_lynx.data.splits import SPLIT_SEED, cut_tasks, with_validation
from det_lynx.data.summary import Summary, summarise
from det_lynx.data.tiles import Tiling, choose_tiling
from det_lynx.errors import LynxError
from det_lynx.progress import log, track
from det_lynx.training.learnable import check_learnable, count_boxes

DATASETS = Path("datasets")


@dataclass(frozen=True)
class Checked:
    """What `check` found in a data set."""

    format: str
    summary: Summary
    tiling: Tiling | None  # what `learn` would choose for all the classes


def check(path: Path) -> Checked:
    dataset = with_validation(open_dataset(path), SPLIT_SEED)
    verify_images(track([sample for split in dataset.splits.values() for sample in split], "Checking images"))
    return Checked(dataset.format, summarise(dataset), choose_tiling(dataset.splits.get("train", [])))


def open_for_learning(path: Path) -> Dataset:
    """The data set with a "val" split: its own, or a share of the rest, whatever its folder is called."""
    return _with_notes(with_validation(open_dataset(path), SPLIT_SEED))


def open_with_validation(path: Path, learned: Sequence[Sequence[str]] = ()) -> Dataset:
    """The data set with a "val" split to score.

    That is all of it if it is a validation or test split, or if it has one split and no image of the sketches
    of what each task `learned` from.
    """
    dataset = open_dataset(path)
    (name, samples), *others = dataset.splits.items()
    own = split_of_root(dataset.root) if name == "train" else name
    if not others and own in ("val", "test"):
        dataset = replace(dataset, splits={"val": samples, own: samples})
    elif not others and learned and all(learned):
        verify_images(samples)
        if set().union(*learned).isdisjoint(marks(samples)):
            dataset = replace(dataset, splits={"val": samples, name: samples})
    return _with_notes(with_validation(dataset, SPLIT_SEED))


def _with_notes(dataset: Dataset) -> Dataset:
    for kind, (first, *others) in summarise(dataset).repairs.items():
        more = f", and {len(others)} more that `det-lynx check` lists" if others else ""
        log.warning("Note: %s (%s%s).", kind, first, more)
    return dataset


def verified_split(dataset: Dataset, name: str, *, may_be_empty: bool = False) -> Sequence[Sample]:
    """The images of the split `name`, or of every split for "all", each known to be whole.

    Model-labelled ones are only in "train".
    """
    samples = _all_images(dataset) if name == "all" else dataset.splits.get(split_called(name) or name, [])
    if name != "train" and (guessed := sum(sample.is_model_labelled for sample in samples)):
        log.warning("Note: %d model-labelled images of %s are not scored.", guessed, dataset.root)
        samples = [sample for sample in samples if not sample.is_model_labelled]
    if not samples and not may_be_empty:
        others = ", ".join(split for split, images in dataset.splits.items() if images)
        raise LynxError(f"{dataset.root} has no images in a {name!r} split. Its splits: {others}.")
    verify_images(samples)
    return samples


def unlabelled_files(path: Path) -> list[Path]:
    """The images and videos of a folder, or one such file. Label files are passed over."""
    if not path.exists():
        raise LynxError(f"{path}: no such file or folder.")
    files = [
        one for one in (visible_files(path) if path.is_dir() else [path]) if is_image(one) or is_video(one)
    ]
    if not files:
        raise LynxError(f"{path} has no image or video to learn from.")
    return files


def _all_images(dataset: Dataset) -> list[Sample]:
    by_path = {sample.path: sample for split in dataset.splits.values() for sample in split}
    return renamed(list(by_path.values()))


@dataclass(frozen=True)
class Material:
    """The classes and images of one task, or of one update.

    An update's `classes` are those that its images speak of. The task's others are `unlabelled` in them.
    """

    classes: list[str]
    training: Sequence[Sample]
    validation: Sequence[Sample]


@dataclass(frozen=True)
class _Part:
    """What one data set gives."""

    dataset: Dataset
    training: Sequence[Sample]
    validation: Sequence[Sample]
    is_own_split: bool = False  # its makers divided it, and that is not ours to mend


def read_material(
    data: Path | Sequence[Path],
    classes: Sequence[str] | None,
    *,
    val: Path | None = None,
    hold_out: bool = True,
    update_of: Sequence[str] | None = None,
) -> Material:
    """Everything that can be wrong with the data is found here, before the base is loaded.

    With `val`, only that is scored. Without, each set's own validation split is, or a fifth if `hold_out`.
    `update_of` is the present classes of a task to update. Then nothing is held out, and no box is needed.
    """
    paths = list(dict.fromkeys(map(absolute, [data] if isinstance(data, Path) else data)))
    if not paths:
        raise LynxError("Give a data set to learn from.")
    is_update = update_of is not None
    datasets = [open_dataset(path, may_be_empty=is_update or len(paths) > 1) for path in paths]
    if classes is None and (bare := [one for one in datasets if one.format == NO_LABEL_FILES]):
        raise LynxError(
            f"{bare[0].root} has no labels. If its images show no object of a class, name it with --classes."
        )
    parts = [
        _divided(one, holds_out=hold_out and not (is_update or val), is_scored=not val) for one in datasets
    ]
    parts = _apart([*parts, _for_validation(val)] if val else parts)

    listed = list(dict.fromkeys(name for one in datasets for name in one.classes))
    present = update_of or ()
    chosen = _choose(classes, listed, present, [sample for part in parts for sample in part.training])
    every, training, validation = {*chosen, *present}, list[Sample](), list[Sample]()
    for part in parts:
        own = set(part.dataset.classes)
        if part.training:
            # A class that no set lists was named as absent, and a set that lists none shows none.
            own |= set(chosen).difference(listed if own else ())
        training += _labelled_for(own.intersection(chosen), every, part.training)
        validation += _labelled_for(own, every, part.validation)
    if val and every.isdisjoint(parts[-1].dataset.classes):
        raise LynxError(f"{val} has none of the task's classes: {', '.join(sorted(every))}.")
    return Material(chosen, training, validation)


def _divided(dataset: Dataset, *, holds_out: bool, is_scored: bool) -> _Part:
    is_own_split = "val" in dataset.splits
    if is_own_split and not is_scored:
        log.info("Note: --val stands in for the validation split of %s, which is not used.", dataset.root)
    dataset = _with_notes(with_validation(dataset, SPLIT_SEED) if holds_out else dataset)
    training = verified_split(dataset, "train")
    validation = verified_split(dataset, "val", may_be_empty=True) if is_scored else []
    return _Part(dataset, training, validation, is_own_split)


def _for_validation(path: Path) -> _Part:
    """A data set's validation split, or else its test split, or else all of it."""
    dataset = _with_notes(open_dataset(path))
    split = next((name for name in ("val", "test") if name in dataset.splits), "all")
    return _Part(dataset, [], verified_split(dataset, split))


def _apart(parts: Sequence[_Part]) -> list[_Part]:
    """With groups and names that hold across the sets, and no image to train on that is like a scored one."""
    several = sum(bool(part.training) for part in parts) > 1
    samples = [
        replace(sample, name=f"{number}/{sample.name}") if several else sample
        for number, part in enumerate(parts, 1)
        for sample in (*part.training, *part.validation)
    ]
    if len(parts) > 1 or samples[0].group is None:  # holding out has grouped a lone set
        samples = grouped(samples)
    rest = iter(samples)
    parts = [
        replace(
            part,
            training=[next(rest) for _ in part.training],
            validation=[next(rest) for _ in part.validation],
        )
        for part in parts
    ]
    return [_without_leaks(part, parts) for part in parts]


def _without_leaks(part: _Part, parts: Sequence[_Part]) -> _Part:
    others = [one for one in parts if one is not part or not part.is_own_split]
    scored = {sample.group for one in others for sample in one.validation}
    kept, root = [sample for sample in part.training if sample.group not in scored], part.dataset.root
    if part.training and not kept:
        raise LynxError(
            f"Every image of {root} is a validation image, or nearly one, so none is left to learn."
        )
    if left_out := len(part.training) - len(kept):
        log.warning(
            "Note: %d of the images of %s do not train, being copies or near copies of validation images.",
            left_out,
            root,
        )
    return replace(part, training=kept)


def _choose(
    named: Sequence[str] | None, listed: Sequence[str], present: Sequence[str], training: Sequence[Sample]
) -> list[str]:
    if named is not None:
        known = list(dict.fromkeys([*listed, *present]))
        [chosen] = cut_tasks(known, [[to_class_name(name, "classes") for name in named]])
    elif listed:
        counts = count_boxes(training)
        chosen = [name for name in listed if counts[name] or name in present] or list(listed)
        if left_out := [name for name in listed if name not in chosen]:
            log.warning("Left out, as no training image has a box of them: %s.", ", ".join(left_out))
    elif present:
        chosen = list(present)
        log.warning("The label files are all empty, which says that no image shows %s.", ", ".join(chosen))
    else:
        raise LynxError("The data sets hold no box to learn from.")
    check_learnable([name for name in chosen if name not in present], training)
    return chosen


def _labelled_for(labelled: Collection[str], every: set[str], samples: Iterable[Sample]) -> list[Sample]:
    """The rest of `every` class is unlabelled in these images, and so has no box."""
    unlabelled = frozenset(every.difference(labelled))
    return [replace(one.only(set(one.objects.labels) - unlabelled), unlabelled=unlabelled) for one in samples]
