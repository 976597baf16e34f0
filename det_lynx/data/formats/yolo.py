"""Reading YOLO: one text file an image, with a class index and fractions of the image on each row."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from det_lynx.data.formats.builder import DatasetBuilder, Label
from det_lynx.data.formats.class_lists import (
    CLASS_LIST_NAME,
    ClassList,
    disagreement,
    find_class_lists,
    may_list_classes,
    to_index,
)
from det_lynx.data.formats.layout import IMAGE_WORDS, group_by_split, split_called, split_of_folder
from det_lynx.data.formats.parsing import read_lines, to_number
from det_lynx.data.formats.predictions import SKIPPED, is_predicted
from det_lynx.data.media.images import Header, is_image, read_header
from det_lynx.data.paths import Finder, folded, visible_files
from det_lynx.data.records import Dataset
from det_lynx.errors import LynxError

_LARGEST_FRACTION = 1.5  # a box may overhang the image, but a value past this is in pixels


def read_yolo(builder: DatasetBuilder, files: Sequence[Path], class_list_file: Path | None = None) -> Dataset:
    """Read the data set that `files`, everything under the builder's root, make up."""
    lists = find_class_lists([class_list_file] if class_list_file else files)
    if not lists:
        raise LynxError(
            f"{class_list_file or builder.root}: YOLO labels need class names, as `names` in a data.yaml or "
            f"one a line in {CLASS_LIST_NAME}. Add one, or name the folder that holds it."
        )
    class_list = lists[0]
    if other := next((one for one in lists if one.settings != class_list.settings), None):
        raise disagreement(class_list, other)
    builder.sources.update(one.file for one in lists)
    if len(set(class_list.names.values())) < len(class_list.names):
        builder.note("classes of the same name merged", class_list.file)
    if class_list.settings.get("nc") not in (None, str(len(class_list.names))):
        builder.note("`nc` that disagrees with `names` ignored", class_list.file)
    return _Reader(builder, class_list).read(files)


