"""The command that prepares for work offline."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import det_lynx

app = Typer()


@app.command()
def fetch(
    names: Annotated[
        list[str] | None, Argument(metavar="BASE", help="Model hub ids, in place of the default networks.")
    ] = None,
    model: Annotated[Path | None, Option(help="Fetch what this model's tasks were learned on.")] = None,
) -> None:
    """Download the pretrained networks now, to work offline later."""
    for name, folder in det_lynx.Model.fetch(names or (), model=model).items():
        print(f"{name} is in {folder}")
