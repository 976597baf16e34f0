"""Opening a data set for training or scoring, and checking one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from det_lynx.data.formats import open_dataset, verify_images
from det_lynx.data.records import Dataset, Sample
from det_lynx.data.splits import with_validation
from det_lynx.data.summary import Summary, summarise
from det_lynx.data.tiles import Tiling, choose_tiling
from det_lynx.errors import LynxError
from det_lynx.progress import log, track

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
    for kind, places in summarise(dataset).repairs.items():
        log.warning("%s (%d). `det-lynx check` says where.", kind, len(places))
    return dataset


def verified_split(dataset: Dataset, name: str, *, may_be_empty: bool = False) -> Sequence[Sample]:
    samples = dataset.splits.get({"valid": "val", "validation": "val"}.get(name, name), [])
    if not samples and not may_be_empty:
        others = ", ".join(split for split, images in dataset.splits.items() if images)
        raise LynxError(f"{dataset.root} has no images in a {name!r} split. Its splits: {others}.")
    verify_images(samples)
    return samples
