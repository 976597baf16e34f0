"""Join a data set's images 4 × 4 into large, crowded ones, to measure tiling against the plain figure.

python benchmarks/mosaic.py DATA OUT
"""

from dataclasses import replace
from itertools import batched
from pathlib import Path

from common import parser_for
from PIL import Image

from det_lynx.data.formats.opening import open_dataset
from det_lynx.data.formats.writers import open_writer
from det_lynx.data.media.images import load_image
from det_lynx.data.records import Objects, Sample
from det_lynx.data.tiles import Window

ACROSS = 4


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()

    dataset = open_dataset(arguments.data)
    for split in ("train", "val"):
        samples = dataset.splits[split]
        width, height = max(one.width for one in samples), max(one.height for one in samples)
        with open_writer("voc", arguments.out / split, dataset.classes) as writer:
            for number, group in enumerate(batched(samples, ACROSS**2)):
                canvas, parts = Image.new("RGB", (ACROSS * width, ACROSS * height), "grey"), []
                for place, sample in enumerate(group):
                    left, top = place % ACROSS * width, place // ACROSS * height
                    canvas.paste(load_image(sample.path), (left, top))
                    origin = Window(left, top, left + width, top + height).origin
                    parts.append(replace(sample.objects, boxes=sample.objects.boxes + origin))
                path = arguments.out / split / f"{split}_{number:03d}.jpg"
                writer.add(Sample(path, path.name, *canvas.size, Objects.join(parts)))
                canvas.save(path, quality=95)


if __name__ == "__main__":
    main()
