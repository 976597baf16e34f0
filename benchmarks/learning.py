"""Time `learn` from a cold cache, then give PEFT LoRA on all blocks a multiple of that time to match it.

    python benchmarks/learning.py DATA [--times 5] [KEY=VALUE ...]

The peer gets learned queries and our loss, and a cosine schedule that ends when its time does. Both clocks
run from loading the base to the last training step, and leave out scoring the validation images.
"""

import math
import os
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import peers
import torch
from common import map50, parser_for, print_table, timed
from torch import Tensor, nn

from det_lynx.config import LearnConfig, prompt_for
from det_lynx.config_files import load_config
from det_lynx.data.media.images import load_image
from det_lynx.data.records import Objects, Sample
from det_lynx.hardware import Runtime
from det_lynx.inference.networks import Networks
from det_lynx.inference.tasks import Task
from det_lynx.proposers.bases import open_proposer
from det_lynx.proposers.losses import detection_loss
from det_lynx.proposers.protocol import Target
from det_lynx.proposers.scores import probabilities
from det_lynx.training.feature_cache import Caches
from det_lynx.training.learner import Learner
from det_lynx.training.loop import WARMUP_STEPS, shuffled_batches
from det_lynx.training.processes import Processes
from det_lynx.training.scoring import Scorer
from det_lynx.workflows.datasets import Material, read_material

# With so few steps to take, one image a step learns more than four.
LORA_RATE, QUERY_RATE, BIAS_RATE = 1e-3, 2e-3, 1e-2


def learn_ours(material: Material, config: LearnConfig, runtime: Runtime) -> tuple[float, float]:
    started, processes = time.perf_counter(), Processes(runtime)
    networks = Networks(lambda: open_proposer(config, runtime), config.verifier, runtime)
    caches = Caches(config.runtime.cache_gb)
    file = Learner(networks, config, caches, processes).learn("task", material.classes, material.training)
    seconds = time.perf_counter() - started
    stage = Scorer(material.validation, caches, processes).score([Task.load(networks, file)], "Scoring")
    return seconds, map50(material.validation, stage.task_free, material.classes)


class LoraLearner:
    def __init__(self, classes: Sequence[str], config: LearnConfig, runtime: Runtime) -> None:
        self._classes, self._runtime = list(classes), runtime
        self._network = network = peers.Transformers(config.base)
        start = network.queries({name: prompt_for(name, config.prompts) for name in classes})
        adapted = network.add_loras(["task"], peers.ALL_BLOCKS).to(runtime.device)
        self._queries = nn.Parameter(nn.functional.normalize(start).to(runtime.device))
        self._bias = nn.Parameter(torch.zeros(len(classes), device=runtime.device))
        loras = [parameter for parameter in adapted.parameters() if parameter.requires_grad]
        self._groups = [(loras, LORA_RATE), ([self._queries], QUERY_RATE), ([self._bias], BIAS_RATE)]

    def train(self, samples: Sequence[Sample], seconds: float) -> int:
        """Returns the number of steps that fitted in the time."""
        optimizer = torch.optim.Adam([{"params": members} for members, _ in self._groups], fused=True)
        started, steps = time.perf_counter(), 0
        order = shuffled_batches(len(samples), 1, seed=0)
        while (done := (time.perf_counter() - started) / seconds) < 1:
            steps += 1
            for group, (_, rate) in zip(optimizer.param_groups, self._groups, strict=True):
                group["lr"] = rate * min(1, steps / WARMUP_STEPS) * (1 + math.cos(math.pi * done)) / 2
            sample = samples[next(order)[0]]
            true = sample.objects.only(self._classes).scaled(1 / sample.width, 1 / sample.height)
            classes = torch.tensor([self._classes.index(label) for label in true.labels], dtype=torch.long)
            parts = (true.boxes, classes, true.ignored, true.crowd, [True] * len(self._classes), true.scores)
            target = Target(*(torch.as_tensor(part, device=self._runtime.device) for part in parts))
            optimizer.zero_grad()
            detection_loss(*self._run(sample), target, "cross_entropy", l1_weight=1)[0].backward()
            optimizer.step()
        return steps

    @torch.inference_mode()
    def detect(self, sample: Sample) -> Objects:
        logits, boxes = self._run(sample)
        return peers.final_boxes(probabilities(logits, "cross_entropy"), boxes, self._classes, sample.size)

    def _run(self, sample: Sample) -> tuple[Tensor, Tensor]:
        with self._runtime.autocast():
            logits, boxes = self._network(self._network.pixels(load_image(sample.path)), self._queries)
        return logits[0] + self._bias, boxes[0]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--times", type=float, default=5)
    arguments = parser.parse_intermixed_args()
    config = load_config(LearnConfig, arguments.settings)
    runtime, material = Runtime.choose(config.runtime), read_material(arguments.data, None)

    with tempfile.TemporaryDirectory() as cache:
        os.environ["DET_LYNX_CACHE"] = cache
        seconds, accuracy = learn_ours(material, config, runtime)
    torch.manual_seed(config.seed)
    loading, peer = timed(LoraLearner, material.classes, config, runtime)
    training, steps = timed(peer.train, material.training, arguments.times * seconds - loading)
    reached = map50(material.validation, list(map(peer.detect, material.validation)), material.classes)
    print(f"{runtime}\n")
    print_table(
        ("Learner", "Seconds", "mAP50"),
        [
            ["det-lynx", f"{seconds:.0f}", f"{accuracy:.1f}"],
            [f"PEFT LoRA on all blocks, {steps} steps", f"{loading + training:.0f}", f"{reached:.1f}"],
        ],
    )


if __name__ == "__main__":
    main()
