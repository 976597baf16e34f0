"""The trunk's outputs on disk, so that it runs once per view however many steps, tasks and runs follow."""

import hashlib
import os
import shutil
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import batched, groupby
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load, save

from det_lynx.backbones.identity import Pixels
from det_lynx.backbones.trunk import Features, FeatureSource
from det_lynx.cache import cache_folder, read_entry, write_entry
from det_lynx.data.augment import View
from det_lynx.data.media.images import load_image
from det_lynx.data.records import Objects
from det_lynx.prefetch import prefetched
from det_lynx.progress import log, track

DISK_RESERVE_BYTES = 2**30  # left free, so that the cache is never why a task cannot be saved


class Room:
    """The cache's folder, within a size cap.

    Past it, entries that this run has not used go first, oldest first. After those, the overflow is
    recomputed whenever it is needed.
    """

    def __init__(self, max_gb: float) -> None:
        self.folder, self.is_full, self._opened = cache_folder("features"), False, time.time()
        entries = []
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):  # another run shares the folder
                entries.append((path.stat().st_mtime, path.stat().st_size, path))
        self._oldest_last = sorted(entries, reverse=True)
        used = sum(size for _, size, _ in entries)
        self._free = min(max_gb * 1e9 - used, shutil.disk_usage(self.folder).free - DISK_RESERVE_BYTES)

    def store(self, path: Path, content: bytes) -> None:
        while self._free < len(content) and self._oldest_last:
            _, size, old = self._oldest_last.pop()
            with suppress(OSError):
                if old.stat().st_mtime < self._opened:
                    old.unlink()
                    self._free += size
        with suppress(OSError):  # a full disk is one more way to have no room
            if self._free >= len(content):
                write_entry(path, content)
                self._free -= len(content)
                return
        self.is_full = True
        log.warning("The feature cache is full (runtime.cache_gb), so the other images are recomputed.")


class FeatureCache:
    """One trunk's entries. Each is named by a hash of the very pixels that it saw, so it cannot be stale."""

    def __init__(self, source: FeatureSource, needs: Collection[str], room: Room | float) -> None:
        """A number is the size in GB of a room of its own."""
        self._source, self.needs = source, frozenset(needs)
        self._room = room if isinstance(room, Room) else Room(room)
        self._seen: dict[View, tuple[Path, Objects]] = {}
        self._checked: dict[Path, int] = {}

    def fill(self, views: Sequence[View], description: str) -> None:
        """Compute what is missing, in batches and with decoding overlapped, for as long as there is room."""
        new = [view for view in views if view not in self._seen]
        rendered = track(prefetched(self._render(new)), description, len(new))
        missing = ((path, pixels) for path, pixels in rendered if self._load(path) is None)
        for batch in batched(missing, self._source.runtime.batch_size):
            if self._room.is_full:
                break
            self._compute(batch)

    def __getitem__(self, view: View) -> tuple[Features, Objects]:
        """A view's features, and its true objects in fractions of the view."""
        features = self._load(self._seen[view][0]) if view in self._seen else None
        if features is None:
            [(path, pixels)] = self._render([view])
            features = self._load(path) or self._compute([(path, pixels)])[0]
        return features, self._seen[view][1]

    def _render(self, views: Sequence[View]) -> Iterator[tuple[Path, Pixels]]:
        for sample, its_views in groupby(views, lambda view: view.sample):
            image = load_image(sample.path)
            for view in its_views:
                part, objects = view.render(image)
                pixels = self._source.identity.preprocessing.pixels(part)
                digest = hashlib.sha256(self._source.trunk_key.encode())
                digest.update(pixels.data)
                path = self._room.folder / digest.hexdigest()
                self._seen[view] = path, objects.scaled(1 / part.width, 1 / part.height)
                yield path, pixels

    def _load(self, path: Path) -> Features | None:
        try:
            # Training reads an entry many times, so its checksum is checked only when the file has changed.
            checked = self._checked.get(path) == path.stat().st_ctime_ns
            if (content := read_entry(path, checked=checked)) is None:
                return None
            if not checked:
                os.utime(path)
                self._checked[path] = path.stat().st_ctime_ns
            features = {
                name: one.to(self._source.runtime.device) for name, one in load(bytes(content)).items()
            }
        except (OSError, SafetensorError):  # never written, evicted or damaged
            return None
        return features if self.needs <= features.keys() else None

    def _compute(self, batch: Sequence[tuple[Path, Pixels]]) -> list[Features]:
        computed = self._source.trunk([pixels for _, pixels in batch], self.needs)
        for (path, _), features in zip(batch, computed, strict=True):
            if not self._room.is_full:
                self._room.store(path, save(features))
        return computed


class Caches:
    """A cache for each trunk, all in one room."""

    def __init__(self, max_gb: float) -> None:
        self.room = Room(max_gb)
        self._caches: dict[FeatureSource, FeatureCache] = {}

    def of(self, source: FeatureSource, needs: Collection[str] = ()) -> FeatureCache:
        """From now on, its entries hold `needs` too."""
        if source not in self._caches:
            self._caches[source] = FeatureCache(source, (), self.room)
        self._caches[source].needs |= frozenset(needs)
        return self._caches[source]
