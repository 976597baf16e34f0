"""The command line: it parses arguments, calls `Model` and prints. Imports wait, so that help is instant."""

import gc
import io
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Annotated

from typer import Exit, Option, Typer

from det_lynx.cli import commands, fetching, serving, tasks
from det_lynx.data.media.addresses import masked
from det_lynx.errors import LynxError

app = Typer(
    help="Teach an object detector new classes from a few images, without changing what it has learned.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(commands.app)
app.add_typer(serving.app)
app.add_typer(fetching.app)
app.add_typer(tasks.app, name="tasks")


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"det-lynx {version('det-lynx')}")
        raise Exit


@app.callback()
def _options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


def main(arguments: Sequence[str] | None = None) -> None:
    gc.set_threshold(20_000)  # importing PyTorch makes many objects that are never garbage
    log = logging.getLogger("det_lynx")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    speaks = os.environ.get("RANK", "0") == "0"  # of a launcher's processes, only the first
    log.setLevel(logging.INFO if speaks else logging.ERROR)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name that cannot be printed must not end a run
    # Only a source gets its address back, so no message about a misplaced one can repeat its password.
    words = sys.argv[1:] if arguments is None else arguments
    addresses = {masked(word): word for word in words if masked(word) != word}
    try:
        with redirect_stdout(sys.stdout if speaks else io.StringIO()):
            app(list(map(masked, words)) if addresses else arguments, prog_name="det-lynx", obj=addresses)
    except (LynxError, OSError) as error:
        sys.exit(f"Error: {error}")
