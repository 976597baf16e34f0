"""Classification data: a folder of images for each class. An image is one object that fills it."""

import shutil
from pathlib import Path

import numpy as np
from filelock import FileLock

from det_lynx.data.formats.layout import split_called
from det_lynx.data.formats.parsing import to_class_name
from det_lynx.data.media.images import is_image, read_header
from det_lynx.data.paths import absolute, visible_files
from det_lynx.data.records import Dataset, Objects, Sample
from det_lynx.errors import LynxError

CLASS_ORDER_SEED = 1993  # the convention of class-incremental benchmarks, with NumPy's legacy generator


def open_class_folders(path: Path) -> Dataset:
    """Read CLASS/image or SPLIT/CLASS/image. Folders below a class's own are part of it."""
    root = absolute(path)
    if not root.is_dir():
        raise LynxError(f"{root}: no such folder. Give data.root a folder of images for each class.")
    images = {file: file.relative_to(root).parts for file in visible_files(root) if is_image(file)}
    if not images:
        raise LynxError(f"{root} has no images.")
    # "train" is a class in CIFAR-100, so folders are splits only if they all are.
    top = {parts[0]: split_called(parts[0]) for parts in images.values()}
    has_splits = all(top.values())
    if not has_splits and len({split for split in top.values() if split}) > 1:
        other = min(name for name in top if not top[name])
        raise LynxError(f"{root / other} lies beside the folders of splits. Move it into one, or away.")
    splits: dict[str, list[Sample]] = {}
    for file, parts in images.items():
        folder, *rest = parts[has_splits:] or ("",)
        if not rest:
            raise LynxError(f"{file} is in no class's folder.")
        width, height, _ = read_header(file)
        objects = Objects.of([[0, 0, width, height]], [to_class_name(folder, str(file.parent))])
        split = top[parts[0]] if has_splits else None
        splits.setdefault(split or "train", []).append(Sample(file, "/".join(parts), width, height, objects))
    classes = sorted({sample.objects.labels[0] for split in splits.values() for sample in split})
    return Dataset(root, "folders", tuple(classes), splits)


def shuffled_tasks(classes: tuple[str, ...], count: int) -> list[list[str]]:
    """The classes of each of `count` tasks, as even in size as can be."""
    if count > len(classes):
        raise LynxError(f"data.tasks is {count}, but the data set has only {len(classes)} classes.")
    order = np.random.RandomState(CLASS_ORDER_SEED).permutation(len(classes))
    return [[classes[index] for index in part] for part in np.array_split(order, count)]


def fetch_cifar100(folder: Path) -> Path:
    """Return `folder`/cifar100 in class folders, written from torchvision's download (170 MB) if missing."""
    from torchvision.datasets import CIFAR100

    root, staging = folder / "cifar100", folder / ".cifar100-partial"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".cifar100.lock"):
        if root.is_dir():
            return root
        try:
            splits = {split: CIFAR100(folder, split == "train", download=True) for split in ("train", "test")}
        except (OSError, RuntimeError) as error:
            raise LynxError(
                f"Could not fetch CIFAR-100 ({error}). Get {CIFAR100.url} another way, into {folder}."
            ) from error
        shutil.rmtree(staging, ignore_errors=True)
        for split, images in splits.items():
            for number, (image, label) in enumerate(images):
                path = staging / split / images.classes[label] / f"{number:05}.png"
                path.parent.mkdir(parents=True, exist_ok=True)
                image.save(path)
        return staging.rename(root)
