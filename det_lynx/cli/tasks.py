"""`det-lynx tasks`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import det_lynx
from det_lynx.cli.arguments import ModelPath, Replace
from det_lynx.errors import LynxError

app = Typer(help="List, add, edit, remove and restore a model's tasks.", no_args_is_help=True)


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


@app.command("edit")
def edit_task(
    model: ModelPath,
    name: Annotated[str, Argument(metavar="NAME")],
    rename: Annotated[
        list[str] | None, Option(metavar="OLD=NEW", help="Two of one name become one class.")
    ] = None,
    drop: Annotated[list[str] | None, Option(metavar="CLASS", help="Stop finding this class.")] = None,
    threshold: Annotated[list[str] | None, Option(metavar="CLASS=X", help="Its lowest score kept.")] = None,
) -> None:
    """Rename or drop a task's classes, or set their thresholds, with no training. Options may be repeated."""
    from det_lynx import printing

    try:
        thresholds = {
            label: float(value) for label, value in _pairs(threshold, "--threshold CLASS=X").items()
        }
    except ValueError as error:
        raise LynxError(f"A threshold is a number such as 0.5: {error}.") from None
    renamed = _pairs(rename, "--rename OLD=NEW")
    printing.show_edited(
        det_lynx.Model(model).edit_task(name, rename=renamed, drop=drop or (), thresholds=thresholds)
    )


def _pairs(words: list[str] | None, form: str) -> dict[str, str]:
    """Split at the last sign, so that a class whose name has one can be named."""
    pairs: dict[str, str] = {}
    for word in words or ():
        label, _, value = word.rpartition("=")
        if not (label and value):
            raise LynxError(f"Expected {form}, not {word!r}.")
        if pairs.setdefault(label, value) != value:
            raise LynxError(f"{form.split()[0]} names {label!r} twice.")
    return pairs


@app.command("undo")
def undo_task(model: ModelPath, name: Annotated[str, Argument(metavar="NAME")]) -> None:
    """Restore a task as it was before its last update, replacement, edit or removal."""
    from det_lynx import printing

    printing.show_restored(det_lynx.Model(model).undo_task(name))
