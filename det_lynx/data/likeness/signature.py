"""What is kept of an image to compare it with others: a few kilobytes, from one quick decoding."""

import hashlib
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from det_lynx.data.boxes import area
from det_lynx.data.media.images import load_preview
from det_lynx.data.records import Floats, Objects, Sample
from det_lynx.errors import LynxError

SIDE, PATCH_SIDE = 48, 8  # pixels of the thumbnail, and of an anchor's patch
DECODED_SIDE = 2 * SIDE  # at least, for smooth shrinking
OBJECT_ANCHORS = 3
CONTEXT = 0.05  # around an anchor's object, in its sides
WHOLE = np.array([[0, 0, 1, 1]], np.float32)


class Signature(NamedTuple):
    """An image in brief, with its boxes in fractions of it.

    An *anchor* is a box by which two images can be laid over each other: the whole image, or one of its
    largest objects, which a cropped or shifted copy still shows.
    """

    thumbnail: NDArray[np.uint8]  # (SIDE, SIDE) grey
    objects: Objects
    anchors: Floats  # (A, 4)
    patches: NDArray[np.uint8]  # (A, PATCH_SIDE, PATCH_SIDE) grey
    digest: bytes | None  # of the decoded pixels, unless they are blank


def signature_of(sample: Sample) -> Signature | None:
    """None for a file that cannot be read, which whoever needs it will report."""
    try:
        image = load_preview(sample.path, DECODED_SIDE).convert("L")
    except LynxError:
        return None
    objects = sample.objects.scaled(1 / sample.width, 1 / sample.height)
    sides = objects.boxes[:, 2:] - objects.boxes[:, :2]
    around = objects.boxes + CONTEXT * np.hstack([-sides, sides])
    uncut = around[((around >= 0) & (around <= 1)).all(axis=1) & (sides > 1 / SIDE).all(axis=1)]
    anchors = np.vstack([WHOLE, uncut[np.argsort(-area(uncut), kind="stable")[:OBJECT_ANCHORS]]])
    patches = np.stack([_shrunk(image, box, PATCH_SIDE) for box in anchors])
    thumbnail = _shrunk(image, WHOLE[0], SIDE)
    digest = hashlib.sha256(image.tobytes()).digest() if np.ptp(thumbnail) else None
    return Signature(thumbnail, objects, anchors, patches, digest)


def _shrunk(image: Image.Image, box: Floats, side: int) -> NDArray[np.uint8]:
    left, top, right, bottom = (box * np.array(image.size * 2)).tolist()
    return np.asarray(image.resize((side, side), Image.Resampling.BILINEAR, (left, top, right, bottom)))
