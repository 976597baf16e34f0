"""Time det-lynx beside YOLO11s and YOLO26s, from image files to final boxes.

    python benchmarks/yolo.py MODEL IMAGES [--folder DIR] [--images N] [--rounds N] [KEY=VALUE ...]

All run on the CPU, with the same threads and at the precision that det-lynx chooses, unless a setting such as
runtime.precision=fp32 names one. Ultralytics is AGPL, so the first run installs it in an environment of its
own under --folder, and it runs as a child process. That run also finds each YOLO's fastest engine: delete
the folder's engines-*.json to have them tried again. The YOLOs have random weights, so only speed compares.
"""

import json
import os
import site
import subprocess
import sys
import tempfile
import venv
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from common import parser_for, print_table, timed, with_copies

from det_lynx import Model
from det_lynx.cache import cache_folder
from det_lynx.config import LearnConfig
from det_lynx.config_files import load_config
from det_lynx.data.media.images import read_header
from det_lynx.data.media.sources import open_source
from det_lynx.files import write_atomically
from det_lynx.hardware import Runtime

Contestant = Callable[[Sequence[Path]], tuple[float, int]]  # seconds, and the number of boxes
Ask = Callable[..., Any]

ULTRALYTICS = "8.4.190"
# The rest comes from this environment: PyTorch is large, and both sides should run the same engines.
PACKAGES = (f"ultralytics=={ULTRALYTICS}", "psutil")
OFFLINE = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
YOLOS = ("YOLO11s", "YOLO26s")
ENGINES = ("PyTorch", "ONNX Runtime", "OpenVINO", "OpenVINO for throughput")
ALONE, TOGETHER = "One file a call", "All files in a call"
TRIAL_IMAGES, TRIAL_ROUNDS = 4, 2


def environment_in(folder: Path) -> Path:
    """The Python of an environment that has Ultralytics, and sees this one's packages behind its own."""
    root, builder = folder / "environment", venv.EnvBuilder(with_pip=True, symlinks=os.name != "nt")
    paths = builder.ensure_directories(root)
    link = Path(paths.lib_path) / "det-lynx.pth"
    if not link.exists():  # it is written last
        print(f"Installing Ultralytics in {root}", file=sys.stderr)
        builder.create(root)
        subprocess.run([paths.env_exe, "-m", "pip", "install", "-q", "--no-deps", *PACKAGES], check=True)
    write_atomically(
        link, "".join(f"import site; site.addsitedir({one!a})\n" for one in site.getsitepackages())
    )
    return Path(paths.env_exe)


@contextmanager
def worker(folder: Path, setup: Mapping[str, object]) -> Iterator[Ask]:
    """Yield a function that sends the child process a request, and returns its answer."""
    command = [
        environment_in(folder),
        Path(__file__).resolve().with_name("yolo_worker.py"),
        json.dumps(setup),
    ]
    environment = os.environ | OFFLINE | {"YOLO_CONFIG_DIR": str(folder)}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=folder, env=environment) as child:

        def ask(*request: object) -> Any:
            print(json.dumps(request, default=str), file=child.stdin, flush=True)
            return json.loads(
                child.stdout.readline() or sys.exit("YOLO's process ended with the error above.")
            )

        yield ask


def ours(model: Model, **options: bool) -> Contestant:
    def run(paths: Sequence[Path]) -> tuple[float, int]:
        seconds, results = timed(partial(model.predict, **options), list(paths))
        return seconds, sum(len(result.objects) for result in results)

    return run


def seconds_an_image(contestant: Contestant, way: str, paths: Sequence[Path]) -> float:
    calls = [[path] for path in paths] if way == ALONE else [paths]
    return sum(contestant(call)[0] for call in calls) / len(paths)


def race(
    entries: Mapping[tuple[str, str], Contestant], paths: Sequence[Path], rounds: int
) -> dict[tuple[str, str], list[float]]:
    """Milliseconds an image in each round, by name and way. Turns spread a slow spell over them all."""
    one_of_each_size = list({read_header(path): path for path in paths}.values())
    for (_, way), contestant in entries.items():  # compiles
        seconds_an_image(contestant, way, one_of_each_size * (1 if way == ALONE else 2))
    times = defaultdict(list)
    for _ in range(rounds):
        for (name, way), contestant in entries.items():
            times[name, way].append(1000 * seconds_an_image(contestant, way, paths))
    return times


