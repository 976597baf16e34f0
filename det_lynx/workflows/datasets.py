"""Opening a data set for training or scoring, and checking one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from det_lynx.data.formats.builder import renamed
from det_lynx.data.formats.layout import split_called, split_of_root
from det_lynx.data.formats.opening import open_dataset, verify_images
from det_lynx.data.formats.parsing import to_class_name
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
    """The images of the split `name`, or of every split for "all", each known to be whole."""
    samples = _all_images(dataset) if name == "all" else dataset.splits.get(split_called(name) or name, [])
    if not samples and not may_be_empty:
        others = ", ".join(split for split, images in dataset.splits.items() if images)
        raise LynxError(f"{dataset.root} has no images in a {name!r} split. Its splits: {others}.")
    verify_images(samples)
    return samples


def _all_images(dataset: Dataset) -> list[Sample]:
    by_path = {sample.path: sample for split in dataset.splits.values() for sample in split}
    return renamed(list(by_path.values()))


@dataclass(frozen=True)
class Material:
    """The classes and images of one task."""

    classes: list[str]
    training: Sequence[Sample]
    validation: Sequence[Sample]


def read_material(data: Path, classes: Sequence[str] | None) -> Material:
    """Everything that can be wrong with the data is found here, before the base is loaded."""
    dataset = open_for_learning(data)
    training, validation = verified_split(dataset, "train"), verified_split(dataset, "val", may_be_empty=True)
    if classes is None:
        counts = count_boxes(training)
        chosen = [name for name in dataset.classes if counts[name]] or list(dataset.classes)
        if left_out := [name for name in dataset.classes if name not in chosen]:
            log.warning("Left out, as no training image has a box of them: %s.", ", ".join(left_out))
    else:
        [chosen] = cut_tasks(dataset.classes, [[to_class_name(name, "classes") for name in classes]])
    check_learnable(chosen, training)
    return Material(chosen, training, validation)
