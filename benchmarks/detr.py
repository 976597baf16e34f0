"""Fine-tune DETR on a CPU for a budget of seconds, and score it along the way.

    python benchmarks/detr.py DATA [--seconds 3000] [--scorings 10] [--out detr.jsonl] [KEY=VALUE ...]

The budget is in CPU seconds, summed over threads, so other work on the machine takes none of it. The clocks
run from loading the base, and stop while the validation images are scored. The rate decays only in the
budget's last part, so a run with a smaller budget would score somewhat better than this one does early on.
"""

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import mean, median

import numpy as np
import torch
from common import map50, parser_for, timed
from peers import final_boxes
from PIL import Image
from torch import Tensor, nn
from torchvision.ops import box_convert, box_iou
from torchvision.transforms.functional import normalize, to_tensor
from transformers import DetrForObjectDetection
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from det_lynx.config import LearnConfig
from det_lynx.config_files import load_config
from det_lynx.data.media.images import load_image
from det_lynx.data.records import Objects, Sample
from det_lynx.hardware import Runtime
from det_lynx.training.loop import shuffled_batches
from det_lynx.workflows.datasets import read_material

BASE = "facebook/detr-resnet-50"
STRIDE = 32  # of the backbone
FROZEN = ("conv1", "layer1", "layer2")
BACKBONE_RATE, TRANSFORMER_RATE, CLASS_RATE = 5e-5, 5e-5, 1e-3
WEIGHT_DECAY, GRADIENT_LIMIT = 1e-4, 0.1  # DETR's own
BATCH = 2  # the budget buys few images, so it is spent on many small steps
WARMUP_STEPS = 20
DECAY_SHARE = 0.4  # of the budget, at its end
MOST_CROPPED = 0.15  # of each side
IMAGES_TO_MATCH = 2  # for each class, to find the base's classes that it resembles


class Clocks:
    """Wall and CPU seconds since they were made, less the pauses."""

    def __init__(self) -> None:
        self._zero = self._now()

    def read(self) -> tuple[float, float]:
        wall, cpu = (self._now() - self._zero).tolist()
        return wall, cpu

    @contextmanager
    def paused(self) -> Iterator[None]:
        before = self._now()
        yield
        self._zero += self._now() - before

    @staticmethod
    def _now() -> np.ndarray:
        return np.array([time.perf_counter(), time.process_time()])


class Detr:
    """The pretrained detector with a class head for the new classes."""

    def __init__(self, base: str, classes: Sequence[str], side: int, runtime: Runtime) -> None:
        self._classes, self._side, self._runtime = list(classes), side, runtime
        # Dropout only slows a run that is too short to overfit. A loss on every decoder layer speeds it.
        self.network = DetrForObjectDetection.from_pretrained(base, dropout=0.0, auxiliary_loss=True)
        self.network.to(memory_format=torch.channels_last)
        for name, parameter in self.network.model.backbone.model.named_parameters():
            parameter.requires_grad_(not name.startswith(FROZEN))

    @torch.no_grad()
    def replace_class_head(self, samples: Sequence[Sample]) -> None:
        """A class starts as the mix of old classes that the base sees in its boxes. "No object" stays."""
        old = self.network.class_labels_classifier
        mixes = torch.zeros(len(self._classes) + 1, old.out_features)
        mixes[-1, -1] = 1
        for mix, name in zip(mixes, self._classes, strict=False):
            for sample in [one for one in samples if name in one.objects.labels][:IMAGES_TO_MATCH]:
                logits, boxes = self._run(load_image(sample.path))
                true = sample.objects.only([name]).scaled(1 / sample.width, 1 / sample.height)
                nearest = box_iou(torch.from_numpy(true.boxes), boxes).argmax(1)
                mix[:-1] += logits[nearest, :-1].softmax(1).sum(0)
        mixes = nn.functional.normalize(mixes, p=1)
        new = self.network.class_labels_classifier = nn.Linear(old.in_features, len(mixes))
        new.weight.copy_(mixes @ old.weight)
        new.bias.copy_(mixes @ old.bias)
        self.network.config.num_labels = len(self._classes)

    def parameter_groups(self) -> list[dict[str, object]]:
        rates = {"model.backbone": BACKBONE_RATE, "class_labels": CLASS_RATE, "": TRANSFORMER_RATE}
        members: dict[str, list[nn.Parameter]] = {prefix: [] for prefix in rates}
        for name, parameter in self.network.named_parameters():
            if parameter.requires_grad:
                members[next(filter(name.startswith, rates))].append(parameter)
        return [{"params": members[prefix], "peak": rate} for prefix, rate in rates.items()]

    def loss(self, sample: Sample, random: np.random.Generator) -> Tensor:
        """On a random crop that keeps every box. There is no flip, since a mirror can change a class."""
        true = sample.objects.only(self._classes)
        true, size = true.take(~true.ignored), np.array(sample.size)
        room = np.hstack([true.boxes[:, :2], size - true.boxes[:, 2:]]).min(0, initial=size.max())
        cut = (random.random(4) * room.clip(0, MOST_CROPPED * np.tile(size, 2))).astype(int)
        image = load_image(sample.path).crop(np.hstack([cut[:2], size - cut[2:]]).tolist())
        boxes = torch.tensor((true.boxes - np.tile(cut[:2], 2)) / np.tile(image.size, 2), dtype=torch.float32)
        target = {
            "boxes": box_convert(boxes, "xyxy", "cxcywh"),
            "class_labels": torch.tensor(list(map(self._classes.index, true.labels)), dtype=torch.long),
        }
        logits, found = self._every_layer(image)
        network = self.network
        return network.loss_function(logits[-1], [target], "cpu", found[-1], network.config, logits, found)[0]

    @torch.inference_mode()
    def detect(self, path: Path) -> Objects:
        image = load_image(path)
        logits, boxes = self._run(image)
        return final_boxes(logits.softmax(1)[:, :-1], boxes, self._classes, image.size)

    def _run(self, image: Image.Image) -> tuple[Tensor, Tensor]:
        """Logits (queries, classes + 1), and xyxy boxes (queries, 4) in fractions of the image."""
        logits, boxes = self._every_layer(image)
        return logits[-1, 0], box_convert(boxes[-1, 0], "cxcywh", "xyxy")

    def _every_layer(self, image: Image.Image) -> tuple[Tensor, Tensor]:
        """Each decoder layer's logits and cxcywh boxes, from heads that stay in fp32."""
        width, height = (
            STRIDE * max(1, round(one * self._side / max(image.size) / STRIDE)) for one in image.size
        )
        pixels = normalize(
            to_tensor(image.resize((width, height))), IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
        )
        with self._runtime.autocast():
            outputs = self.network.model(pixels[None].contiguous(memory_format=torch.channels_last))
        states = outputs.intermediate_hidden_states.float()
        return self.network.class_labels_classifier(states), self.network.bbox_predictor(states).sigmoid()


