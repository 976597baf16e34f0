"""Low-rank updates to the keys and values, summed into one model: Inc-LoRA, O-LoRA and PLAN.

Shapes: a weight is (d, k), and a task's update is `up` (d, r) @ `down` (r, k).
"""

from collections import deque
from collections.abc import Callable, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from det_lynx.classification.backbone import Backbone, Encoder
from det_lynx.classification.lesson import Lesson
from det_lynx.classification.method import File
from det_lynx.classification.one_model import OneModel
from det_lynx.classifier_config import PlanSettings
from det_lynx.errors import LynxError
from det_lynx.tensors import stored_tensor
from det_lynx.training.processes import Processes

WINDOW_STEPS = 50  # PLAN chooses the next task's columns from this many of a task's last steps


class SummedLinear(nn.Module):
    """A frozen layer with the earlier tasks' updates in its weight, and perhaps one that is being learned."""

    def __init__(self, frozen: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = frozen.weight.detach(), None if frozen.bias is None else frozen.bias.detach()
        self.earlier = self.weight[:0]  # their `down`s, stacked
        self.up: Tensor | None = None
        self.down: Tensor | None = None
        self.perturbation: Tensor | float = 0.0  # PLAN's, of the weight

    def merge(self, up: Tensor, down: Tensor) -> None:
        self.weight, self.earlier = self.weight + up @ down, torch.cat([self.earlier, down])

    def begin(self, down: Tensor) -> None:
        self.up, self.down = nn.Parameter(down.new_zeros(len(self.weight), len(down))), down

    def forward(self, inputs: Tensor) -> Tensor:
        if self.up is None or self.down is None:
            return F.linear(inputs, self.weight, self.bias)
        if isinstance(self.perturbation, Tensor):
            return F.linear(inputs, self.weight + self.up @ self.down + self.perturbation, self.bias)
        return F.linear(inputs, self.weight, self.bias) + F.linear(F.linear(inputs, self.down), self.up)

    def free_columns(self) -> Tensor:
        """(k,): those that no task so far has changed, nor the present one."""
        assert self.down is not None
        return ~torch.cat([self.earlier, self.down]).any(dim=0)


class Summed(OneModel):
    """Inc-LoRA, and with `orthogonality` O-LoRA."""

    def __init__(self, backbone: Backbone, orthogonality: float = 0) -> None:
        super().__init__(backbone)
        self._rank, self._orthogonality = backbone.settings.adapter.rank, orthogonality

    def trainable(self, earlier: Sequence[File] = ()) -> Encoder:
        encoder = self.trained(earlier)
        for name, layer in layers_of(encoder).items():
            layer.begin(self._new_down(name, layer, earlier))
        return encoder

    def trained(self, files: Sequence[File]) -> Encoder:
        encoder = self._backbone.with_projections("kv", SummedLinear)
        for name, layer in layers_of(encoder).items():
            for file in files:
                up = stored_tensor(
                    file.tensors, f"{name}.up", (len(layer.weight), self._rank), layer.weight.device
                )
                layer.merge(up, self._stored_down(name, layer, file))
        return encoder

    def _fit(
        self, lesson: Lesson, encoder: Encoder, head: nn.Module, earlier: Sequence[File]
    ) -> dict[str, np.ndarray]:
        weight = self._orthogonality / lesson.reader.processes.count  # each process adds it once
        layers = layers_of(encoder).values()

        def overlap() -> Tensor | int:
            return sum((one.down @ one.earlier.T).square().sum() for one in layers if one.down is not None)

        lesson.fit(encoder, head, lambda entropy, _: entropy() + weight * overlap())
        return {}

    def _new_down(self, name: str, layer: SummedLinear, earlier: Sequence[File]) -> Tensor:
        columns = layer.weight.shape[1]
        return nn.Parameter(torch.randn(self._rank, columns).to(layer.weight.device) / columns**0.5)

    def _stored_down(self, name: str, layer: SummedLinear, file: File) -> Tensor:
        return stored_tensor(
            file.tensors, f"{name}.down", (self._rank, layer.weight.shape[1]), layer.weight.device
        )


class Plan(Summed):
    """Each task's `down` is r rows of the identity, so it owns r columns of the weight."""

    def _fit(
        self, lesson: Lesson, encoder: Encoder, head: nn.Module, earlier: Sequence[File]
    ) -> dict[str, np.ndarray]:
        layers, settings = layers_of(encoder), self._backbone.settings.plan
        planner = Planner(list(layers.values()), settings, lesson.steps, lesson.reader.processes)
        lesson.fit(encoder, head, planner.loss)
        columns: dict[str, Tensor] = {}
        for (name, layer), following in zip(layers.items(), planner.next_columns(self._rank), strict=True):
            assert layer.down is not None
            columns |= {f"{name}.columns": layer.down.argmax(dim=1), f"{name}.next": following}
        return {name: one.cpu().numpy().astype(np.int32) for name, one in columns.items()}

    def _new_down(self, name: str, layer: SummedLinear, earlier: Sequence[File]) -> Tensor:
        check_basis(layer.weight.shape[1], self._rank, len(earlier) + 1)
        if not earlier:
            return _identity_rows(layer, torch.arange(self._rank))
        return self._rows(layer, earlier[-1], f"{name}.next")

    def _stored_down(self, name: str, layer: SummedLinear, file: File) -> Tensor:
        return self._rows(layer, file, f"{name}.columns")

    def _rows(self, layer: SummedLinear, file: File, name: str) -> Tensor:
        return _identity_rows(layer, stored_tensor(file.tensors, name, [self._rank], layer.weight.device))


class Planner:
    """Trains against the worst change to the free columns, and notes which of them matter least."""

    def __init__(
        self, layers: Sequence[SummedLinear], settings: PlanSettings, steps: int, processes: Processes
    ) -> None:
        self._layers, self._settings, self._steps, self._processes = layers, settings, steps, processes
        self._norms: deque[list[Tensor]] = deque(maxlen=WINDOW_STEPS)  # of each column's perturbation

    def worst_perturbations(self, entropy: Callable[[], Tensor]) -> list[Tensor]:
        """For each layer (d, k): the one within the radius that raises the loss most, to first order."""
        probes = [torch.zeros_like(layer.weight, requires_grad=True) for layer in self._layers]
        self._perturb(probes)
        gradients = torch.autograd.grad(entropy(), probes)
        self._perturb([0.0] * len(probes))
        self._processes.add_up(gradients)
        free = [one * layer.free_columns() for one, layer in zip(gradients, self._layers, strict=True)]
        return [self._settings.radius * one / one.norm().clamp(min=1e-30) for one in free]

    def loss(self, entropy: Callable[[], Tensor], step: int) -> Tensor:
        noted = self._settings.select and step >= self._steps - WINDOW_STEPS
        if not (noted or self._settings.perturb):
            return entropy()
        worst = self.worst_perturbations(entropy)
        if any(one.any() for one in worst):  # a head that starts at zero passes no gradient on
            self._norms.append([one.norm(dim=0) for one in worst])
        if self._settings.perturb:
            self._perturb(worst)
        loss = entropy()
        self._perturb([0.0] * len(worst))
        return loss

    def next_columns(self, rank: int) -> list[Tensor]:
        """For each layer, `rank` free columns, or as many as are left."""
        chosen = []
        for index, layer in enumerate(self._layers):
            free = layer.free_columns().nonzero()[:, 0]
            votes = torch.rand(len(free)).to(free.device)  # below one vote, so it only breaks ties
            for norms in self._norms if self._settings.select else ():
                votes[norms[index][free].argsort()[:rank]] += 1
            chosen.append(free[votes.argsort(descending=True)[:rank]])
        return chosen

    def _perturb(self, perturbations: Sequence[Tensor | float]) -> None:
        for layer, perturbation in zip(self._layers, perturbations, strict=True):
            layer.perturbation = perturbation


def layers_of(encoder: Encoder) -> dict[str, SummedLinear]:
    return {
        name: one for name, one in encoder.named_modules(prefix="adapted") if isinstance(one, SummedLinear)
    }


def check_basis(width: int, rank: int, tasks: int) -> None:
    if tasks * rank > width:
        raise LynxError(
            f"PLAN's basis runs out: {tasks} tasks of rank {rank} need {tasks * rank} columns, and the "
            f"base has {width}. Use adapter.rank={width // tasks} or fewer tasks."
        )


def _identity_rows(layer: SummedLinear, columns: Tensor) -> Tensor:
    every = torch.arange(layer.weight.shape[1], device=layer.weight.device)
    return (columns.to(every.device)[:, None] == every).float()
