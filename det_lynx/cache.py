"""Things that can be recomputed. An entry ends in a checksum, and a damaged one counts as missing."""

import hashlib
import mmap
import os
import zlib
from collections.abc import Buffer, Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from det_lynx.files import replacing

CHECKSUM_BYTES = 4


def cache_folder(name: str) -> Path:
    """A folder under `DET_LYNX_CACHE` or the user's cache folder.

    Only its owner can read it, because features give away much of the images that they came from.
    """
    folder = Path(os.environ.get("DET_LYNX_CACHE") or platformdirs.user_cache_dir("det-lynx")) / name
    folder.mkdir(0o700, parents=True, exist_ok=True)
    return folder


def cached(folder: str, key: object, compute: Callable[[], Buffer], *, most: int | None = None) -> memoryview:
    """What `compute` gives, or gave before for an equal `key`. A folder of `most` entries takes no more."""
    path = cache_folder(folder) / hashlib.sha256(ascii(key).encode()).hexdigest()
    if (content := read_entry(path)) is None:
        content = memoryview(compute())
        with suppress(OSError):  # with a full disk, the work is only done again next time
            if most is None or path.exists() or sum(1 for _ in path.parent.iterdir()) < most:
                write_entry(path, content)
    return content


def read_entry(path: Path, *, checked: bool = False) -> memoryview | None:
    """Mapped, so that a compiled network is in memory once."""
    try:
        with path.open("rb") as file:
            entry = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY))
    except (OSError, ValueError):  # missing or empty
        return None
    content = entry[:-CHECKSUM_BYTES]
    return content if checked or entry[-CHECKSUM_BYTES:] == _checksum(path, content) else None


def write_entry(path: Path, content: Buffer) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(content)
        file.write(_checksum(path, content))


def _checksum(path: Path, content: Buffer) -> bytes:
    return zlib.crc32(content, zlib.crc32(path.name.encode())).to_bytes(CHECKSUM_BYTES)
