"""Whether images can teach a task. This needs no PyTorch, so a refusal comes at once."""

import shlex
from collections import Counter
from collections.abc import Sequence

from det_lynx.config import LearnConfig
from det_lynx.data.records import Sample
from det_lynx.errors import LynxError
from det_lynx.progress import log
from det_lynx.store.task_file import MAX_CLASSES, TaskFile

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


def check_updatable(file: TaskFile, config: LearnConfig, *, fast: bool) -> None:
    info = file.info
    if not (file.section("curvature") or file.section("dense_curvature")):
        raise LynxError(
            f"The task {info.name!r} was learned by det-lynx 0.3 or with train.hold=0, so it keeps nothing "
            "of its old images, and an update would forget them. Learn it once more from the old images and "
            f"the new, with --name {shlex.quote(info.name)} --replace. That version can be updated."
        )
    if fast:
        info.require_dense_head()
    if not config.train.hold:
        raise LynxError("With train.hold=0, an update would forget the task's old images.")
    fixed = {"adapter": info.adapter, "head": info.head} | ({"dense": info.dense} if info.dense else {})
    for section, stored in fixed.items():
        given = getattr(config, section)
        for key in sorted(given.model_fields_set - {"enabled"}):
            if getattr(given, key) not in ("auto", kept := getattr(stored, key)):
                raise LynxError(
                    f"An update keeps the task's {section}.{key}={kept}. To change it, use --replace."
                )


def say_what_few_boxes_give_away(classes: Sequence[str], samples: Sequence[Sample]) -> None:
    counts = count_boxes(samples)
    if few := [name for name in classes if counts[name] < FEWEST_POOLED_BOXES]:
        log.warning(
            "With under %d boxes of %s, the task file describes them closely enough to recognise them again.",
            FEWEST_POOLED_BOXES,
            ", ".join(few),
        )
