"""What the methods have in common. A method holds no state: all that it has learned is in the task files."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from det_lynx.classification.backbone import Backbone, Encoder
from det_lynx.classification.lesson import Lesson
from det_lynx.randomness import Seeded
from det_lynx.store.task_file import ClassifierInfo, TaskFile
from det_lynx.tensors import Values, load_into, stored_tensor

File = TaskFile[ClassifierInfo]
CPU = torch.device("cpu")


class Branch(NamedTuple):
    """One pass through the network's end, and the scores of the classes that come from it."""

    source: Sequence[File]  # the files that the encoder depends on
    encoder: Encoder | None  # None is the frozen backbone
    score: Callable[[Tensor], Tensor]  # vectors (B, D) on the CPU to scores (B, C), where higher is likelier


class Method(Protocol):
    """A way to learn tasks in turn, and to classify with their files."""

    def learn(self, lesson: Lesson, earlier: Sequence[File]) -> dict[str, np.ndarray]: ...

    def branches(self, files: Sequence[File]) -> list[Branch]:
        """Their scores, side by side, are those of the files' classes in order."""

    def trainable(self) -> Encoder:
        """An encoder as the first task begins with it."""


def new_head(backbone: Backbone, classes: int) -> nn.Linear:
    head = nn.Linear(backbone.network.width, classes, device=backbone.runtime.device)
    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)
    return head


def head_table(head: nn.Linear) -> dict[str, Tensor]:
    return {"head": torch.cat([head.weight, head.bias[:, None]], dim=1)}


def softmax_of(files: Sequence[File], width: int) -> Callable[[Tensor], Tensor]:
    """One softmax over the logits of all the files' heads."""
    tables = [stored_tensor(one.tensors, "head", (len(one.info.classes), width + 1), CPU) for one in files]
    table = torch.cat(tables)
    return lambda vectors: torch.addmm(table[:, -1], vectors, table[:, :-1].T).softmax(dim=1)


def stored_encoder(backbone: Backbone, values: Values) -> Encoder:
    with Seeded():
        encoder = backbone.encoder()
    load_into(encoder.learned(), values)
    return encoder
