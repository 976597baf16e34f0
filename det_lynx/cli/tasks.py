"""`det-lynx tasks`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

import det_lynx
from det_lynx.cli.arguments import ModelPath, Replace

if TYPE_CHECKING:
    pass

app = Typer(help="List, add and remove a model's tasks.", no_args_is_help=True)


@app.command("list")
def list_tasks(model: ModelPath) -> None:
    """Show each task and its classes."""
    from det_lynx import printing

    printing.show_tasks(det_lynx.Model(model).tasks())


@app.command("add")
def add_task(
    model: ModelPath,
    file: Annotated[Path, Argument(metavar="FILE", help="A file from another model's tasks folder.")],
    name: Annotated[str | None, Option(help="A name in place of the task's own.")] = None,
    replace: Replace = False,
) -> None:
    """Copy a task file into a model."""
    added = det_lynx.Model(model).add_task(file, name=name, replace=replace)
    print(f"Added {added.name}: {', '.join(added.classes)}.")


@app.command("remove")
def remove_task(model: ModelPath, name: Annotated[str, Argument(metavar="NAME")]) -> None:
    """Delete a task's file. The other tasks do not change."""
    det_lynx.Model(model).remove_task(name)
    print(f"Removed {name}.")
