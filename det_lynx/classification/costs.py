"""What a classifier costs: values and bytes for each task, and times for one image on this machine."""

import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

import torch

from det_lynx.backbones.identity import Pixels
from det_lynx.classification.backbone import Backbone
from det_lynx.classification.classifier import Classifier, method_on
from det_lynx.classification.method import File

REPEATS = 5


def costs(backbone: Backbone, files: Sequence[File], view: Pixels) -> dict[str, Any]:
    def label(classifier: Classifier) -> Callable[[], object]:
        return lambda: classifier.scores(backbone.trunk([view], classifier.needs))

    def milliseconds(action: Callable[[], object]) -> float:
        times = []
        for _ in range(1 + REPEATS):
            started = time.perf_counter()
            action()
            if backbone.runtime.device.type == "cuda":
                torch.cuda.synchronize(backbone.runtime.device)
            times.append(time.perf_counter() - started)
        return 1000 * median(times[1:])

    encoder, backward = method_on(backbone).trainable(), None
    if parameters := list(encoder.learned().values()):
        [features] = backbone.trunk([view], encoder.needs)
        inputs = [features[name][None] for name in encoder.needs]
        output = encoder(*inputs).square().sum() + encoder.penalty(*inputs)
        backward = milliseconds(lambda: torch.autograd.grad(output, parameters, retain_graph=True))
    switches = not backbone.settings.is_cumulative
    return {
        "adapter_values": {
            file.info.name: sum(one.size for one in file.adapters.values() if one.dtype.kind == "f")
            for file in files
        },
        "bytes": {file.info.name: len(file.to_bytes()) for file in files},
        "forward_ms": milliseconds(label(Classifier(backbone, files[:1]))),
        "task_free_ms": milliseconds(label(Classifier(backbone, files))),
        "backward_ms": backward,
        "switch_ms": milliseconds(lambda: Classifier(backbone, files[-1:])) if switches else None,
    }
