"""Sharing work among the processes that `accelerate launch` or `torchrun` started, if any."""

import os
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from det_lynx.hardware import Runtime


class Processes:
    """With one process every method is the identity, and Accelerate is not even imported."""

    def __init__(self, runtime: Runtime) -> None:
        self.index, self.count = 0, 1
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            from accelerate import PartialState

            state = PartialState(cpu=runtime.device.type == "cpu")
            self.index, self.count = state.process_index, state.num_processes

    @property
    def is_main(self) -> bool:
        return self.index == 0

    def share[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        """This process's items. Nothing is padded, so none is counted twice."""
        return items[len(items) * self.index // self.count : len(items) * (self.index + 1) // self.count]

    def gather[Item](self, items: list[Item]) -> list[Item]:
        """Every process's items, in the order in which `share` dealt them."""
        if self.count == 1:
            return items
        from accelerate.utils import gather_object

        return list(gather_object(items))

    def from_main[Item](self, item: Item) -> Item:
        """The main process's value, once it has got here. Other machines cannot see its files."""
        return self.gather([item] if self.is_main else [])[0]

    def add_up(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its sum over the processes."""
        if self.count == 1:
            return
        from accelerate.utils import reduce

        total = reduce(torch.cat([tensor.flatten() for tensor in tensors]), "sum")
        for tensor, part in zip(tensors, total.split([tensor.numel() for tensor in tensors]), strict=True):
            tensor.copy_(part.view_as(tensor))

    def in_turn[Item](self, action: Callable[[], Item]) -> Item:
        """Run `action` in one process after another, so that each machine downloads a thing once."""
        results = []
        for turn in range(self.count):
            if turn == self.index:
                results.append(action())
            self.gather([])
        return results[0]