def fastest_engines(ask: Ask, path: Path, record: Path) -> dict[str, dict[str, str]]:
    """Each YOLO's engine for each way of calling it. They are tried once, and `record` keeps the times."""
    if not record.exists():
        print("Trying each engine", file=sys.stderr)
        trials = {yolo: {ALONE: {}, TOGETHER: {}} for yolo in YOLOS}
        for yolo, ways in trials.items():
            entries = {(engine, way): partial(ask, yolo, engine) for engine in ENGINES for way in ways}
            del entries[ENGINES[-1], ALONE]  # it gives one image only a share of the cores
            for (engine, way), times in race(entries, [path] * TRIAL_IMAGES, TRIAL_ROUNDS).items():
                ways[way][engine] = round(min(times), 1)
        write_atomically(record, json.dumps(trials, indent=2))
    return {
        yolo: {way: min(times, key=times.get) for way, times in ways.items()}
        for yolo, ways in json.loads(record.read_bytes()).items()
    }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("source", type=Path, metavar="images", help="a folder")
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--folder", type=Path, help="for the environment and exports; the cache by default")
    parser.add_argument("--images", type=int, default=6, help="spread evenly over the folder")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--square", action="store_true", help="pad YOLO's input to 640 × 640")
    parser.add_argument("--modes", nargs="+", choices=("default", "fast"), default=("default", "fast"))
    parser.add_argument("--tasks", type=int, nargs="*", default=[], help="also --fast with so many copies")
    arguments = parser.parse_intermixed_args()

    settings = [*arguments.settings, "runtime.device=cpu"]
    model, runtime = (
        Model(arguments.model, settings),
        Runtime.choose(load_config(LearnConfig, settings).runtime),
    )
    if runtime.precision == "int8":
        parser.error("The YOLOs have no int8 export, so the precisions would differ. Use fp32 or bf16.")
    files = open_source(arguments.source).files
    count = min(arguments.images, len(files))
    paths = [files[index * len(files) // count] for index in range(count)]
    folder = (arguments.folder or cache_folder("benchmarks")).resolve() / f"ultralytics-{ULTRALYTICS}"
    threads, shape = torch.get_num_threads(), "square" if arguments.square else "rectangle"
    classes = len({name for task in model.tasks() for name in task.classes})
    setup = {
        "classes": classes,
        "precision": runtime.precision,
        "threads": threads,
        "square": arguments.square,
    }

    modes = {"default": ours(model), "fast": ours(model, fast=True)}
    modes, work = {mode: modes[mode] for mode in arguments.modes}, tempfile.TemporaryDirectory()
    for tasks in arguments.tasks:
        copies = with_copies(Path(work.name, str(tasks)), arguments.model, tasks)
        modes[f"fast, {tasks} of its tasks"] = ours(Model(copies, settings), fast=True)
    ways = (ALONE, TOGETHER)
    entries = {(f"det-lynx, {mode}", way): modes[mode] for mode in modes for way in ways}
    engines = {name: dict.fromkeys(ways, runtime.engine) for name, _ in entries}
    with work, worker(folder, setup) as ask:
        record = folder / f"engines-{runtime.precision}-{threads}-threads-{shape}.json"
        engines |= fastest_engines(ask, paths[0], record)
        entries |= {(yolo, way): partial(ask, yolo, engines[yolo][way]) for yolo in YOLOS for way in ways}
        boxes = {name: entries[name, TOGETHER](paths)[1] / count for name in engines}
        times = race(entries, paths, arguments.rounds)

    def cells(name: str, way: str) -> list[str]:
        own = times[name, way]
        return [
            f"{median(own):.1f} ({min(own):.0f} to {max(own):.0f})",
            f"{median(own) / median(times[YOLOS[0], way]):.2f}",
        ]

    print(f"{runtime.precision}, {threads} threads, {count} images, {arguments.rounds} rounds")
    print("Milliseconds an image: the median round, and the range.\n")
    print_table(
        (
            "Contestant",
            *(cell for way in ways for cell in (way, f"Times {YOLOS[0]}")),
            "Boxes an image",
            "Engine",
        ),
        (
            [
                name,
                *(cell for way in ways for cell in cells(name, way)),
                f"{boxes[name]:.1f}",
                " / ".join(dict.fromkeys(chosen.values())),
            ]
            for name, chosen in engines.items()
        ),
    )
    print(
        f"Speed only: the YOLOs (Ultralytics {ULTRALYTICS}) have random weights.\n"
        "Their thresholds pass as many candidates as three objects an image would give.\n"
        f"Their input is a padded {shape}, 640 px on its longer side.\n"
        f"Every engine's time is in {record}."
    )
    if runtime.precision == "bf16":
        print("ONNX Runtime has no bf16 on a CPU, so it was tried in fp32.")


if __name__ == "__main__":
    main()
