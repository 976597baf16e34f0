"""The one training loop. It knows parameters, batches and a loss, and nothing of the model."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import batched, chain, count, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from det_lynx.errors import LynxError
from det_lynx.files import replacing
from det_lynx.progress import track
from det_lynx.training.muon import Muon
from det_lynx.training.processes import Processes

WARMUP_STEPS = 10
CHECKPOINT_SECONDS = 30


def shuffled_batches(examples: int, size: int, seed: int) -> Iterator[Sequence[int]]:
    """Indices, epoch after epoch. They depend on the seed alone, so a resumed run sees the same ones."""
    epochs = (np.random.default_rng([seed, epoch]).permutation(examples).tolist() for epoch in count())
    return batched(chain.from_iterable(epochs), size)


def train(
    *,
    groups: Sequence[tuple[Sequence[nn.Parameter], float]],
    loss_of: Callable[[Sequence[int], int], Tensor],
    batch_order: Iterator[Sequence[int]],
    steps: int,
    processes: Processes,
    description: str,
    at_once: int | None = None,
    matrices: Sequence[Tensor] = (),
    weight_decay: float = 0,
    checkpoint: Path | None = None,
    on_step: Callable[[Mapping[str, float]], None] | None = None,
) -> None:
    """Run Adam with a warm-up and cosine decay over `groups` of (parameters, peak rate).

    A group whose first member is among `matrices` is trained by Muon instead, with `weight_decay`.

    `loss_of` takes some of a batch's indices, and the step. Its results for the parts of a batch must add
    up to the batch's loss, which is what makes several processes equal to one. It gets at most `at_once`
    indices at a time, so that memory does not grow with the batch.
    """
    parameters = [parameter for members, _ in groups for parameter in members]
    by_muon, by_adam = list[dict[str, Any]](), list[dict[str, Any]]()
    for members, rate in groups:
        is_matrix = any(one is matrix for one in members[:1] for matrix in matrices)
        (by_muon if is_matrix else by_adam).append({"params": members, "peak": rate})
    optimizers: list[torch.optim.Optimizer] = [torch.optim.Adam(by_adam, betas=(0.9, 0.99), fused=True)]
    optimizers += [Muon(by_muon, weight_decay)] if by_muon else []
    first = _restore(checkpoint, parameters, optimizers, processes)
    saved_at = time.monotonic()
    for step, batch in track(enumerate(islice(batch_order, first, steps), first), description, steps - first):
        pace = min(1, (step + 1) / WARMUP_STEPS) * (1 + math.cos(math.pi * step / steps)) / 2
        for group in (group for optimizer in optimizers for group in optimizer.param_groups):
            group["lr"] = group["peak"] * pace
        loss, gradients = parameters[0].new_zeros(()), [torch.zeros_like(one) for one in parameters]
        for part in batched(processes.share(batch), at_once or len(batch)):
            own = loss_of(part, step)
            loss += own.detach()
            parts = torch.autograd.grad(own, parameters, materialize_grads=True)
            for gradient, added in zip(gradients, parts, strict=True):
                gradient.add_(added)
        processes.add_up([loss, *gradients])
        if not (loss + torch.nn.utils.get_total_norm(gradients)).isfinite():
            raise LynxError(
                f"{description}: the loss or its gradient is not finite at step {step + 1}. "
                "Lower the rates under train, or use runtime.precision=fp32."
            )
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient.contiguous()
        for optimizer in optimizers:
            optimizer.step()
        if on_step:
            on_step({"step": step + 1, "loss": loss.item()})
        if checkpoint and processes.is_main and time.monotonic() - saved_at >= CHECKPOINT_SECONDS:
            with replacing(checkpoint) as partial, partial.open("wb") as stream:
                torch.save((step + 1, parameters, [one.state_dict() for one in optimizers]), stream)
            saved_at = time.monotonic()


def _restore(
    checkpoint: Path | None,
    parameters: Sequence[nn.Parameter],
    optimizers: Sequence[torch.optim.Optimizer],
    processes: Processes,
) -> int:
    """The number of steps already taken."""
    found = checkpoint and processes.is_main and checkpoint.exists()
    state = processes.from_main(
        torch.load(checkpoint, "cpu", weights_only=True) if checkpoint and found else None
    )
    if state is None or len(state[2]) != len(optimizers):  # an earlier release had others
        return 0
    step, values, states = state
    for parameter, value in zip(parameters, values, strict=True):
        parameter.data.copy_(value)
    for optimizer, own in zip(optimizers, states, strict=True):
        optimizer.load_state_dict(own)
    return int(step)
