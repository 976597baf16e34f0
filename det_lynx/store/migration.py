"""Task files of earlier format versions, converted as they are read. The files stay as they are."""

from typing import Any

import numpy as np

from det_lynx.config import RETIRED_HEAD_KEYS

type Stored = tuple[dict[str, Any], dict[str, np.ndarray]]  # a task's info and its tensors


def migrated(version: int, info: dict[str, Any], tensors: dict[str, np.ndarray]) -> Stored:
    """Version 1 keeps all that it learned, and its domain check. It has no statistics for the verifier."""
    if version > 1 or "head" not in info:
        return info, tensors
    head = {key: value for key, value in dict(info["head"]).items() if key not in RETIRED_HEAD_KEYS}
    kept = {
        name: one for name, one in tensors.items() if name.partition(".")[0] not in ("rivals", "prototypes")
    }
    return info | {"head": head}, kept
