"""Time det-lynx and its peers in turn, from image files to final boxes.

    python benchmarks/speed.py MODEL DATA [--many MODEL] [--images N] [KEY=VALUE ...]

MODEL holds tasks that were learned from DATA, and --many the same classes in more tasks. The settings apply
to every contestant: runtime.device=cuda is the GPU mode, and runtime.precision=bf16 times bf16.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import batched
from pathlib import Path
from statistics import median

import numpy as np
import peers
from common import map50, parser_for, print_table, timed

from det_lynx import Model
from det_lynx.config import LearnConfig
from det_lynx.config_files import load_config
from det_lynx.data.records import Objects
from det_lynx.hardware import Runtime
from det_lynx.workflows.datasets import open_with_validation, verified_split

Contestant = Callable[[Sequence[Path]], Iterable[Objects]]

ROUNDS = 3  # the contestants take turns, so a slow spell of the machine falls on them all
MAP50_TOLERANCE = 0.5


def ours(model: Model, tasks: Sequence[str] = (), threshold: float | None = 0) -> Contestant:
    return lambda paths: (
        result.objects for result in model.stream(list(paths), tasks=tasks, threshold=threshold)
    )


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--many", type=Path)
    parser.add_argument("--images", type=int, default=24)
    arguments = parser.parse_intermixed_args()

    model = Model(arguments.model, arguments.settings)
    runtime = Runtime.choose(load_config(LearnConfig, arguments.settings).runtime)
    tasks = {task.name: dict(zip(task.classes, task.prompts, strict=True)) for task in model.tasks()}
    prompts = {name: prompt for task in tasks.values() for name, prompt in task.items()}
    base, names = model.tasks()[0].base.name, list(tasks)
    validation = verified_split(open_with_validation(arguments.data), "val")
    samples = validation[:: max(1, len(validation) // arguments.images)][: arguments.images]

    product = f"det-lynx, {len(tasks)} tasks"
    contestants: dict[str, Contestant] = {product: ours(model), "det-lynx, 1 task": ours(model, names[:1])}
    # The verifier passes over what cannot reach a threshold, so this is the time that users see.
    contestants[f"{product}, at its thresholds"] = ours(model, threshold=None)
    if arguments.many:
        many = Model(arguments.many, arguments.settings)
        contestants[f"det-lynx, {len(many.tasks())} tasks"] = ours(many)
    if runtime.device.type == "cpu":
        int8 = Model(arguments.model, [*arguments.settings, "runtime.engine=auto", "runtime.precision=int8"])
        contestants[f"{product}, int8"] = ours(int8)
        contestants["OpenVINO, one zero-shot pass"] = peers.OpenVinoZeroShot(base, prompts, runtime)
    for title, layers in (("all blocks", peers.ALL_BLOCKS), ("our layers", peers.LAST_MLP)):
        lora = peers.LoraPerTask(base, tasks, layers, runtime)
        contestants[f"transformers + PEFT, {len(tasks)} LoRAs on {title}"] = lora

    def run(name: str, paths: Sequence[Path]) -> tuple[float, list[Objects]]:
        return timed(lambda: list(contestants[name](paths)))

    in_bulk, alone, found = defaultdict(list), defaultdict(list), defaultdict(list)
    for name in contestants:  # compiles, and fills caches
        run(name, [samples[0].path])
        run(name, [samples[0].path] * 2)
    for group in batched([sample.path for sample in samples], -(-len(samples) // ROUNDS)):
        for name in contestants:
            seconds, boxes = run(name, group)
            in_bulk[name].append(seconds / len(group))
            found[name] += boxes
            alone[name].append(run(name, group[:1])[0])

    classes = dict.fromkeys(contestants, prompts) | {"det-lynx, 1 task": tasks[names[0]]}
    accuracy = {name: map50(samples, found[name], classes[name]) for name in contestants}
    print(f"{runtime}, {len(samples)} images\n")
    print_table(
        ("Contestant", "Seconds an image", "Times ours", "One image a call", "Times ours", "mAP50"),
        (
            [name]
            + [
                cell
                for times in (in_bulk, alone)
                for cell in (
                    f"{median(times[name]):.2f}",
                    f"{median(times[name]) / median(times[product]):.2f}",
                )
            ]
            + [f"{accuracy[name]:.1f}"]
            for name in contestants
        ),
    )

    # All that a call does before the image is looked at: `stream` is lazy.
    pixels = np.zeros((8, 8, 3), np.uint8)
    switches = {
        "det-lynx": lambda name: model.stream(pixels, tasks=name),
        "PEFT's set_adapter, our layers": lora.adapted.set_adapter,
    }
    print_table(
        ("Switching task", "Milliseconds"),
        (
            [title, f"{1000 * median(timed(switch, name)[0] for name in names * 50):.2f}"]
            for title, switch in switches.items()
        ),
    )
    best = max(figure for name, figure in accuracy.items() if not name.startswith("det-lynx"))
    if accuracy[product] < best - MAP50_TOLERANCE:
        sys.exit(f"Accuracy does not hold: mAP50 is {accuracy[product]:.1f}, and a peer has {best:.1f}.")


if __name__ == "__main__":
    main()
