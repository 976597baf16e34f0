"""Reading YOLO: one text file an image, with a class index and fractions of the image on each row."""

from pathlib import Path

from det_lynx.data.formats import shapes
from det_lynx.data.formats.builder import DatasetBuilder, Label
from det_lynx.data.formats.class_lists import (
    CLASS_LIST_NAME,
    ClassList,
    disagreement,
    find_class_lists,
    has_rows,
    may_list_classes,
    to_index,
)
from det_lynx.data.formats.image_search import ELSEWHERE
from det_lynx.data.formats.layout import group_by_split, split_of_folder
from det_lynx.data.formats.listing import Listing
from det_lynx.data.formats.parsing import read_lines, to_number
from det_lynx.data.formats.predictions import SKIPPED, is_predicted, listed_as_predicted
from det_lynx.data.formats.readers import yolo_pairs
from det_lynx.data.formats.readers.protocol import Claim, Evidence, IncompleteError
from det_lynx.data.formats.readers.yolo_rows import RowStyle
from det_lynx.data.formats.readers.yolo_splits import Splits, darknet_settings
from det_lynx.data.media.images import is_image, read_header
from det_lynx.data.paths import Finder
from det_lynx.data.records import Dataset
from det_lynx.errors import LynxError


class YoloReader:
    """The layouts of Darknet, Ultralytics and the tools that export to them."""

    format, title = "yolo", "YOLO"
    file_per_image = True

    def claim(self, listing: Listing) -> Claim:
        if listing.named:
            is_ours = may_list_classes(listing.named) or listing.named.suffix.lower() == ".data"
            return Claim([listing.named] if is_ours else [], Evidence.LABELS)
        lists = list(filter(may_list_classes, listing.files))
        texts = [
            text for text in listing.ending(".txt") if listing.is_named_for_an_image(text) or has_rows(text)
        ]
        true = [text for text in texts if not is_predicted(text, listing.root)]
        if not true:
            return Claim(texts, Evidence.PREDICTIONS) if texts else Claim(lists, Evidence.EXTENSION)
        if lists and any(map(listing.is_named_for_an_image, true)):
            return Claim(true, Evidence.LABELS)
        return Claim(true, Evidence.INCOMPLETE if any(map(has_rows, true)) else Evidence.EXTENSION)

    def read(self, listing: Listing, builder: DatasetBuilder) -> Dataset:
        root, finder = listing.root, Finder()
        darknet = darknet_settings(listing)
        class_list = _class_list(listing, builder, darknet)
        usual = yolo_pairs.in_usual_places(filter(is_image, listing.files), root, finder)
        taken = set(usual.values())
        texts = [
            f
            for f in listing.files
            if f.suffix.lower() == ".txt" and f not in taken and not may_list_classes(f)
        ]
        named = yolo_pairs.by_name(usual, texts, root)
        label_of = usual | named
        taken.update(named.values())

        paths = Splits(listing, builder, finder)
        settings = (class_list.file, class_list.settings) if class_list.settings else darknet
        declared = paths.declared(*settings) if settings else {}
        known = {source for sources in declared.values() for source in sources}
        listed = paths.listed([text for text in texts if text not in known and text not in taken])
        splits = {
            split: [image for source in sources for image in paths.images(source, split)]
            for split, sources in (listed | declared).items()
        }
        # A folder with no images declares nothing: the export left them out, and they are elsewhere.
        splits = {split: images for split, images in splits.items() if images}
        if not splits or any(image.is_relative_to(root) for images in splits.values() for image in images):
            splits = _by_folder(label_of, root) | splits

        used = dict.fromkeys(image for images in splits.values() for image in images)
        builder.note_each("image in no split left out", (image for image in label_of if image not in used))
        builder.note_each(ELSEWHERE, (label for image, label in named.items() if image in used))
        label_of |= yolo_pairs.in_usual_places(
            (image for image in used if image not in label_of), root, finder
        )
        image_of = _images_by_label({image: label_of[image] for image in used}, class_list, root)
        known |= {*image_of, *(source for sources in listed.values() for source in sources)}
        builder.sources.update(known)
        label_folders = {label.parent for label in image_of}
        for text in texts:
            if text not in known and (text.parent != root or root in label_folders):
                builder.note(
                    SKIPPED if is_predicted(text, root) else "label file without an image left out", text
                )
        if not image_of and (orphan := next(filter(has_rows, texts), None)):
            raise IncompleteError(f"{orphan}: its image is missing. Put the images anywhere in {root}.")

        spaced = class_list.as_used_by(image_of)
        if spaced != class_list:
            builder.note("blank line among the class names skipped", class_list.file)
        style = RowStyle(image_of, class_list.settings)
        predicted = listed_as_predicted(image_of) | {one for one in image_of if is_predicted(one, root)}
        builder.predicted = {image_of[label]: label for label in predicted}
        for image in used:
            _add(builder, image, label_of[image], spaced, style)
        return builder.build(spaced.names.values(), splits)


