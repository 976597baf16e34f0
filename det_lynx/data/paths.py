"""Finding files by names that were written elsewhere, and naming the files that we write."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from det_lynx.data.media.images import is_image
from det_lynx.errors import LynxError


def folded(name: str) -> str:
    """The same for names that differ only in letter case or in how macOS stores accents."""
    return unicodedata.normalize("NFC", name).casefold()


def absolute(path: Path | str) -> Path:
    """Without `..`, but with links kept: a linked image is known by the link's name and place."""
    # Path.expanduser raises on a file name such as ~draft.jpg.
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111


def visible_files(folder: Path, _ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every file under `folder` that is not hidden, sorted. Links are followed, except in circles."""
    real = folder.resolve()
    if real in _ancestors:
        return
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        for entry in entries:
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                continue
            if entry.is_dir():
                yield from visible_files(Path(entry), _ancestors | {real})
            else:
                yield Path(entry)
    except OSError as error:
        raise LynxError(f"{error.filename}: {error.strerror}.") from None


def entries_of(folder: Path) -> list[Path]:
    """The files and folders directly in `folder` that are not hidden, sorted. None if it cannot be read."""
    try:
        return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith(".")]  # noqa: PTH208
    except OSError:
        return []


def relative_names(paths: Sequence[Path]) -> list[str]:
    """POSIX names relative to the deepest folder that holds all of these absolute paths."""
    if not paths:
        return []
    depth = len(Path(os.path.commonpath({path.parent for path in paths})).parts)
    return ["/".join(path.parts[depth:]) for path in paths]


def inner_parts(name: str) -> list[str]:
    """The parts of a path from any system, less those that could lead out of a folder."""
    parts = re.split(r"[\\/]", re.sub(r"^[A-Za-z]:(?=[\\/])|\0", "", name))
    return [Path(part).name for part in parts if part.strip(". ")]


def without_image_suffix(name: str) -> str:
    return name.rpartition(".")[0] if is_image(Path(name)) else name


def output_path(folder: Path, name: str, suffix: str) -> Path:
    """The file inside `folder` for the image `name`, with `suffix` in place of the image's extension.

    An empty suffix keeps the extension, and so keeps a.jpg and a.png apart. With any other, trainers leave no
    choice but to give both one file: `output_paths` refuses such names.
    """
    parts = inner_parts(name)
    if not parts:
        raise LynxError(f"{name!r} cannot be used as a file name.")
    return folder.joinpath(*parts[:-1], without_image_suffix(parts[-1]) + suffix if suffix else parts[-1])


def output_paths(folder: Path, names: Iterable[str], suffix: str) -> list[Path]:
    """The `output_path` of each name, provided that no two are the same."""
    owners: dict[Path, str] = {}
    for name in names:
        path = output_path(folder, name, suffix)
        if path in owners:
            raise LynxError(f"{owners[path]} and {name} would both be written to {path}. Rename one of them.")
        owners[path] = name
    return list(owners)


class Finder:
    """Looks paths up in any letter case, listing each folder at most once."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, str]] = {}
        self._subfolders: dict[Path, list[Path]] = {}

    def find(self, folder: Path, *parts: str) -> Path | None:
        for part in parts:
            listing = self._listing(folder)
            name = listing.get(part) or listing.get(folded(part))
            if name is None:
                return None
            folder /= name
        return folder

    def locate(self, written: str, folders: Sequence[Path]) -> Path | None:
        """What a path means that may come from another machine: its longest tail in one of `folders`."""
        parts = inner_parts(written)
        if not parts:
            return absolute(folders[0] / written) if written.strip(".") == "" else folders[0]
        # The whole name or several parts of it, found here, mean a moved data set. One part could be chance.
        tails = [parts[start:] for start in range(max(1, len(parts) - 1))]
        nearby = (self.find(folder, *tail) for tail in tails for folder in folders)
        if found := next(filter(None, nearby), None):
            return found
        as_written = absolute(folders[0] / written.replace("\\", "/"))
        if os.path.lexists(as_written):
            return as_written
        return next(filter(None, (self.find(folder, parts[-1]) for folder in folders)), None)

    def subfolders(self, folder: Path) -> list[Path]:
        if folder not in self._subfolders:
            self._subfolders[folder] = [entry for entry in entries_of(folder) if entry.is_dir()]
        return self._subfolders[folder]

    def _listing(self, folder: Path) -> dict[str, str]:
        if folder not in self._listings:
            try:
                names = sorted(entry.name for entry in os.scandir(folder))
            except OSError:
                names = []
            self._listings[folder] = {folded(name): name for name in names} | {name: name for name in names}
        return self._listings[folder]
