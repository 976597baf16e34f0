"""Progress bars and notices. They go to standard error, so that standard output holds only results."""

import logging
from collections.abc import Iterable, Iterator

from tqdm import tqdm

log = logging.getLogger("det_lynx")


def track[Item](items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """A bar that shows when notices do, and only for work that takes over a second."""
    hidden = None if log.isEnabledFor(logging.INFO) else True  # None hides it outside a terminal
    yield from tqdm(items, description, total, leave=False, delay=1, disable=hidden, dynamic_ncols=True)
