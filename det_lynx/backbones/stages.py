"""Where a network is cut between its frozen trunk and its adapted end."""

from collections.abc import Collection, Sequence

from torch import Tensor

from det_lynx.config import AdapterSettings
from det_lynx.errors import LynxError


def last_blocks(blocks: int, settings: AdapterSettings) -> range:
    """The blocks that hold an adapter. The trunk's work ends at the range's start, even if it is empty."""
    if settings.blocks > blocks:
        raise LynxError(f"adapter.blocks is {settings.blocks}, but the base has only {blocks} blocks.")
    return range(blocks if settings.kind == "none" else blocks - settings.blocks, blocks)


def adapted_stages(stages: int, settings: AdapterSettings) -> range:
    """The same in a transformer's stages: block i is the attention 2i and the MLP 2i + 1."""
    first = 2 * last_blocks(stages // 2, settings).start
    start = min(first + (settings.layers == "mlp"), stages)
    return range(start, stages, 1 if settings.layers == "all" else 2)


def tokens_at(depth: int) -> str:
    """The name of the feature that is the input of stage `depth`."""
    return f"tokens.{depth}"


def needed_tokens(depths: Sequence[Tensor], needs: Collection[str]) -> dict[str, Tensor]:
    return {tokens_at(at): one.half() for at, one in enumerate(depths) if tokens_at(at) in needs}
