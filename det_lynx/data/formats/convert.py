"""Writing a whole data set, images and splits included, in any format."""

import filecmp
import itertools
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

import yaml

from det_lynx.data.formats.builder import StoredDataset
from det_lynx.data.formats.class_lists import find_class_lists, has_rows
from det_lynx.data.formats.layout import SPLITS, folders_of_set
from det_lynx.data.formats.writers import check_writable, is_json_file, open_writer, writer_type, writing_to
from det_lynx.data.media.images import is_image
from det_lynx.data.paths import (
    entries_of,
    folded,
    inner_parts,
    output_path,
    visible_files,
    without_image_suffix,
)
from det_lynx.data.records import Dataset, Repair, Sample
from det_lynx.data.splits import SPLIT_SEED, with_validation
from det_lynx.errors import LynxError
from det_lynx.files import PARTIAL_PREFIX, replacing, write_atomically

Splits = dict[str, list[Sample]]


@dataclass(frozen=True)
class _Layout:
    """Where each split's images and labels go, and the other files that the format needs."""

    images: dict[str, Path]
    labels: dict[str, Path]
    texts: dict[Path, str] = field(default_factory=dict)


def convert_dataset(
    dataset: Dataset, format: str, out: Path, *, split: str | None = None, overwrite: bool = False
) -> list[Repair]:
    """Write the data set, or one split of it, to the folder `out`, and return what had to change.

    For one split in COCO format, `out` may be a JSON file, and the images then go in `images` beside it.
    No file is replaced until all the new ones are whole, and none that the data set was read from ever is.
    """
    writer_type(format)
    if split is not None and split not in dataset.splits:
        raise LynxError(f"{dataset.root} has no split {split!r}. It has: {', '.join(dataset.splits)}.")
    chosen = {name: samples for name, samples in dataset.splits.items() if samples and split in (None, name)}
    repairs = list(_losses(dataset.classes, chosen, format))
    # VOC keeps all splits in one folder, so there a name must be unique across them.
    names = _FileNames(repairs)
    splits = {
        name: [names.assign(sample, scope="" if format == "voc" else name) for sample in samples]
        for name, samples in chosen.items()
    }
    layout = _layout(format, out, splits, dataset.classes)
    if format == "yolo":
        layout.texts.update(_yolo_settings(replace(dataset, splits=splits), out, repairs))
    images = {output_path(layout.images[name], s.name, ""): s.path for name in splits for s in splits[name]}
    home = out.parent if format == "coco" and is_json_file(out) else out
    check_writable([home / PARTIAL_PREFIX], overwrite=True)
    with writing_to(out):
        copies = {
            new: old
            for new, old in images.items()
            if not (new.is_file() and filecmp.cmp(old, new, shallow=False))
        }
        home.mkdir(parents=True, exist_ok=True)
    with writing_to(out), tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=home) as staging:

        def staged(path: Path) -> Path:
            return staging / path.relative_to(home)

        for name, samples in splits.items():
            with open_writer(format, staged(layout.labels[name]), dataset.classes) as writer:
                for sample in samples:
                    writer.add(sample)
        for path, text in layout.texts.items():
            write_atomically(staged(path), text)
        files = [*copies, *(home / file.relative_to(staging) for file in visible_files(Path(staging)))]
        _refuse_sources(dataset, files)
        check_writable(files, overwrite=overwrite)
        if format == "yolo":
            _refuse_strays(layout, images)
            _refuse_renumbering(out, dataset.classes, set(files))
        for new, old in copies.items():
            with replacing(staged(new)) as partial:
                shutil.copyfile(old, partial)
        for file in files:
            file.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(staged(file), file)  # a rename, unless a linked folder leads to another disk
    return repairs


def _layout(format: str, out: Path, splits: Splits, classes: Sequence[str]) -> _Layout:
    def by_split(pattern: str) -> dict[str, Path]:
        return {split: out / pattern.format(split) for split in splits}

    if format == "voc":
        lists = {
            path: "".join(f"{without_image_suffix(sample.name)}\n" for sample in splits[split])
            for split, path in by_split("ImageSets/Main/{}.txt").items()
        }
        return _Layout(by_split("JPEGImages"), by_split("Annotations"), lists)
    if format == "yolo":
        return _Layout(by_split("images/{}"), by_split("labels/{}"))
    if not is_json_file(out):
        return _Layout(by_split("images/{}"), by_split("annotations/instances_{}.json"))
    if len(splits) > 1:
        raise LynxError(f"{out} can hold one split. Choose one of {', '.join(splits)}, or name a folder.")
    return _Layout(dict.fromkeys(splits, out.parent / "images"), dict.fromkeys(splits, out))


