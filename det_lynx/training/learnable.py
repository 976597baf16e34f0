"""Whether images can teach a task. This needs no PyTorch, so a refusal comes at once."""

from collections import Counter
from collections.abc import Sequence

from det_lynx.data.records import Sample
from det_lynx.errors import LynxError
from det_lynx.progress import log
from det_lynx.store.task_file import MAX_CLASSES

FEWEST_POOLED_BOXES = 5


def count_boxes(samples: Sequence[Sample]) -> Counter[str]:
    """The boxes of each class that can be learned from."""
    return Counter(label for one in samples for label in one.objects.take(~one.objects.ignored).labels)


def check_learnable(classes: Sequence[str], samples: Sequence[Sample]) -> None:
    if len(classes) > MAX_CLASSES:
        raise LynxError(
            f"A task holds up to {MAX_CLASSES} classes, not {len(classes)}. Divide them among several tasks."
        )
    counts = count_boxes(samples)
    if missing := [name for name in classes if not counts[name]]:
        raise LynxError(f"The training images have no box of {', '.join(map(repr, missing))} to learn from.")


def say_what_few_boxes_give_away(classes: Sequence[str], samples: Sequence[Sample]) -> None:
    counts = count_boxes(samples)
    if few := [name for name in classes if counts[name] < FEWEST_POOLED_BOXES]:
        log.warning(
            "With under %d boxes of %s, the task file describes them closely enough to recognise them again.",
            FEWEST_POOLED_BOXES,
            ", ".join(few),
        )
