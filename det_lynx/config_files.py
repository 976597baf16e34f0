"""Reading settings: from a YAML file and those that it extends, then from `key=value` overrides."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from det_lynx.config import LearnConfig, Settings, describe_problems, overridden
from det_lynx.data.formats.parsing import read_yaml
from det_lynx.errors import LynxError

Overrides = Mapping[str, Any] | Iterable[str]  # {"train.steps": 100}, or ["train.steps=100"]


def load_config[Config: Settings](
    kind: type[Config], overrides: Overrides, *, file: Path | str | None = None, start: Settings | None = None
) -> Config:
    values = _read(_find(Path(file))) if file else start.model_dump(exclude_unset=True) if start else {}
    for key, value in _pairs(overrides):
        # Only the first dot divides, since a class name under `prompts` may have dots of its own.
        section, dot, inner = key.partition(".")
        values = overridden(values, {section: {inner: value} if dot else value})
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise LynxError(f"Bad settings{f' for {file}' if file else ''}: {describe_problems(error)}") from None


def refuse_unused(overrides: Overrides, command: str) -> None:
    """For a command that learns nothing, and so would pass over most settings."""
    load_config(LearnConfig, overrides)
    for key, _ in _pairs(overrides):
        if key.partition(".")[0] not in ("base", "runtime") and key != "verifier.base":
            raise LynxError(
                f"{command} does not use the setting {key}, which acts when a task is learned. "
                "It takes only base, verifier.base and runtime."
            )


def refuse_unused_by_dense_head(overrides: Overrides) -> None:
    """For `learn --fast` with no teacher."""
    for key, _ in _pairs(overrides):
        if key.partition(".")[0] in ("adapter", "head", "network", "prompts") or key == "dense.share":
            raise LynxError(f"learn --fast trains a dense head alone, so it does not use the setting {key}.")


def _pairs(overrides: Overrides) -> list[tuple[str, Any]]:
    if isinstance(overrides, Mapping):
        return [(str(key), value) for key, value in overrides.items()]
    if isinstance(overrides, str) or not isinstance(overrides, Iterable):
        raise LynxError(f'Settings are a map such as {{"train.steps": 100}}, not {overrides!r}.')
    return [_parse_override(str(text)) for text in overrides]


def _find(file: Path) -> Path:
    package = Path(__file__).parent
    shipped = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    folders = (shipped, shipped / "classification")
    for path in (file.expanduser(), *(one / name for one in folders for name in (file, f"{file}.yaml"))):
        if path.is_file():
            return path
    names = ", ".join(sorted(path.name for one in folders for path in one.glob("*.yaml")))
    raise LynxError(f"There is no config file {file}. These are shipped: {names}.")


def _read(path: Path, chain: tuple[Path, ...] = ()) -> dict[str, Any]:
    values = read_yaml(path)
    if not isinstance(values, dict):
        raise LynxError(f"{path}: a config is a map of keys, such as `output: runs/voc`.")
    values = _filled_in(values)
    if (parent := values.pop("extends", None)) is None:
        return values
    if path.resolve() in chain or not isinstance(parent, str):
        raise LynxError(f"{path}: `extends` names one other config, and cannot lead back here.")
    beside = path.parent / parent
    found = beside if beside.is_file() and not beside.samefile(path) else _find(Path(parent))
    return overridden(_read(found, (*chain, path.resolve())), values)


def _filled_in(values: dict[str, Any], depth: int = 2) -> dict[str, Any]:
    """Without the sections and keys that are left empty, which keep their defaults."""
    return {
        key: _filled_in(value, depth - 1) if isinstance(value, dict) and depth > 1 else value
        for key, value in values.items()
        if value not in ("", "null", "~")
    }


def _parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not (key and equals and value):
        raise LynxError(f"Expected a setting such as train.steps=100, not {text!r}.")
    if not (value.startswith(("[", "{")) and value.endswith(("]", "}"))):
        return key, value
    try:
        return key, yaml.load(value, yaml.BaseLoader)
    except yaml.YAMLError:
        raise LynxError(f"{key}: {value} is not a list such as [[cat, dog], [cow]].") from None
