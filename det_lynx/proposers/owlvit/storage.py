"""An OWL-ViT tail on its way into a task file and back out of one."""

import numpy as np

from det_lynx.proposers.owlvit.tail import OwlVitTail
from det_lynx.tensors import Values, as_stored, load_into, refuse_unused


def values_of(tail: OwlVitTail) -> dict[str, np.ndarray]:
    return as_stored(
        tail.adapters() | {f"queries.{stage}": one.table() for stage, one in tail.queries.items()}
    )


def load(tail: OwlVitTail, values: Values) -> None:
    """Into a new tail."""
    tensors = tail.adapters() | {f"queries.{stage}": one.start for stage, one in tail.queries.items()}
    load_into(tensors, values)
    refuse_unused(values, tensors)