def _class_list(
    listing: Listing, builder: DatasetBuilder, darknet: tuple[Path, dict[str, str]] | None
) -> ClassList:
    files = [listing.named] if listing.named and may_list_classes(listing.named) else listing.files
    lists = find_class_lists(files) if not darknet else []
    if darknet:
        names = Finder().locate(darknet[1].get("names") or CLASS_LIST_NAME, [darknet[0].parent, listing.root])
        lists = (names and find_class_lists([names])) or find_class_lists(files)
    if not lists:
        raise _needs_names(listing.named or listing.root)
    class_list = lists[0]
    if other := next((one for one in lists if one.settings != class_list.settings), None):
        raise disagreement(class_list, other)
    builder.sources.update(one.file for one in lists)
    if len(set(class_list.names.values())) < len(class_list.names):
        builder.note("classes of the same name merged", class_list.file)
    if class_list.settings.get("nc") not in (None, str(len(class_list.names))):
        builder.note("`nc` that disagrees with `names` ignored", class_list.file)
    return class_list


def _needs_names(path: Path) -> LynxError:
    return IncompleteError(
        f"{path}: YOLO labels need class names, as `names` in a data.yaml or one a line in "
        f"{CLASS_LIST_NAME}. Add one, or name the folder that holds it."
    )


def _by_folder(label_of: yolo_pairs.Pairs, root: Path) -> dict[str, list[Path]]:
    """Pictures in a folder with no split's name and no labels are previews or results, not backgrounds."""
    labelled_folders = {image.parent for image, label in label_of.items() if label}
    placed = (
        (image, split_of_folder(image, root) or (split_of_folder(label, root) if label else None))
        for image, label in label_of.items()
    )
    return group_by_split(pair for pair in placed if pair[1] or pair[0].parent in labelled_folders)


def _images_by_label(label_of: yolo_pairs.Pairs, class_list: ClassList, root: Path) -> dict[Path, Path]:
    image_of: dict[Path, Path] = {}
    for image, label in label_of.items():
        if label and image_of.setdefault(label, image) != image:
            raise LynxError(f"{label} could label {image_of[label]} or {image}. Rename one of them.")
    # A list that came with predictions is in the model's order, which other labels need not share.
    if is_predicted(class_list.file, root) and not all(is_predicted(label, root) for label in image_of):
        raise _needs_names(root)
    return image_of


def _add(
    builder: DatasetBuilder, image: Path, file: Path | None, class_list: ClassList, style: RowStyle
) -> None:
    header = read_header(image)
    if file is None:
        builder.note("image without a label file read as having no objects", image)
    labels: dict[tuple[object, ...], Label] = {}
    for number, row in read_lines(file) if file else ():
        where, (first, *rest) = f"{file}, line {number}", row.split()
        if len(rest) < 4:
            raise LynxError(f"{where}: expected `class x_center y_center width height`, separated by spaces.")
        if (index := to_index(first, where)) not in class_list.names:
            raise LynxError(
                f"{where}: class {index} is not among the {len(class_list.names)} names in "
                f"{class_list.file}, which count from 0."
            )
        box, repair = style.box([to_number(value, where) for value in rest], where)
        if repair:
            builder.note(repair, where)
        label = Label(class_list.names[index], shapes.scaled(box, header.width, header.height), where)
        if labels.setdefault((label.name, label.box), label) is not label:  # as YOLO's trainers do
            builder.note("box listed twice read once", where)
    builder.add(image, header, labels.values())
