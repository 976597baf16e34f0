"""Where a transformer is cut. Its stages alternate attention and MLP, so block i is stages 2i and 2i + 1."""

from det_lynx.config import AdapterSettings
from det_lynx.errors import LynxError


def adapted_stages(stages: int, settings: AdapterSettings) -> range:
    """The stages that hold an adapter. The trunk's work ends at the range's start, even if it is empty."""
    if 2 * settings.blocks > stages:
        raise LynxError(f"adapter.blocks is {settings.blocks}, but the base has only {stages // 2} blocks.")
    if settings.kind == "none" or not settings.blocks:
        return range(stages, stages)
    first = stages - 2 * settings.blocks
    return range(first + 1, stages, 2) if settings.layers == "mlp" else range(first, stages)