class Trainer:
    """Steps at a rate that warms up, holds, and falls to nothing as the budget runs out."""

    def __init__(self, detr: Detr, samples: Sequence[Sample], seed: int) -> None:
        self._detr, self._samples, self.steps = detr, samples, 0
        self._optimizer = torch.optim.AdamW(detr.parameter_groups(), weight_decay=WEIGHT_DECAY, fused=True)
        self._batches, self._random = shuffled_batches(len(samples), BATCH, seed), np.random.default_rng(seed)

    def step(self, share_spent: float) -> float:
        self.steps += 1
        for group in self._optimizer.param_groups:
            group["lr"] = group["peak"] * min(1, self.steps / WARMUP_STEPS, (1 - share_spent) / DECAY_SHARE)
        self._optimizer.zero_grad()
        total = 0.0
        for index in next(self._batches):  # one image a pass, so that none is padded
            loss = self._detr.loss(self._samples[index], self._random) / BATCH
            loss.backward()
            total += loss.item()
        nn.utils.clip_grad_norm_(self._detr.network.parameters(), GRADIENT_LIMIT)
        self._optimizer.step()
        return total


def score(detr: Detr, samples: Sequence[Sample], classes: Sequence[str]) -> dict[str, float]:
    """mAP50, and the time from an image's file to its final boxes."""
    clocks = Clocks()
    seconds, found = zip(*(timed(detr.detect, sample.path) for sample in samples), strict=True)
    _, cpu = clocks.read()
    return {
        "map50": map50(samples, found, classes),
        "predict_wall_ms": 1000 * median(seconds),
        "predict_cpu_ms": 1000 * cpu / len(samples),
    }


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("settings", nargs="*", help="runtime.precision and seed apply")
    parser.add_argument("--seconds", type=float, default=3000, help="the budget, in CPU seconds")
    parser.add_argument("--scorings", type=int, default=10, help="at even intervals")
    parser.add_argument("--side", type=int, default=384, help="an image's longer side, in pixels")
    parser.add_argument("--base", default=BASE, help="a DETR with a ResNet backbone")
    parser.add_argument("--out", type=Path, default=Path("detr.jsonl"), help="gains a line at each scoring")
    arguments = parser.parse_intermixed_args()
    config = load_config(LearnConfig, [*arguments.settings, "runtime.device=cpu", "runtime.engine=torch"])
    runtime, material = Runtime.choose(config.runtime), read_material(arguments.data, None)
    if not material.validation:
        parser.error(f"{arguments.data} has no validation images to score.")
    torch.set_flush_denormal(True)  # tiny gradients otherwise slow a CPU's arithmetic
    run = {
        "base": arguments.base,
        "data": arguments.data.resolve().name,
        "runtime": str(runtime),
        "threads": torch.get_num_threads(),
        "side": arguments.side,
        "budget": arguments.seconds,
    }
    print(", ".join(f"{key} {value}" for key, value in run.items()), flush=True)

    clocks = Clocks()
    detr = Detr(arguments.base, material.classes, arguments.side, runtime)
    detr.replace_class_head(material.training)
    trainer = Trainer(detr, material.training, config.seed)
    for scoring in range(1, arguments.scorings + 1):
        losses = []
        while (spent := clocks.read()[1] / arguments.seconds) < scoring / arguments.scorings:
            losses.append(trainer.step(spent))
        wall, cpu = clocks.read()
        with clocks.paused():
            figures = {"cpu_seconds": cpu, "wall_seconds": wall, "steps": trainer.steps}
            figures["epochs"] = trainer.steps * BATCH / len(material.training)
            figures |= {"loss": mean(losses)} if losses else {}
            figures |= score(detr, material.validation, material.classes)
            figures = {key: round(value, 1) for key, value in figures.items()}
            print(", ".join(f"{key} {value}" for key, value in figures.items()), flush=True)
            with arguments.out.open("a") as file:
                print(json.dumps(run | figures), file=file)


if __name__ == "__main__":
    main()
