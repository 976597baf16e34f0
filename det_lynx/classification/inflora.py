"""InfLoRA (Liang and Li, CVPR 2024): each update reads only inputs that earlier tasks do not have.

Shapes: k inputs of a layer, r the rank, m remembered directions.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from det_lynx.classification.backbone import Encoder
from det_lynx.classification.lesson import Lesson
from det_lynx.classification.method import CPU, File
from det_lynx.classification.summed import Summed, SummedLinear, layers_of
from det_lynx.errors import LynxError
from det_lynx.tensors import as_stored, stored_tensor

ROW_LENGTH = 3**-0.5  # the authors' scale, which is that of a LoRA's random rows


class InfLora(Summed):
    """`down` is designed and not trained: the task's main input directions outside those remembered."""

    def _new_down(self, name: str, layer: SummedLinear, earlier: Sequence[File]) -> Tensor:
        """A stand-in, until the task's images are seen."""
        if self._rank > (width := layer.weight.shape[1]):
            raise LynxError(f"InfLoRA's adapter.rank can be the base's width at most, which is {width}.")
        return layer.weight.new_zeros(self._rank, width)

    def _fit(
        self, lesson: Lesson, encoder: Encoder, head: nn.Module, earlier: Sequence[File]
    ) -> dict[str, np.ndarray]:
        layers, free, downs = layers_of(encoder), {}, {}
        for block, moment in input_moments(lesson, encoder).items():
            known = remembered(earlier, block, len(moment))
            free[block] = torch.eye(len(moment)) - known.T @ known
            # Projected once more, for when fewer than r directions are free.
            down = ROW_LENGTH * torch.linalg.svd(free[block] @ moment).U.T[: self._rank] @ free[block]
            for name in (f"adapted.{block}.k", f"adapted.{block}.v"):
                downs[f"{name}.down"] = down
                layers[name].begin(down.half().to(layers[name].weight))  # as it will be stored
        lesson.fit(encoder, head)
        first = self._backbone.settings.inflora.energy
        energy = first + (1 - first) * len(earlier) / lesson.task_count
        return as_stored(downs) | {
            f"memory.{block}": directions_to_remember(moment, free[block], energy)
            .float()
            .contiguous()
            .numpy()
            for block, moment in input_moments(lesson, encoder).items()
        }


def input_moments(lesson: Lesson, encoder: Encoder) -> dict[str, Tensor]:
    """(k, k) for each attention: the sum of the outer products of the tokens that enter its projections."""
    sums, hooks = {}, []
    for name, layer in layers_of(encoder).items():
        block, _, projection = name.removeprefix("adapted.").rpartition(".")
        if projection == "k":  # the values read the same tokens
            total = sums[block] = layer.weight.new_zeros([layer.weight.shape[1]] * 2).double()

            def add(_: nn.Module, inputs: tuple[Tensor], total: Tensor = total) -> None:
                tokens = inputs[0].flatten(0, 1).double()
                total.addmm_(tokens.T, tokens)

            hooks.append(layer.register_forward_pre_hook(add))
    lesson.vectors(encoder)
    for hook in hooks:
        hook.remove()
    lesson.reader.processes.add_up(list(sums.values()))
    return {block: total.cpu() for block, total in sums.items()}


def remembered(files: Sequence[File], block: str, width: int) -> Tensor:
    """(m, k), orthonormal."""
    name = f"memory.{block}"
    parts = [stored_tensor(one.tensors, name, (len(one.tensors.get(name, ())), width), CPU) for one in files]
    return torch.cat([torch.zeros(0, width), *parts]).double()


def directions_to_remember(moment: Tensor, free: Tensor, energy: float) -> Tensor:
    """The fewest further directions with which the memory holds this share of the moment's squared norm."""
    directions, values, _ = torch.linalg.svd(free @ moment)
    left_out = values.square().flip(0).cumsum(0).flip(0)  # if only those before each were taken
    return directions.T[left_out > (1 - energy) * moment.square().sum()]
