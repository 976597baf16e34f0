"""What the benchmark scripts share: arguments, clocks and Markdown tables."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

from det_lynx import Model
from det_lynx.data.records import Objects, Sample
from det_lynx.evaluation.ap import class_curves, mean_ap

LYNX = (sys.executable, "-m", "det_lynx")
# A child's peak starts at its parent's size, so a small process stands between the benchmark and the command.
PEAK_OF = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # the peak of resident memory


def parser_for(description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)


def timed[Value](action: Callable[..., Value], *arguments: object) -> tuple[float, Value]:
    started = time.perf_counter()
    value = action(*arguments)
    return time.perf_counter() - started, value


def cost_of(*command: str | Path, **environment: str) -> Cost:
    """Of a whole process, from its start to its exit."""
    started = time.perf_counter()
    peak = subprocess.check_output(
        [sys.executable, "-S", "-c", PEAK_OF, *command], env=os.environ | environment
    )
    return Cost(time.perf_counter() - started, int(peak) / (1e6 if sys.platform == "darwin" else 1e6 / 1024))


def runs_parser(description: str | None) -> argparse.ArgumentParser:
    parser = parser_for(description)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once")
    return parser


def finished_runs(
    arguments: argparse.Namespace, runs: Mapping[str, Sequence[str]], command: str = "train"
) -> dict[str, dict[str, Any]]:
    """Each run's `metrics.json`, after running those that lack it. A run is (title, config, *settings)."""
    threads = str(max(1, (os.cpu_count() or 1) // arguments.jobs))

    def metrics_of(name: str) -> dict[str, Any]:
        folder, (_, config, *settings) = arguments.runs / name, runs[name]
        if not (folder / "metrics.json").exists():
            settings += [f"data.root={arguments.data}", f"output={folder}", *arguments.settings]
            cost_of(*LYNX, command, "--config", config, *settings, OMP_NUM_THREADS=threads)
        return json.loads((folder / "metrics.json").read_bytes())

    with ThreadPoolExecutor(arguments.jobs) as pool:
        return dict(zip(runs, pool.map(metrics_of, runs), strict=True))


def with_copies(path: Path, model: Path, count: int) -> Path:
    """A model of `count` tasks, which repeat those of `model` under other names."""
    for number, file in enumerate(islice(cycle(sorted(model.glob("tasks/*.safetensors"))), count)):
        Model(path).add_task(file, name=f"copy{number}")
    return path


def map50(samples: Sequence[Sample], found: Sequence[Objects], classes: Iterable[str]) -> float:
    return mean_ap(class_curves([sample.objects for sample in samples], found, classes)) or 0


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
    print()
