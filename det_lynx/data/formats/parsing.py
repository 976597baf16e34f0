"""Text, XML, JSON and YAML files parsed within limits, with errors that name the file."""

import codecs
import csv
import json
import math
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

import yaml
from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser

from det_lynx.errors import LynxError

MIB = 2**20
MAX_JSON_BYTES = 2048 * MIB  # COCO's training file has 450 MB, and LVIS's 1.1 GB
MAX_TEXT_BYTES = 256 * MIB  # a list of two million image paths
MAX_XML_BYTES = 32 * MIB  # 100,000 objects in one image
MAX_YAML_BYTES = 2 * MIB  # 50,000 class names
MAX_XML_DEPTH = 100  # VOC needs 5; Python's recursion limit bounds JSON and YAML

_GLIMPSE_BYTES = 2**16
_BLANKS = re.compile("[\x00-\x20\xa0\ud800-\udfff]+")  # spaces, and what cannot be printed


def glimpse(path: Path) -> bytes:
    """A file's start and end, which say what wrote it. Without zero bytes, UTF-16 matches as ASCII does."""
    try:
        with path.open("rb") as file:
            start = file.read(_GLIMPSE_BYTES)
            file.seek(max(file.tell(), path.stat().st_size - _GLIMPSE_BYTES))
            return (start + file.read(_GLIMPSE_BYTES)).replace(b"\0", b"")
    except OSError:
        return b""  # the reader that takes the file says why


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number from 1."""
    with parsing(path, "text", MAX_TEXT_BYTES), path.open(encoding="utf-8-sig") as file:
        return [(number, text) for number, line in enumerate(file, 1) if (text := line.strip())]


def read_json(path: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    with parsing(path, "JSON", MAX_JSON_BYTES):
        return json.loads(path.read_bytes(), object_hook=object_hook)


def read_xml(path: Path, limit: int = MAX_XML_BYTES) -> Element:
    """The root element, with every tag in lower case and without its namespace."""
    with parsing(path, "XML", limit):
        parser = DefusedXMLParser(target=_PlainTreeBuilder())
        # XML forbids blank lines before its declaration, but editors and templates leave them.
        parser.feed(path.read_bytes().removeprefix(codecs.BOM_UTF8).lstrip())
        return parser.close()


def read_yaml(path: Path) -> Any:
    """Lists, maps and strings only, so that `no` and `007` stay as typed. Aliases are never expanded."""
    with parsing(path, "YAML", MAX_YAML_BYTES), path.open("rb") as file:
        return yaml.load(file, _TextLoader)


def to_number(value: object, where: object) -> float:
    try:
        number = float(value) if isinstance(value, str | int | float) else math.nan
    except (ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise LynxError(f"{where}: expected a number such as 12 or 0.5, found {_shown(value)}.")
    return number


def to_flag(value: object, where: object) -> bool:
    word = str(value or "").strip().lower()
    if word in ("", "false", "no", "unspecified", "true", "yes"):
        return word in ("true", "yes")
    return to_number(value, where) != 0


def to_class_name(value: object, where: object) -> str:
    """The name with one spelling of its blanks and accents, so that names which look alike are one class."""
    name = _BLANKS.sub(" ", str(value)).strip() if isinstance(value, str | int) else ""
    if not name:
        raise LynxError(f"{where}: expected a class name, found {_shown(value)}.")
    return unicodedata.normalize("NFC", name)


def _shown(value: object) -> str:
    if isinstance(value, list | dict):
        return "a list or a map"  # spelling one out would expand its YAML aliases
    return "nothing" if value in (None, "") else repr(str(value)[:40])


@contextmanager
def parsing(path: Path, language: str, limit: int) -> Iterator[None]:
    """Refuse a file of more than `limit` bytes, and turn what goes wrong in the block into a message."""
    try:
        if path.stat().st_size > limit:
            raise LynxError(f"{path}: over the limit of {limit // MIB} MiB for a {language} file.")
        yield
    except OSError as error:
        raise LynxError(f"{path}: {error.strerror}.") from None
    except UnicodeError:
        raise LynxError(f"{path}: not UTF-8 text. Save it again as UTF-8.") from None
    except RecursionError:
        raise LynxError(f"{path}: nested too deeply to be a label file.") from None
    except MemoryError:
        raise LynxError(
            f"{path}: too large for this machine's memory. Split it into several files."
        ) from None
    except DefusedXmlException:
        raise LynxError(f"{path}: XML entity declarations are not allowed.") from None
    except (ValueError, LookupError, ParseError, csv.Error, yaml.YAMLError) as error:
        raise LynxError(f"{path}: not valid {language}: {' '.join(str(error).split())}") from None


class _PlainTreeBuilder(TreeBuilder):
    depth = 0

    def start(self, tag: Any, attributes: Any, /) -> Element:
        self.depth += 1
        if self.depth > MAX_XML_DEPTH:
            raise RecursionError
        return super().start(tag.rpartition("}")[2].lower(), attributes)

    def end(self, tag: str, /) -> Element:
        self.depth -= 1
        return super().end(tag.rpartition("}")[2].lower())


class _TextLoader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise ValueError(f"the map that starts on line {node.start_mark.line + 1} has a key twice")
        return mapping
