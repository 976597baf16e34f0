"""Opening a data set, whichever format it is in."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from det_lynx.data.formats.builder import DatasetBuilder, renamed
from det_lynx.data.formats.class_lists import may_list_classes
from det_lynx.data.formats.coco import read_coco
from det_lynx.data.formats.layout import LABEL_WORDS, folders_up_to_set, split_of_root
from det_lynx.data.formats.predictions import is_predicted
from det_lynx.data.formats.voc import read_voc
from det_lynx.data.formats.yolo import read_yolo
from det_lynx.data.media.images import is_image, verify_image
from det_lynx.data.paths import absolute, entries_of, folded, visible_files
from det_lynx.data.records import Dataset, Sample
from det_lynx.errors import LynxError

_READERS = {"voc": read_voc, "yolo": read_yolo, "coco": read_coco}
_REPORT_FILES = ("coco_results.json", "coco_truth.json", "metrics.json")  # what `evaluate` writes


def open_dataset(path: Path) -> Dataset:
    """Read a VOC, COCO or YOLO data set from its folder, its JSON file or its class list.

    Only the images' headers are read, and no validation split is held out.
    """
    path = absolute(path)
    if path.is_dir():
        try:
            return _open_folder(path)
        except LynxError:
            if part := _open_as_part(path):
                return part
            raise
    if not path.exists():
        raise LynxError(f"{path}: no such file or folder.")
    if path.suffix.lower() == ".json":
        return read_coco(DatasetBuilder(path.parent, "coco"), [path])
    if may_list_classes(path):
        return read_yolo(DatasetBuilder(path.parent, "yolo"), list(visible_files(path.parent)), path)
    raise LynxError(
        f"{path}: name a data set's folder, a COCO JSON file or a YOLO data.yaml. Unpack archives."
    )


def verify_images(samples: Iterable[Sample]) -> None:
    """Raise if any image is missing or cut short, naming the first few so that one run finds them all."""
    problems = []
    for sample in samples:
        try:
            verify_image(sample.path)
        except LynxError as error:
            problems.append(str(error))
    if problems:
        more = [f"... and {len(problems) - 10} more."] if len(problems) > 10 else []
        raise LynxError("\n".join(problems[:10] + more))


def _open_as_part(folder: Path) -> Dataset | None:
    """One split's images, when their labels or class names are kept further up."""
    home = folders_up_to_set(folder)[-1]
    if not split_of_root(folder) or not any(
        may_list_classes(entry) or folded(entry.name) in LABEL_WORDS for entry in entries_of(home)
    ):
        return None
    with suppress(LynxError):
        whole = _open_folder(home)
        inside = {
            s.path: s for split in whole.splits.values() for s in split if s.path.is_relative_to(folder)
        }
        if inside:
            return replace(whole, root=folder, splits={"train": renamed(list(inside.values()))})
    return None


def _open_folder(root: Path) -> Dataset:
    files = [file for file in visible_files(root) if file.name not in _REPORT_FILES]
    found = _label_files(files)
    # The sort is stable, so it only moves the formats that have nothing but predictions to the end.
    order = sorted(found, key=lambda format: all(is_predicted(file, root) for file in found[format]))
    if not found:
        raise LynxError(
            f"{root}: no labels found for its {sum(map(is_image, files))} images. Expected VOC (an XML file "
            "an image), COCO (a JSON file) or YOLO (a text file an image, and data.yaml or classes.txt)."
        )
    format, *others = order
    builder = DatasetBuilder(root, format)
    for other in others:
        builder.note(f"possible {other.upper()} labels not read", found[other][0])
    return _READERS[format](builder, files)


def _label_files(files: Sequence[Path]) -> dict[str, list[Path]]:
    """The files that speak for each format, with the likeliest format first."""
    stems = {folded(name) for file in files if is_image(file) for name in (file.stem, file.name)}

    def ending(suffix: str) -> list[Path]:
        return [file for file in files if file.suffix.lower() == suffix]

    paired = {
        format: [file for file in ending(suffix) if folded(file.stem) in stems]
        for format, suffix in (("voc", ".xml"), ("yolo", ".txt"))
    }
    has_class_list = any(map(may_list_classes, files))
    ranked = [
        *sorted(
            [("voc", paired["voc"]), ("yolo", paired["yolo"] if has_class_list else [])],
            key=lambda pair: -len(pair[1]),
        ),
        # Label Studio puts notes.json in its YOLO exports.
        ("coco", [file for file in ending(".json") if not (paired["yolo"] and file.name == "notes.json")]),
        # The rest is no sure sign, but its reader can say what is missing.
        ("yolo", paired["yolo"]),
        ("voc", ending(".xml")),
    ]
    found: dict[str, list[Path]] = {}
    for format, evidence in ranked:
        if evidence:
            found.setdefault(format, evidence)
    return found or ({"yolo": []} if has_class_list else {})
