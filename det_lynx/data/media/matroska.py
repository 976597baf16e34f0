"""Finding damage in Matroska and WebM files.

FFmpeg skips to the next cluster of frames, and says so only in a log that belongs to the whole process.
So this follows the chain of elements (RFC 9559), each an id, a size and that many bytes.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_SEGMENT = 0x18538067
_CLUSTER, _BLOCK_GROUP = 0x1F43B675, 0xA0
_BLOCKS = {0xA3, 0xA1}
_OTHERS = {
    *(0x1A45DFA3, 0xEC, 0xBF),  # the header, padding and checksums
    *(0x114D9B74, 0x1549A966, 0x1654AE6B, 0x1C53BB6B, 0x1941A469, 0x1043A770, 0x1254C367),  # in a segment
    *(0xE7, 0xA7, 0xAB, 0x5854, 0xAF),  # in a cluster
    *(0x75A1, 0x9B, 0xFA, 0xFB, 0xFD, 0xA2, 0xA4, 0x75A2, 0x8E, 0xC8),  # in a block group
}


class Chain:
    """Checks a file as far as it has been played, so that its bytes are read from the disk once."""

    def __init__(self, path: Path) -> None:
        self._links = _links(path)
        self._reached = 0

    def breaks_before(self, position: float) -> bool:
        """True once, for the first break."""
        while self._reached < position and (link := next(self._links, None)):
            self._reached, is_whole = link
            if not is_whole:
                return True
        return False


def _links(path: Path) -> Iterator[tuple[int, bool]]:
    """The position after each element, and whether it is whole. Ends with the first that is not."""
    with path.open("rb") as file:
        end = length = os.fstat(file.fileno()).st_size
        while file.tell() < end:
            (name, _), (marked_size, marker) = _number(file), _number(file)
            size, start = marked_size - marker, file.tell()
            if name == _SEGMENT and size != marker - 1:  # all ones is the open size of a live recording
                end = start + size
            if name in (_SEGMENT, _CLUSTER, _BLOCK_GROUP) and marker:
                continue  # into it
            has_track = name in _BLOCKS and 0 < (track := _number(file))[0] - track[1] < track[1] - 1
            if not (marker and (has_track or name in _OTHERS) and start + size <= length):
                yield start, False
                return
            yield file.seek(start + size), True


def _number(file: BinaryIO) -> tuple[int, int]:
    """A number of one to eight bytes and its highest bit, which marks its length, or else (0, 0)."""
    first = file.read(1).strip(b"\0")
    if not first:
        return 0, 0
    length = 9 - first[0].bit_length()
    return int.from_bytes(first + file.read(length - 1)), 1 << 7 * length
