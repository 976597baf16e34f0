"""Bases that were given as folders. A file that may be shared names none, and its model remembers them."""

import json
from collections.abc import Callable
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from pydantic import BaseModel

from det_lynx.backbones.identity import BaseIdentity
from det_lynx.files import write_atomically

UNNAMED_FOLDER = "from a folder"  # stands for the path. No id on the model hub has spaces.
FOLDERS_FILE = "folders.json"  # in a model's folder: each path, by its base's fingerprint


def without_folders[Info: BaseModel](info: Info) -> Info:
    """A copy that names no folder, however deep a base lies in it."""
    return _renamed(info, lambda base: UNNAMED_FOLDER if _is_path(base.name) else base.name)


def with_folders[Info: BaseModel](info: Info, model: Path) -> Info:
    """A copy that names again those folders that the model remembers."""
    known = _remembered(model)
    return _renamed(
        info,
        lambda base: known.get(base.fingerprint, base.name) if base.name == UNNAMED_FOLDER else base.name,
    )


def remember_folders(info: BaseModel, model: Path) -> None:
    """Note the folders on this machine that `info` names. The caller holds the model's lock."""
    known = _remembered(model)
    named = {
        one.fingerprint: one.name for one in bases_in(info) if _is_path(one.name) and Path(one.name).is_dir()
    }
    if known | named != known:
        write_atomically(model / FOLDERS_FILE, json.dumps(known | named, indent=2) + "\n")


def bases_in(info: BaseModel) -> list[BaseIdentity]:
    """Every base that `info` names, however deep."""
    bases = []

    def note(base: BaseIdentity) -> str:
        bases.append(base)
        return base.name

    _renamed(info, note)
    return bases


def _remembered(model: Path) -> dict[str, str]:
    try:
        return {key: str(path) for key, path in json.loads((model / FOLDERS_FILE).read_bytes()).items()}
    except (OSError, AttributeError, ValueError, RecursionError):  # opening a base then asks for its folder
        return {}


def _is_path(name: str) -> bool:
    return PurePosixPath(name).is_absolute() or PureWindowsPath(name).is_absolute()


def _renamed[Value](value: Value, name_of: Callable[[BaseIdentity], str]) -> Value:
    result: Any = value
    if isinstance(value, BaseIdentity):
        result = value.model_copy(update={"name": name_of(value)})
    elif isinstance(value, BaseModel):
        parts = {key: _renamed(part, name_of) for key, part in value}
        result = value.model_copy(update={key: parts[key] for key, part in value if parts[key] != part})
    elif isinstance(value, dict):
        result = {key: _renamed(part, name_of) for key, part in value.items()}
    elif isinstance(value, list | tuple):
        result = getattr(value, "_make", type(value))(_renamed(part, name_of) for part in value)
    return result
