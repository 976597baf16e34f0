"""Where the output of a source is written while it is incomplete."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from det_lynx.files import replacing


@contextmanager
def destination(path: Path, *, live: bool) -> Iterator[Path]:
    """Yield the file to write: one that replaces `path` once it is complete or, if `live`, `path` itself.

    A camera's output is never complete and cannot be made again, so it has to outlast any kind of end.
    """
    if live:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield path
    else:
        with replacing(path) as partial:
            yield partial
