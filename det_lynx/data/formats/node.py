"""A value from a label file that knows its place there, so that a wrong one gets a message that finds it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from det_lynx.data.formats.parsing import to_class_name, to_flag, to_number
from det_lynx.data.formats.shapes import Point
from det_lynx.errors import LynxError


class Node:
    """Part of a JSON document, a row of a table, or an XML element's attributes."""

    __slots__ = ("_key", "_parent", "value")

    def __init__(self, value: Any, key: Path | str | int, parent: "Node | None" = None) -> None:
        self.value, self._key, self._parent = value, key, parent

    @property
    def where(self) -> str:
        """Such as "a.json, shapes[2].points"."""
        if self._parent is None:
            return str(self._key)
        step = f"[{self._key}]" if isinstance(self._key, int) else f".{self._key}"[:80]
        return self._parent.where + (step if self._parent._parent else f", {step.removeprefix('.')}")

    def __bool__(self) -> bool:
        """Whether the file gives anything here. A zero is something."""
        return self.value not in (None, "", [], {})

    def __getitem__(self, key: str) -> "Node":
        """A key that is absent gives an empty node."""
        return Node(self._map().get(key), key, self)

    def __iter__(self) -> Iterator["Node"]:
        if self and not isinstance(self.value, list):
            raise self.error("expected a list in square brackets")
        return (Node(item, index, self) for index, item in enumerate(self.value or ()))

    def items(self) -> list[tuple[str, "Node"]]:
        return [(key, Node(value, key, self)) for key, value in self._map().items()]

    def members(self) -> list["Node"]:
        """The values of a list or of a map."""
        return [node for _, node in self.items()] if isinstance(self.value, dict) else list(self)

    def first(self, *keys: str) -> "Node":
        return next(filter(None, map(self.__getitem__, keys)), self[keys[0]])

    def unpacked(self) -> "Node":
        """What the JSON text in a table's cell stands for."""
        if not self:
            return self
        try:
            return Node(json.loads(self.value), self._key, self._parent)
        except (ValueError, RecursionError) as error:
            raise self.error(f"not valid JSON: {error}") from None

    def number(self, default: float | None = None) -> float:
        if default is not None and not self:
            return default
        return to_number(self.value, self)

    def numbers(self, *keys: str) -> list[float]:
        """Those under `keys`, or those of a list."""
        return [node.number() for node in (map(self.__getitem__, keys) if keys else self)]

    def size(self, width: str = "width", height: str = "height") -> Point:
        """A side that is not given is 0."""
        return self[width].number(0), self[height].number(0)

    def points(self) -> list[Point]:
        """From [[x, y], ...] or from [x, y, ...]."""
        values = [
            value for one in self for value in (one.numbers() if type(one.value) is list else [one.number()])
        ]
        if not values or len(values) % 2:
            raise self.error("expected points, each an x and a y")
        return list(zip(values[::2], values[1::2], strict=True))

    def flag(self) -> bool:
        return to_flag(self.value, self)

    def class_name(self) -> str:
        return to_class_name(self.value, self)

    def error(self, cause: str) -> LynxError:
        return LynxError(f"{self.where}: {cause}.")

    def __str__(self) -> str:
        return self.where

    def _map(self) -> dict[str, Any]:
        if isinstance(self.value, dict):
            return self.value
        if self:
            raise self.error("expected an object in braces")
        return {}
