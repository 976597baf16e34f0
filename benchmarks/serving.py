"""What the server costs beside the Python calls, and its memory over many requests. All on loopback.

python benchmarks/serving.py MODEL IMAGES [--images N] [--requests N] [--fast] [runtime.KEY=VALUE ...]
"""

import http.client
import re
import subprocess
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from queue import SimpleQueue
from secrets import token_hex
from statistics import median, quantiles

import psutil
from common import LYNX, parser_for, print_table, timed

from det_lynx import Model
from det_lynx.data.media.images import is_image

CLIENTS = 8
ROUNDS = 7  # the contestants take turns, so that a slow spell of the machine falls on both
READINGS = 10


class Server:
    """`det-lynx serve` in a process of its own."""

    def __init__(self, process: psutil.Process, port: int, token: str) -> None:
        self._process, self._port, self._headers = process, port, {"Authorization": f"Bearer {token}"}

    def connect(self) -> closing[http.client.HTTPConnection]:
        return closing(http.client.HTTPConnection("127.0.0.1", self._port, timeout=300))

    def detect(self, connection: http.client.HTTPConnection, image: bytes) -> None:
        connection.request("POST", "/v1/detect", image, self._headers)
        response = connection.getresponse()
        answer = response.read()
        if response.status != 200:
            raise SystemExit(f"The server answered {response.status}: {answer.decode()}")

    def detect_all(self, images: Sequence[bytes]) -> None:
        """Each client sends the next image as soon as it has its answer."""
        waiting: SimpleQueue[bytes | None] = SimpleQueue()
        for image in [*images, *[None] * CLIENTS]:
            waiting.put(image)

        def client(_: int) -> None:
            with self.connect() as connection:
                for image in iter(waiting.get, None):
                    self.detect(connection, image)

        with ThreadPoolExecutor(CLIENTS) as pool:
            deque(pool.map(client, range(CLIENTS)), 0)

    def megabytes(self) -> float:
        return self._process.memory_info().rss / 1e6


@contextmanager
def started(model: Path, settings: Sequence[str]) -> Iterator[Server]:
    token = token_hex()
    command = [*LYNX, "serve", model, "--port=0", f"--token={token}", *settings]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            if not (ready := re.search(r"127\.0\.0\.1:(\d+)", process.stdout.readline())):
                raise SystemExit("The server did not start.")
            yield Server(psutil.Process(process.pid), int(ready[1]), token)
        finally:
            process.terminate()


def compare_throughput(predict: Callable, server: Server, files: list[Path], images: list[bytes]) -> None:
    jobs = {
        "`predict`": lambda: predict(files),
        f"The server, {CLIENTS} clients": lambda: server.detect_all(images),
    }
    rounds = [[len(files) / timed(job)[0] for job in jobs.values()] for _ in range(ROUNDS)]
    figures = dict(zip(jobs, zip(*rounds, strict=True), strict=True))
    figures["Share in %, round by round"] = tuple(100 * served / own for own, served in rounds)
    rows = [[name, *(f"{of(values):.2f}" for of in (min, median, max))] for name, values in figures.items()]
    print_table(["Images a second", "Least", "Median", "Most"], rows)


def compare_latency(predict: Callable, server: Server, images: list[bytes]) -> None:
    python, served = [], []
    for image in images:
        python.append(1000 * timed(predict, image)[0])
        with server.connect() as connection:  # an idle one would be closed under a slow model
            served.append(1000 * timed(server.detect, connection, image)[0])
    more = [one - other for one, other in zip(served, python, strict=True)]
    times = {"`Model.predict`": python, "The server, 1 client": served, "Difference, image by image": more}
    rows = [[name, *(f"{value:.1f}" for value in quantiles(values))] for name, values in times.items()]
    print_table(["One image, ms", "Lower quartile", "Median", "Upper quartile"], rows)


def watch_memory(server: Server, images: list[bytes], requests: int) -> None:
    endless, rows, sent = cycle(images), [], 0
    for reading in range(READINGS + 1):
        count = requests * reading // READINGS - sent
        server.detect_all(list(islice(endless, count)))
        sent += count
        rows.append([f"{sent:,}", f"{server.megabytes():.1f}"])
    print_table(["Requests", "Resident MB"], rows)


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path, metavar="IMAGES")
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--images", type=int, default=64, help="in each timing; 0 leaves timings out")
    parser.add_argument("--requests", type=int, default=10_000, help="for memory; 0 leaves it out")
    parser.add_argument("--fast", action="store_true")
    given = parser.parse_intermixed_args()
    if not (found := sorted(filter(is_image, given.folder.rglob("*")))):
        parser.error(f"{given.folder} has no images")
    if given.images == 1:
        parser.error("timings need two images or more")
    files = list(islice(cycle(found), given.images or parser.get_default("images")))
    images = [file.read_bytes() for file in files]
    with started(given.model, [*given.settings, *["--fast"] * given.fast]) as server:
        server.detect_all(images[: 2 * CLIENTS])
        if given.images:
            predict = partial(Model(given.model, given.settings).predict, fast=given.fast)
            predict(files[:3])  # loads and compiles
            compare_throughput(predict, server, files, images)
            compare_latency(predict, server, images)
        if given.requests:
            watch_memory(server, images, given.requests)


if __name__ == "__main__":
    main()
