"""The share of a model's own frames a second that video keeps, with tracking.

python benchmarks/video.py MODEL VIDEO [--fast] [runtime.KEY=VALUE ...]
"""

import tempfile
from collections import deque
from itertools import cycle, islice
from pathlib import Path

from common import parser_for, print_table, timed

from det_lynx import Model
from det_lynx.data.media.video import Video

DISTINCT_FRAMES = 30  # kept in memory, for the model's own rate


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("video", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--fast", action="store_true")
    given = parser.parse_intermixed_args()
    model, video = Model(given.model, given.settings), Video(given.video)
    count = sum(1 for _ in video.frames())
    images = [image for _, image in islice(video.frames(), DISTINCT_FRAMES)]
    model.predict(images[:3], fast=given.fast)  # loads and compiles
    with tempfile.TemporaryDirectory() as out:
        jobs = {
            "Frames in memory": lambda: deque(
                model.stream(list(islice(cycle(images), count)), fast=given.fast), 0
            ),
            "`predict --track`": lambda: deque(
                model.stream(video.path, track=True, fast=given.fast, format="csv", out=out), 0
            ),
            "`visualize --track`": lambda: model.visualize(video.path, track=True, fast=given.fast, out=out),
        }
        rates = {name: count / timed(job)[0] for name, job in jobs.items()}
    own = rates["Frames in memory"]
    rows = [[name, f"{rate:.1f}", f"{rate / own:.0%}"] for name, rate in rates.items()]
    print_table(["Job", "Frames a second", "Share"], rows)


if __name__ == "__main__":
    main()
