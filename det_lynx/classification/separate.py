"""An adapter and a head for each task: LYNX, or a LoRA per task.

Without a task id every adapter runs, and the highest probability wins. That is the LYNX paper's rule.
"""

from collections.abc import Sequence

import numpy as np

from det_lynx.classification.backbone import Backbone, Encoder
from det_lynx.classification.lesson import Lesson
from det_lynx.classification.method import Branch, File, head_table, new_head, softmax_of, stored_encoder
from det_lynx.tensors import as_stored


class Separate:
    """Tasks that share nothing but the frozen backbone."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone = backbone

    def trainable(self) -> Encoder:
        return self._backbone.encoder()

    def learn(self, lesson: Lesson, earlier: Sequence[File]) -> dict[str, np.ndarray]:
        encoder, head = self.trainable(), new_head(self._backbone, len(lesson.classes))
        lesson.fit(encoder, head)
        return as_stored(encoder.learned() | head_table(head))

    def branches(self, files: Sequence[File]) -> list[Branch]:
        width = self._backbone.network.width
        return [
            Branch([one], stored_encoder(self._backbone, one.tensors), softmax_of([one], width))
            for one in files
        ]
