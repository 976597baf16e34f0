"""`det-lynx tasks`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import det_lynx
from det_lynx.cli.arguments import ModelPath, Replace

app = Typer(help="List, add, remove and restore a model's tasks.", no_args_is_help=True)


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
    """Take a task out of a model. The other tasks do not change."""
    det_lynx.Model(model).remove_task(name)
    print(f"Removed {name}. `det-lynx tasks undo` brings it back.")


@app.command("undo")
def undo_task(model: ModelPath, name: Annotated[str, Argument(metavar="NAME")]) -> None:
    """Restore a task as it was before its last update, replacement, edit or removal."""
    from det_lynx import printing

    printing.show_restored(det_lynx.Model(model).undo_task(name))
