"""Keeping a task quiet on images that belong to another.

A task alone cannot tell a foreign image from its own under a new camera: both are far from what it saw.
So a task gives way only where a patch is unusual for it *and* another task knows that patch much better.
Everywhere else its scores are untouched, bit for bit. Nor does a class give way to a task with a class of a
kindred name: on a building site, "person" and "worker" are both right.
"""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from det_lynx.detectors.protocol import Features, Prediction
from det_lynx.inference.tasks import Task

# From no effect to silence, in a task's distance over the nearest task's, and over its own typical one.
FURTHER_THAN_ANOTHER = (1.1, 1.35)
FURTHER_THAN_USUAL = (1.25, 1.45)
KINDRED = 0.4  # a cosine of names: "worker" and "person" have 0.54, "jellyfish" and "platelets" 0.14


@torch.inference_mode()
def give_way(
    predictions: Mapping[Task, Prediction], tasks: Sequence[Task], features: Features
) -> dict[Task, Prediction]:
    """One view's predictions among all `tasks`. One that is not changed is returned as the same object."""
    domains = {task: task.tail.domain for task in tasks if task.tail.domain}
    gated = dict(predictions)
    if len(domains) < 2:
        return gated
    embeddings = features["embeddings"].float()
    distances = {task: domain.distances(embeddings).cpu() for task, domain in domains.items()}
    nearest, owners = torch.stack(list(distances.values())).min(dim=0)
    for task in predictions.keys() & domains.keys():
        prediction = predictions[task]
        own = distances[task][prediction.patches]
        doubt = torch.minimum(
            _ramp(own / nearest[prediction.patches], *FURTHER_THAN_ANOTHER),
            _ramp(own / domains[task].typical.item(), *FURTHER_THAN_USUAL),
        )
        if doubt.any():
            kindred = torch.stack(
                [(domains[task].names @ other.names.T).amax(1) for other in domains.values()]
            )
            trust = 1 - doubt[:, None] * (kindred.cpu() < KINDRED)[owners[prediction.patches]]
            gated[task] = prediction._replace(scores=prediction.scores * trust)
    return gated


def _ramp(values: Tensor, low: float, high: float) -> Tensor:
    return ((values - low) / (high - low)).clamp(0, 1)