class _Reader:
    def __init__(self, builder: DatasetBuilder, class_list: ClassList) -> None:
        self._builder = builder
        self._class_list = class_list
        self._finder = Finder()
        self._homes = [class_list.file.parent if class_list.settings else builder.root]
        if isinstance(path := class_list.settings.get("path"), str):
            self._homes += filter(None, [self._finder.locate(path, self._homes)])

    def read(self, files: Sequence[Path]) -> Dataset:
        root, builder = self._builder.root, self._builder
        label_of = self._label_files(filter(is_image, files))
        labels = set(label_of.values())
        texts = [
            f for f in files if f.suffix.lower() == ".txt" and f not in labels and not may_list_classes(f)
        ]

        # Pictures in a folder with no split's name and no labels are previews or results, not backgrounds.
        labelled_folders = {image.parent for image, label in label_of.items() if label}
        placed = ((image, split_of_folder(image, root)) for image in label_of)
        splits = group_by_split(pair for pair in placed if pair[1] or pair[0].parent in labelled_folders)
        lists = {
            split: [text] for text in texts if text.parent == root and (split := split_called(text.stem))
        }
        sources = lists | self._declared_sources()
        splits |= {
            split: [i for path in paths for i in self._images(path)] for split, paths in sources.items()
        }

        used = dict.fromkeys(image for images in splits.values() for image in images)
        image_of: dict[Path, Path] = {}
        outside = self._label_files(image for image in used if image not in label_of)
        found = label_of | outside
        self._class_list = self._class_list.as_used_by(filter(None, map(found.get, used)))
        for image in used:
            label = found[image]
            if label and image_of.setdefault(label, image) != image:
                raise LynxError(f"{label} could label {image_of[label]} or {image}. Rename one of them.")
            self._add(image, label)
        builder.note_each("image in no split left out", (image for image in label_of if image not in used))
        known = {*image_of, *(path for paths in sources.values() for path in paths)}
        builder.sources.update(known)
        label_folders = {label.parent for label in image_of}
        for text in texts:
            if text not in known and (text.parent != root or root in label_folders):
                builder.note(
                    SKIPPED if is_predicted(text, root) else "label file without an image left out", text
                )
        return builder.build(self._class_list.names.values(), splits)

    def _declared_sources(self) -> dict[str, list[Path]]:
        """The folders and list files that the YAML file gives for each split."""
        sources: dict[str, list[Path]] = {}
        for key, value in self._class_list.settings.items():
            split, where = split_called(key), f"{self._class_list.file}, {key}"
            if split is None or value in ("", "~", "null"):
                continue
            entries = value if isinstance(value, list) else [value]
            if not all(isinstance(entry, str) for entry in entries):
                raise LynxError(f"{where}: expected a path or a list of paths.")
            for entry in dict.fromkeys(entries):
                if source := self._locate(entry, self._homes, where):
                    sources.setdefault(split, []).append(source)
                else:
                    self._builder.note("split path that does not exist skipped", f"{where}: {entry}")
        return sources

    def _locate(self, written: str, folders: Sequence[Path], where: str) -> Path | None:
        found = self._finder.locate(written, folders)
        if found and not any(found == folder / written for folder in folders):
            self._builder.note("path from another machine found beside the file", where)
        return found

    def _images(self, source: Path) -> Iterator[Path]:
        if source.is_dir():
            yield from filter(is_image, visible_files(source))
            return
        for number, line in read_lines(source):
            where = f"{source}, line {number}"
            image = self._locate(line, [source.parent, *self._homes], where)
            if image is None:
                raise LynxError(f"{where}: the image {line[:200]} is missing.")
            yield image

    def _label_files(self, images: Iterable[Path]) -> dict[Path, Path | None]:
        """Each image's label file. Predictions count only in a folder of images that has no true labels."""
        candidates = {image: list(self._candidates(image)) for image in images}
        in_folder = {label.parent: label for labels in candidates.values() for label in labels}
        predicted = {folder for folder, label in in_folder.items() if is_predicted(label, self._builder.root)}
        true = {
            image: [one for one in labels if one.parent not in predicted]
            for image, labels in candidates.items()
        }
        labelled = {image.parent for image, labels in true.items() if labels}
        return {
            image: next(iter(true[image] if image.parent in labelled else labels), None)
            for image, labels in candidates.items()
        }

    def _candidates(self, image: Path) -> Iterator[Path]:
        """Beside the image, or with `labels` for the last `images` in its path, or in `labels` nearby."""
        name, folder, root = f"{image.stem}.txt", image.parent, self._builder.root
        mirrors = [
            (parent.parent, ["labels", *folder.parts[len(parent.parts) :]])
            for parent in image.parents
            if folded(parent.name) in IMAGE_WORDS
        ]
        for start, parts in [(folder, []), *mirrors[:1], (folder, ["labels"]), (folder.parent, ["labels"])]:
            label = self._finder.find(start, *parts, name)
            # Labels from outside the data set may count their classes differently.
            inside = label and (label.is_relative_to(root) or not image.is_relative_to(root))
            if label and inside and not may_list_classes(label):
                yield label

    def _add(self, image: Path, label_file: Path | None) -> None:
        header = read_header(image)
        if label_file is None:
            self._builder.note("image without a label file read as having no objects", image)
        labels: dict[tuple[object, ...], Label] = {}
        for number, row in read_lines(label_file) if label_file else ():
            label = self._label(row, header, f"{label_file}, line {number}")
            if labels.setdefault((label.name, label.box), label) is not label:  # as YOLO's trainers do
                self._builder.note("box listed twice read once", label.where)
        self._builder.add(image, header, labels.values())

    def _label(self, row: str, header: Header, where: str) -> Label:
        first, *rest = row.split()
        if len(rest) < 4:
            raise LynxError(f"{where}: expected `class x_center y_center width height`, separated by spaces.")
        index = to_index(first, where)
        if index not in self._class_list.names:
            raise LynxError(
                f"{where}: class {index} is not among the {len(self._class_list.names)} names in "
                f"{self._class_list.file}, which count from 0."
            )
        values = [to_number(value, where) for value in rest]
        if len(values) == 5 or (len(values) > 4 and "kpt_shape" in self._class_list.settings):
            self._builder.note("score or keypoints after a box ignored", where)
            values = values[:4]
        if len(values) % 2:
            raise LynxError(f"{where}: {len(values)} numbers are neither a box nor a polygon's x y pairs.")
        if (largest := max(values, key=abs)) > _LARGEST_FRACTION or largest < -_LARGEST_FRACTION:
            raise LynxError(
                f"{where}: {largest:g} looks like pixels, but YOLO needs fractions from 0 to 1. "
                "Divide by the image's width and height."
            )
        if len(values) == 4:
            x, y, width, height = values
            left, top, right, bottom = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        else:
            self._builder.note("polygon read as the box around it", where)
            xs, ys = values[::2], values[1::2]
            left, top, right, bottom = min(xs), min(ys), max(xs), max(ys)
        box = (left * header.width, top * header.height, right * header.width, bottom * header.height)
        return Label(self._class_list.names[index], box, where)
