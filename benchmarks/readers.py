"""Each reader's time and memory for 10,000 and for 100,000 boxes.

    python benchmarks/readers.py

Each figure comes from a fresh process: its CPU time for `open_dataset`, and how far that call raises its peak
of resident memory.
"""

import io
import random
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

from common import parser_for, print_table
from PIL import Image

EXPORTS = runpy.run_path(str(Path(__file__).parents[1] / "tests/data/label_exports.py"))["EXPORTS"]
SIZE = (640, 480)
# A child's `ru_maxrss` starts at its parent's size, which Linux's own high-water mark does not.
MEASURE = """
import re, sys, time
from pathlib import Path
from det_lynx.data.formats.opening import open_dataset

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6

before, started = peak(), time.process_time()
samples = open_dataset(Path(sys.argv[1])).splits["train"]
print(time.process_time() - started, peak() - before, sum(len(sample.objects) for sample in samples))
"""


def cost(format: str, boxes: int, per_image: int) -> tuple[float, float]:
    """Seconds and megabytes."""
    chance = random.Random(0)

    def drawn() -> tuple[str, list[int]]:
        left, top, width, height = (chance.randrange(2, side // 2) for side in SIZE * 2)
        return f"class {chance.randrange(20)}", [left, top, left + width, top + height]

    images = {f"{number}.png": [drawn() for _ in range(per_image)] for number in range(boxes // per_image)}
    Image.new("1", SIZE).save(blank := io.BytesIO(), "PNG")
    with tempfile.TemporaryDirectory() as folder:
        for name in images:
            Path(folder, name).write_bytes(blank.getvalue())
        for name, text in EXPORTS[format](images, SIZE).items():
            Path(folder, name).write_text(text, encoding="utf-8")
        output = subprocess.check_output([sys.executable, "-c", MEASURE, folder])
    seconds, megabytes, found = map(float, output.split())
    if found != len(images) * per_image:
        raise SystemExit(f"The {format} reader found {found:.0f} of {boxes} boxes.")
    return seconds, megabytes


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("formats", nargs="*", default=list(EXPORTS))
    parser.add_argument("--boxes", type=int, nargs=2, default=[10_000, 100_000])
    parser.add_argument("--per-image", type=int, default=10)
    arguments = parser.parse_args()

    def row(format: str) -> list[str]:
        (few_s, few_mb), (many_s, many_mb) = (cost(format, n, arguments.per_image) for n in arguments.boxes)
        return [format, f"{few_s:.2f}", f"{many_s:.2f}", f"{few_mb:.0f}", f"{many_mb:.0f}"]

    header = [f"{unit}, {boxes:,} boxes" for unit in ("Seconds", "MB") for boxes in arguments.boxes]
    print_table(["Format", *header], map(row, arguments.formats))


if __name__ == "__main__":
    main()
