"""Methods in which all tasks train one model in turn, each with a head of its own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from torch import nn

from det_lynx.classification.backbone import Backbone, Encoder
from det_lynx.classification.lesson import Lesson
from det_lynx.classification.method import Branch, File, head_table, new_head, softmax_of
from det_lynx.randomness import Seeded
from det_lynx.tensors import as_stored, load_into


class OneModel(ABC):
    """A task trains on its own classes' logits. Without a task id, one pass gives all heads' side by side."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone

    @abstractmethod
    def trainable(self, earlier: Sequence[File] = ()) -> Encoder:
        """An encoder as the task after these begins with it."""

    def trained(self, files: Sequence[File]) -> Encoder:
        """The encoder as the last of these tasks left it."""
        with Seeded():
            encoder = self.trainable(files[:-1])
        load_into(encoder.learned(), files[-1].tensors)
        return encoder

    def learn(self, lesson: Lesson, earlier: Sequence[File]) -> dict[str, np.ndarray]:
        encoder, head = self.trainable(earlier), new_head(self._backbone, len(lesson.classes))
        extras = self._fit(lesson, encoder, head, earlier)
        return as_stored(encoder.learned() | head_table(head)) | extras

    def branches(self, files: Sequence[File]) -> list[Branch]:
        return [Branch(files, self.trained(files), softmax_of(files, self._backbone.network.width))]

    def _fit(
        self, lesson: Lesson, encoder: Encoder, head: nn.Module, earlier: Sequence[File]
    ) -> dict[str, np.ndarray]:
        """Train, and return what the task's file needs beside the trained values."""
        lesson.fit(encoder, head)
        return {}
