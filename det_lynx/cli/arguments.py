"""What several commands share."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import det_lynx

ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A model's folder.")]
DataPath = Annotated[Path, Argument(metavar="DATA", help="A data set: a folder, a zip or a label file.")]
SourceName = Annotated[
    str,
    Argument(metavar="SOURCE", help="Images or videos, a folder, a webcam's number or an rtsp:// address."),
]
Settings = Annotated[list[str] | None, Argument(metavar="KEY=VALUE", help="Config keys to change.")]
TaskNames = Annotated[list[str] | None, Option("--task", help="Run this task only. May be repeated.")]
Prompts = Annotated[list[str] | None, Option("--prompt", help="Also find this, unlearned. May be repeated.")]
Threshold = Annotated[float | None, Option(help="The lowest score kept, in place of each class's own.")]
Fast = Annotated[bool, Option("--fast", help="Use the dense heads alone, and never load OWL-ViT to predict.")]
Track = Annotated[bool, Option("--track", help="Give each object in a video an id, and count them.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace output that is already there.")]
Replace = Annotated[bool, Option("--replace", help="Replace a task of the same name.")]


def open_model(model: Path, settings: list[str] | None, command: str) -> "det_lynx.Model":
    """For a command that learns nothing."""
    from det_lynx.config_files import refuse_unused

    refuse_unused(settings or (), command)
    return det_lynx.Model(model, settings or ())


@contextmanager
def stopping_is_success() -> Iterator[None]:
    """A camera or a server has no end but Ctrl-C or a service manager's SIGTERM, so neither is a failure."""
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGTERM, earlier)
