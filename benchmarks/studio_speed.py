"""Time the studio's page in Chromium, on a large folder.

    python benchmarks/studio_speed.py MODEL IMAGES [--images 10000] [--done N] [--fast] [KEY=VALUE ...]

The folder is filled with copies of IMAGES, of which the last N are labelled. Each step to the next image
comes after a pause, and ends at the first frame that has both the image and its suggestions.
"""

import os
import re
import shutil
import subprocess
import tempfile
import time
from itertools import cycle
from pathlib import Path
from statistics import median

from common import LYNX, parser_for, print_table, timed
from playwright.sync_api import Page, sync_playwright

from det_lynx.data.media.images import read_header
from det_lynx.data.media.sources import open_source
from det_lynx.studio.label_store import FOLDER
from det_lynx.studio.labels import Box, Labels, serialise

STEPS, PAUSE = 30, 1.5  # seconds, which is less than a person takes over an image
FIRST_IMAGE = """async () => {
  while (!document.querySelector("[data-image]")) await new Promise(requestAnimationFrame);
  await new Promise(requestAnimationFrame);
  return performance.now();
}"""
NEXT_IMAGE = """async () => {
  const shown = () => document.querySelector("[data-image]")?.dataset.image;
  const isReady = () => /suggestion/.test(document.querySelector("main [aria-live]")?.textContent);
  const [before, started] = [shown(), performance.now()];
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "d", bubbles: true }));
  do await new Promise(requestAnimationFrame);
  while (!shown() || shown() === before || !isReady());
  await new Promise((painted) => setTimeout(painted));
  return performance.now() - started;
}"""


def fill(folder: Path, sources: list[Path], count: int, done: int) -> None:
    (folder / FOLDER).mkdir(parents=True)
    labels = Labels(boxes=[Box(label="thing", corners=(1, 1, 9, 9))] * 5)
    copies = [
        Path(shutil.copyfile(one, folder.parent / f"{at}{one.suffix}")) for at, one in enumerate(sources)
    ]
    for number, copy in zip(range(count), cycle(copies)):
        os.link(copy, folder / (name := f"{number:06}{copy.suffix}"))
        if number >= count - done:
            content = serialise(labels, f"../{name}", read_header(copy)[:2], {})
            (folder / FOLDER / f"{name}.json").write_bytes(content)


def steps(page: Page) -> list[float]:
    page.evaluate(NEXT_IMAGE)  # waits for the model to load
    times = []
    for _ in range(STEPS):
        time.sleep(PAUSE)
        times.append(page.evaluate(NEXT_IMAGE))
    return times


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("source", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--images", type=int, default=10_000)
    parser.add_argument("--done", type=int, default=0)
    parser.add_argument("--fast", action="store_true")
    given = parser.parse_intermixed_args()

    with tempfile.TemporaryDirectory() as work, sync_playwright() as driver:
        fill(folder := Path(work, "images"), open_source(given.source).files[:100], given.images, given.done)
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        command = [
            *LYNX,
            "studio",
            given.model,
            folder,
            "--port=0",
            *given.settings,
            *["--fast"] * given.fast,
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as studio:
            try:
                start, line = timed(studio.stdout.readline)
                page.goto(re.search(r"http\S+", line)[0], wait_until="commit")
                opening, times = page.evaluate(FIRST_IMAGE), steps(page)
            finally:
                studio.terminate()
    print_table(
        (
            "Images",
            "Done",
            "Command to address, s",
            "Address to first image, s",
            "Next, median ms",
            "Slowest",
        ),
        [
            [
                given.images,
                given.done,
                f"{start:.1f}",
                f"{opening / 1000:.1f}",
                round(median(times)),
                round(max(times)),
            ]
        ],
    )


if __name__ == "__main__":
    main()
