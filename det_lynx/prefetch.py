"""Overlapping the decoding of images with the network's work."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import batched


def prefetched[Item](items: Iterable[Item], depth: int = 2) -> Iterator[Item]:
    """Yield `items` in order while a thread works at most `depth` items ahead. Errors surface in order."""
    source = batched(items, 1)
    with ThreadPoolExecutor(1) as thread:
        ahead = deque(thread.submit(next, source, None) for _ in range(depth))
        while batch := ahead.popleft().result():
            ahead.append(thread.submit(next, source, None))
            yield batch[0]
