"""Time and peak memory of whole commands, each in a new process with warm caches.

    python benchmarks/commands.py MODEL DATA [--images N] [--only PATTERN] [--fast]

MODEL holds tasks that were learned from DATA.
"""

import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path

from common import LYNX, cost_of, parser_for, print_table, with_copies

from det_lynx.config import LearnConfig
from det_lynx.data.media.images import load_image
from det_lynx.data.media.video import video_writer
from det_lynx.workflows.datasets import open_with_validation, verified_split

HERE = Path(__file__).parent
FROM_PYTHON = "import sys; from det_lynx import Model; Model(sys.argv[1]).predict(sys.argv[2])"
TWELVE_MEGAPIXELS = (4000, 3000)


def folder_of(path: Path, images: Sequence[Path], count: int, size: tuple[int, int] | None = None) -> Path:
    path.mkdir()
    for number, source in enumerate(islice(cycle(images), count)):
        image = load_image(source)
        image.resize(size or image.size).save(path / f"{number}.jpg", quality=92)
    return path


def commands(model: Path, data: Path, count: int, work: Path) -> Iterator[tuple[str, Sequence[str | Path]]]:
    images = [sample.path for sample in verified_split(open_with_validation(data), "val")]
    one, out, base = images[0], ("--out", work / "out"), LearnConfig().base
    yield "A plain transformers script, one image", (sys.executable, HERE / "plain_script.py", base, one)
    yield "`predict`, one image", (*LYNX, "predict", model, one)
    yield "`Model.predict`, one image", (sys.executable, "-c", FROM_PYTHON, model, one)
    yield (
        "`tools/visualize.py`, one image",
        (sys.executable, HERE.parent / "tools/visualize.py", model, one, *out),
    )
    for tasks in (1, 20, 100):
        copies = with_copies(work / f"model{tasks}", model, tasks)
        yield f"`predict`, one image, {tasks} tasks", (*LYNX, "predict", copies, one)
    for number in (count, 10 * count):
        yield (
            f"`predict`, {number} images",
            (*LYNX, "predict", model, folder_of(work / str(number), images, number)),
        )
    large = folder_of(work / "large", images, count, TWELVE_MEGAPIXELS)
    yield f"`predict`, {count} images of 12 megapixels", (*LYNX, "predict", model, large)
    yield f"`visualize`, {count} images of 12 megapixels", (*LYNX, "visualize", model, large, *out)
    with video_writer(work / "film.mp4", 25) as add_frame:
        for path in islice(cycle(images), count):
            add_frame(load_image(path).resize((1920, 1080)))
    yield f"`visualize`, {count} frames of 1080p video", (*LYNX, "visualize", model, work / "film.mp4", *out)
    yield f"`evaluate` and its report, {len(images)} cached images", (*LYNX, "evaluate", model, data, *out)
    yield "`check`, every split", (*LYNX, "check", data)
    yield "`--help`", (*LYNX, "--help")


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--images", type=int, default=10)
    parser.add_argument("--only", default="", help="a pattern that the rows' titles must hold")
    parser.add_argument("--fast", action="store_true", help="for the commands that take it")
    arguments = parser.parse_args()

    def rows(work: Path) -> Iterator[list[str]]:
        for title, command in commands(arguments.model, arguments.data, arguments.images, work):
            if not re.search(arguments.only, title):
                continue
            if arguments.fast and title.startswith(("`predict", "`visualize", "`evaluate", "`tools")):
                command = (*command, "--fast")
            costs = []
            for _ in range(2 if title.endswith("one image") else 1):  # the first run warms the disk's cache
                shutil.rmtree(work / "out", ignore_errors=True)
                costs.append(cost_of(*command))
            yield [title, f"{costs[-1].seconds:.1f}", f"{costs[-1].megabytes:.0f}"]

    with tempfile.TemporaryDirectory() as work:
        print_table(("Command", "Seconds", "Peak MB"), rows(Path(work)))


if __name__ == "__main__":
    main()
