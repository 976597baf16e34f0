"""Opening a data set for training or scoring, and checking one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from det_lynx.data.formats.opening import open_dataset, verify_images
from det_lynx.data.formats.parsing import to_class_name
from det_lynx.data.records import Dataset, Sample
from det_lynx.data.splits import cut_tasks, with_validation
from det_lynx.data.summary import Summary, summarise
from det_lynx.data.tiles import Tiling, choose_tiling
from det_lynx.errors import LynxError
from det_lynx.progress import log, track
from det_lynx.training.learnable import check_learnable, count_boxes

DATASETS = Path("datasets")
SPLIT_SEED = 0  # not the config's seed, so that every command holds out the same images


@dataclass(frozen=True)
class Checked:
    format: str
    summary: Summary
    tiling: Tiling | None  # what `learn` would choose for all the classes


def check(path: Path) -> Checked:
    dataset = with_validation(open_dataset(path), SPLIT_SEED)
    verify_images(track([sample for split in dataset.splits.values() for sample in split], "Checking images"))
    return Checked(dataset.format, summarise(dataset), choose_tiling(dataset.splits.get("train", [])))


def open_with_validation(path: Path) -> Dataset:
    dataset = with_validation(open_dataset(path), SPLIT_SEED)
    for kind, (first, *others) in summarise(dataset).repairs.items():
        more = f", and {len(others)} more that `det-lynx check` lists" if others else ""
        log.warning("Note: %s (%s%s).", kind, first, more)
    return dataset


def verified_split(dataset: Dataset, name: str, *, may_be_empty: bool = False) -> Sequence[Sample]:
    samples = dataset.splits.get({"valid": "val", "validation": "val"}.get(name, name), [])
    if not samples and not may_be_empty:
        others = ", ".join(split for split, images in dataset.splits.items() if images)
        raise LynxError(f"{dataset.root} has no images in a {name!r} split. Its splits: {others}.")
    verify_images(samples)
    return samples


@dataclass(frozen=True)
class Material:
    classes: list[str]
    training: Sequence[Sample]
    validation: Sequence[Sample]


def read_material(data: Path, classes: Sequence[str] | None) -> Material:
    """Everything that can be wrong with the data is found here, before the base is loaded."""
    dataset = open_with_validation(data)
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
