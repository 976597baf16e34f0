"""Progress and notices. Bars go to standard error, so that standard output holds only results."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from threading import Event, RLock
from typing import NamedTuple

from tqdm import tqdm

from det_lynx.errors import Cancelled

log = logging.getLogger("det_lynx")


class _Bar(tqdm):
    _lock = RLock()  # tqdm's own is for many processes, and starts one more to watch it


class Progress(NamedTuple):
    """How far one stage of a long job has come."""

    stage: str
    done: int
    total: int | None


type OnProgress = Callable[[Progress], object]

_watcher: ContextVar[tuple[OnProgress | None, Event | None]] = ContextVar("watcher", default=(None, None))


@contextmanager
def watched(progress: OnProgress | None, cancel: Event | None) -> Iterator[None]:
    """Within the block, this thread's tracked loops call `progress`, and stop once `cancel` is set."""
    token = _watcher.set((progress, cancel))
    try:
        yield
    finally:
        _watcher.reset(token)


def stop_if_cancelled() -> None:
    if (cancel := _watcher.get()[1]) and cancel.is_set():
        raise Cancelled("Cancelled. Nothing was changed.")


def track[Item](items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """A bar that shows when notices do, and only for work that takes over a second."""
    total = len(items) if total is None and isinstance(items, Sized) else total
    hidden = None if log.isEnabledFor(logging.INFO) else True  # None hides it outside a terminal
    bar = _Bar(items, description, total, leave=False, delay=1, disable=hidden, dynamic_ncols=True)
    for done, item in enumerate(bar, 1):
        stop_if_cancelled()
        yield item
        if progress := _watcher.get()[0]:
            progress(Progress(description, done, total))
