"""Changing a task's classes and thresholds, with no training. Its tensors stay as they are."""

from collections.abc import Mapping, Sequence
from numbers import Real

from det_lynx.data.formats.parsing import to_class_name
from det_lynx.errors import LynxError
from det_lynx.store.task_file import TaskInfo


def edited(
    info: TaskInfo, *, rename: Mapping[str, str], drop: Sequence[str], thresholds: Mapping[str, float]
) -> TaskInfo:
    """Renamings happen at once, so two classes can swap names. Those that end with one name become one.

    A threshold is for a class as it is called afterwards, or else as it was called before.
    """
    if not (rename or drop or thresholds):
        raise LynxError("Say what to change: a class to rename or to drop, or a threshold.")
    rename = {_known(old, info, info.classes): to_class_name(new, "rename") for old, new in rename.items()}
    drop = [_known(name, info, info.classes) for name in drop]
    if both := rename.keys() & set(drop):
        raise LynxError(f"The class {min(both)!r} cannot be both renamed and dropped.")
    becomes: dict[str | None, str] = {
        name: rename.get(name, name) for name in info.classes if name not in drop
    }
    if not becomes:
        raise LynxError("That would drop every class. To delete the task, use `det-lynx tasks remove`.")
    classes = tuple(dict.fromkeys(becomes.values()))
    chosen: dict[str, float] = {}
    for given, value in thresholds.items():
        name = _known(given, info, [*classes, *filter(None, becomes)])
        check_threshold(value)
        chosen[name if name in classes else becomes[name]] = float(value)
    members = [[at for at, old in enumerate(info.classes) if becomes.get(old) == name] for name in classes]

    def carried(old: Sequence[float]) -> tuple[float, ...]:
        pairs = zip(classes, members, strict=True)
        return tuple(chosen.get(name, min(old[at] for at in own)) for name, own in pairs)

    outputs = tuple(map(becomes.get, info.output_classes))
    changes = {
        "classes": classes,
        "prompts": tuple(info.prompts[own[0]] for own in members),
        "thresholds": carried(info.thresholds),
        "outputs": None if outputs == classes else outputs,
        "dense": info.dense and info.dense.model_copy(update={"thresholds": carried(info.dense.thresholds)}),
    }
    return info.model_copy(update=changes).with_version("edited")


def check_threshold(value: object) -> None:
    if isinstance(value, bool) or not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise LynxError(f"A threshold is one score from 0 to 1, not {value!r}.")


def _known(given: str, info: TaskInfo, classes: Sequence[str]) -> str:
    if (name := to_class_name(given, "class")) not in classes:
        listed = ", ".join(dict.fromkeys(classes))
        raise LynxError(f"The task {info.name!r} has no class {given!r}. Its classes: {listed}.")
    return name
