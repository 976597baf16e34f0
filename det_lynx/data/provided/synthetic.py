"""A small generated data set, for trying det-lynx with nothing to download."""

import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter, ImageOps

from det_lynx.data.formats.convert import convert_dataset
from det_lynx.data.formats.writers import writing_to
from det_lynx.data.provided.parts import PARTS, draw_part
from det_lynx.data.records import Dataset, Floats, Objects, Sample
from det_lynx.errors import LynxError
from det_lynx.files import PARTIAL_PREFIX, write_atomically

WIDTH, HEIGHT = 640, 480
_GAP = 10  # pixels between boxes, and from the edge
_STAMP = "demo.txt"

# Colour, the (columns, rows) of the noise that is stretched into a grain, and the spacing of grid lines.
_SURFACES = [
    ((196, 164, 124), (5, 110), 0),  # pale wood
    ((112, 82, 60), (90, 4), 0),  # dark wood
    ((176, 182, 188), (7, 400), 0),  # brushed steel
    ((168, 166, 160), (110, 80), 0),  # concrete
    ((62, 68, 76), (200, 150), 0),  # slate
    ((48, 84, 82), (240, 180), 40),  # cutting mat
    ((226, 224, 214), (240, 180), 32),  # squared paper
]


def generate_demo(folder: Path, *, train: int = 96, val: int = 32, seed: int = 0) -> Path:
    """Write the data set to `folder` in VOC layout, unless the same one is already there."""
    stamp = f"det-lynx demo: train={train} val={val} seed={seed}\n"
    with writing_to(folder):
        if _has_stamp(folder, stamp):
            return folder
        if folder.exists() and any(folder.iterdir()):
            raise LynxError(f"{folder} holds something other than this demo. Remove it, or choose another.")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=folder.parent) as temporary:
            staging = Path(temporary)
            splits = {
                split: list(_samples(staging, split, count, np.random.default_rng([seed, stream])))
                for stream, (split, count) in enumerate([("train", train), ("val", val)])
            }
            convert_dataset(Dataset(staging, "voc", tuple(PARTS), splits), "voc", staging / "voc")
            write_atomically(staging / "voc" / _STAMP, stamp)
            try:
                (staging / "voc").replace(folder)
            except OSError:
                if not _has_stamp(folder, stamp):  # unless another process got there first
                    raise
    return folder


def _has_stamp(folder: Path, stamp: str) -> bool:
    return (folder / _STAMP).is_file() and (folder / _STAMP).read_bytes() == stamp.encode()


def _samples(folder: Path, split: str, count: int, random: np.random.Generator) -> Iterator[Sample]:
    names = _dealt_names(random)
    for index in range(count):
        image, objects = _scene(list(islice(names, int(random.integers(4, 8)))), random)
        path = folder / f"{split}_{index:04d}.jpg"
        image.save(path, quality=92, subsampling=0)
        yield Sample(path, path.name, WIDTH, HEIGHT, objects)


def _dealt_names(random: np.random.Generator) -> Iterator[str]:
    """Dealt like cards, so that even two images show every class."""
    while True:
        yield from random.permutation(list(PARTS)).tolist()


def _scene(names: list[str], random: np.random.Generator) -> tuple[Image.Image, Objects]:
    image = _surface(random)
    # Sizes leave room for the pixel or two that anti-aliasing adds or takes.
    parts = [
        draw_part(
            name, int(random.integers(64, 146)), random.uniform(0, 2 * np.pi), random.uniform(0.88, 1.06)
        )
        for name in names
    ]
    boxes = _scatter(np.array([part.size for part in parts]), random)
    for part, (left, top, _, _) in zip(parts, boxes.tolist(), strict=True):
        margin = 16
        shadow = ImageOps.expand(part.getchannel("A"), margin).filter(ImageFilter.GaussianBlur(4))
        image.paste("black", (left - margin + 4, top - margin + 6), shadow.point(lambda alpha: alpha // 2))
        image.paste(part, (left, top), part)
    return image, Objects.of(boxes, names)


def _scatter(sizes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Integer xyxy boxes (n, 4) of these sizes (n, 2) that keep clear of each other."""
    boxes = np.empty((0, 4), int)
    while len(boxes) < len(sizes):
        size = sizes[len(boxes)]
        corners = random.integers(_GAP, (WIDTH, HEIGHT) - size - _GAP, (64, 1, 2))
        apart = (corners >= boxes[:, 2:] + _GAP) | (corners + size + _GAP <= boxes[:, :2])
        free = corners[apart.any(axis=2).all(axis=1), 0]
        boxes = np.vstack([boxes, [*free[0], *free[0] + size]]) if len(free) else boxes[:0]
    return boxes


def _surface(random: np.random.Generator) -> Image.Image:
    colour, grain, grid = _SURFACES[random.integers(len(_SURFACES))]

    def noise(columns: int, rows: int) -> Floats:
        coarse = Image.fromarray(random.standard_normal((rows, columns), np.float32))
        return np.asarray(coarse.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC))

    light = 1 + 0.05 * noise(3, 2) + 0.012 * noise(16, 12) + 0.012 * noise(WIDTH, HEIGHT)
    light += (0.012 if grid else 0.035) * noise(*grain)
    if grid:
        contrast = 0.86 if np.mean(colour) > 128 else 1.45
        light[random.integers(grid) :: grid] *= contrast
        light[:, random.integers(grid) :: grid] *= contrast
    tint = (colour + random.normal(0, 3, 3)).astype(np.float32)
    return Image.fromarray((light[..., None] * tint).clip(0, 255).astype(np.uint8))