def _yolo_settings(dataset: Dataset, out: Path, repairs: list[Repair]) -> dict[Path, str]:
    """data.yaml and its lists. Trainers refuse one that lacks the key `train`, or images under `val`."""
    present = [split for split in SPLITS if (out / "images" / split).is_dir()]
    paths = {split: f"images/{split}" for split in (*present, *dataset.splits)}
    texts = {}
    if "val" not in paths and "train" in dataset.splits:
        divided = with_validation(dataset, SPLIT_SEED)
        repairs.append(divided.repairs[-1])
        for split in ("train", "val") if divided.splits["val"] else ():
            paths[split] = f"{split}.txt"
            texts[out / paths[split]] = "".join(f"./images/train/{s.name}\n" for s in divided.splits[split])
    settings = {"train": None, "val": next(iter(paths.values()))} | paths
    names = {"names": dict(enumerate(dataset.classes))}
    return texts | {out / "data.yaml": yaml.safe_dump(settings | names, allow_unicode=True, sort_keys=False)}


def _refuse_sources(dataset: Dataset, files: Iterable[Path]) -> None:
    """Labels hold more than boxes, such as masks and attributes, which writing them again would lose."""
    images = (sample.path for split in dataset.splits.values() for sample in split)
    sources = [*images, *(dataset.sources if isinstance(dataset, StoredDataset) else ())]
    by_name: dict[str, list[Path]] = {}
    for source in sources:
        by_name.setdefault(folded(source.resolve().name), []).append(source)
    for file in filter(Path.is_file, files):
        if any(map(file.samefile, by_name.get(folded(file.resolve().name), ()))):
            raise LynxError(f"{file} is part of the data set that is being converted. Choose another place.")


def _refuse_renumbering(out: Path, classes: Sequence[str], written: set[Path]) -> None:
    """The new data.yaml also names the boxes of the label files that stay."""
    files = [
        file for folder in folders_of_set(out) if folder.is_relative_to(out) for file in entries_of(folder)
    ]
    names = dict(enumerate(classes))
    if all(old.names.items() <= names.items() for old in find_class_lists(files)):
        return
    for label in (file for file in files if file not in written and has_rows(file)):
        raise LynxError(f"{label} is numbered for other classes. Remove it, or choose another folder.")


def _refuse_strays(layout: _Layout, images: dict[Path, Path]) -> None:
    """A YOLO split is all that its folder holds, so an image from an earlier data set would join it."""
    for folder in filter(Path.is_dir, layout.images.values()):
        for stray in (file for file in visible_files(folder) if is_image(file) and file not in images):
            raise LynxError(
                f"{stray} would become part of the data set. Remove it, or choose another folder."
            )


def _losses(classes: Sequence[str], splits: Splits, format: str) -> Iterator[Repair]:
    samples = [sample for split in splits.values() for sample in split]
    for sample in samples:
        for row in sample.objects.ignored.nonzero()[0]:
            where, crowd = f"{sample.path}, object {row + 1}", sample.objects.crowd[row]
            if format == "yolo":
                yield Repair(f"{'crowd' if crowd else 'difficult'} box written as an ordinary one", where)
            elif format == "voc" and crowd:
                yield Repair("crowd box written as difficult", where)
    if format == "voc":
        boxed = {label for sample in samples for label in sample.objects.labels}
        yield from (Repair("class with no boxes left out", name) for name in classes if name not in boxed)


class _FileNames:
    """Gives each image a visible name, with a stem that no other image of its scope has."""

    def __init__(self, repairs: list[Repair]) -> None:
        self._repairs = repairs
        self._taken: set[tuple[str, str]] = set()
        self._numbers = itertools.count(2)

    def assign(self, sample: Sample, scope: str) -> Sample:
        path = PurePosixPath(*(part.lstrip(". ") for part in inner_parts(sample.name)))
        stem = base = without_image_suffix(str(path)).rstrip()
        while (scope, folded(stem)) in self._taken or folded(PurePosixPath(stem).name) == "classes":
            stem = f"{base}_{next(self._numbers)}"
        self._taken.add((scope, folded(stem)))
        # Readers find images by their extension, and decoders go by the content.
        name = stem + (path.suffix if is_image(Path(path)) else ".jpg")
        if name != sample.name:
            self._repairs.append(
                Repair("image renamed to have a label file of its own", f"{sample.path}: {name}")
            )
        return replace(sample, name=name)
