"""The message for a library that only an extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager

from det_lynx.errors import LynxError


@contextmanager
def needing_extra(extra: str, job: str) -> Iterator[None]:
    """Wraps the import of a library that `job` needs."""
    try:
        yield
    except ModuleNotFoundError as error:
        command = f'pip install ".[{extra}]"'
        raise LynxError(f"{job} needs {error.name}. In your clone of det-lynx, run: {command}") from None
