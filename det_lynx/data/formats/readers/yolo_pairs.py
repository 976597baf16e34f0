"""Pairing YOLO's label files with images, of which they hold no name."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from det_lynx.data.formats.class_lists import has_rows, may_list_classes
from det_lynx.data.formats.image_search import ImageSearch
from det_lynx.data.formats.layout import IMAGE_WORDS, split_of_folder
from det_lynx.data.formats.predictions import is_predicted
from det_lynx.data.paths import Finder, folded
from det_lynx.errors import LynxError

type Pairs = dict[Path, Path | None]


def in_usual_places(images: Iterable[Path], root: Path, finder: Finder) -> Pairs:
    """Each image's label file. Predictions count only in a folder of images that has no true labels."""
    candidates = {image: list(_candidates(image, root, finder)) for image in images}
    in_folder = {label.parent: label for labels in candidates.values() for label in labels}
    predicted = {folder for folder, label in in_folder.items() if is_predicted(label, root)}
    true = {
        image: [one for one in labels if one.parent not in predicted] for image, labels in candidates.items()
    }
    labelled = {image.parent for image, labels in true.items() if labels}
    return {
        image: next(iter(true[image] if image.parent in labelled else labels), None)
        for image, labels in candidates.items()
    }


def by_name(pairs: Pairs, spare_texts: Sequence[Path], root: Path) -> dict[Path, Path]:
    """Label files for images that have none: exports leave the images out, or rename them.

    In a set whose labels are in the usual places, a namesake far away is a preview or a model's output.
    """
    in_use = {label.parent for label in pairs.values() if label}
    labelled = {image.parent for image, label in pairs.items() if label}
    search = ImageSearch((image for image, label in pairs.items() if not label), root)
    texts = [text for text in spare_texts if search.namesakes(text.stem)]
    true = [text for text in texts if not is_predicted(text, root)]
    label_folders = in_use | {text.parent for text in texts if has_rows(text)}
    found: dict[Path, Path] = {}
    for text in true if true or in_use else texts:
        if text.parent not in label_folders:
            continue
        split = split_of_folder(text, root)
        try:
            image = search.find(f"{text.parent.name}/{text.stem}", text, split, text)
        except LynxError:
            if not in_use:
                raise
            continue  # it is counted as a label file without an image
        if image is None or (split and split_of_folder(image, root) not in (split, None)):
            continue
        is_apart = text.parent not in in_use and image.parent not in labelled
        is_usual = any(text.parent == start.joinpath(*parts) for start, parts in _places(image))
        if (is_apart or is_usual) and found.setdefault(image, text) != text:
            raise LynxError(f"{found[image]} and {text} both label {image}. Remove one of them.")
    return found


def _places(image: Path) -> list[tuple[Path, list[str]]]:
    """Beside the image, or with `labels` for the last `images` in its path, or in `labels` nearby."""
    folder = image.parent
    mirrors = [
        (parent.parent, ["labels", *folder.parts[len(parent.parts) :]])
        for parent in image.parents
        if folded(parent.name) in IMAGE_WORDS
    ]
    return [(folder, []), *mirrors[:1], (folder, ["labels"]), (folder.parent, ["labels"])]


def _candidates(image: Path, root: Path, finder: Finder) -> Iterator[Path]:
    for start, parts in _places(image):
        label = finder.find(start, *parts, f"{image.stem}.txt")
        # Labels from outside the data set may count their classes differently.
        inside = label and (label.is_relative_to(root) or not image.is_relative_to(root))
        if label and inside and not may_list_classes(label):
            yield label
