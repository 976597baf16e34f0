"""Reading a folder of images that have no labels, or only empty text files, as images with no object."""

from det_lynx.data.formats.builder import DatasetBuilder
from det_lynx.data.formats.class_lists import has_rows
from det_lynx.data.formats.layout import folders_up_to_set, group_by_split, split_of_folder
from det_lynx.data.formats.listing import Listing
from det_lynx.data.formats.parsing import glimpse
from det_lynx.data.formats.tables import TABLE_SUFFIXES
from det_lynx.data.media.images import read_header
from det_lynx.data.records import Dataset

FORMAT = "images"  # with no label file at all


def read_plain(listing: Listing) -> Dataset | None:
    """None if any file of the set may hold labels: objects must never be taught as background by mistake."""
    if listing.named or not listing.images:
        return None
    home = folders_up_to_set(listing.root)[-1]
    around = Listing(home) if listing.may_hold(home) else listing
    texts = [text for text in around.ending(".txt") if around.is_named_for_an_image(text) or has_rows(text)]
    if around.ending(".json", ".xml", ".zip", *TABLE_SUFFIXES) or any(
        glimpse(text).strip() for text in texts
    ):
        return None
    builder = DatasetBuilder(listing.root, "yolo" if texts else FORMAT, "empty", may_be_empty=True)
    for image in listing.images:
        builder.add(image, read_header(image), [])
    return builder.build(
        [], group_by_split((one, split_of_folder(one, listing.root)) for one in listing.images)
    )
