"""Teach an object detector new classes without changing what it has learned."""

from typing import TYPE_CHECKING

from det_lynx.errors import Cancelled, LynxError

if TYPE_CHECKING:
    from det_lynx.api import Model

__all__ = ["Cancelled", "LynxError", "Model"]


def __getattr__(name: str) -> object:
    # Imported on first use, so that `det-lynx --help` is instant.
    if name == "Model":
        from det_lynx.api import Model

        return Model
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
