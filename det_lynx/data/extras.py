"""The message for a library that only an extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, requires

from det_lynx.errors import LynxError


@contextmanager
def needing_extra(extra: str, job: str) -> Iterator[None]:
    """Wraps the import of a library that `job` needs."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f'in your clone of det-lynx, run: pip install ".[{extra}]"'
        # Naming the libraries works however det-lynx itself was installed: from a wheel, a URL or a clone.
        if libraries := " ".join(f'"{one}"' for one in libraries_of(extra)):
            advice = f"in det-lynx's environment, run `pip install {libraries}`. Or, {advice}"
        library = (error.name or extra).partition(".")[0]
        raise LynxError(f"{job} needs {library}. To add it, {advice}") from None


def libraries_of(extra: str) -> list[str]:
    """The extra's requirements, as the installed package lists them."""
    with suppress(PackageNotFoundError):
        parts = (line.replace('"', "'").partition(";") for line in requires("det-lynx") or ())
        return [library.strip() for library, _, marker in parts if marker.strip() == f"extra == '{extra}'"]
    return []
