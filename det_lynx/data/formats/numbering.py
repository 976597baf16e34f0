"""The numbers that classes get in YOLO files, which must be those of the labels that the files join."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from det_lynx.data.formats.class_lists import (
    CLASS_LIST_NAME,
    ClassList,
    find_class_lists,
    has_rows,
    may_list_classes,
)
from det_lynx.data.formats.layout import folders_of_set
from det_lynx.data.formats.parsing import to_class_name
from det_lynx.data.paths import entries_of
from det_lynx.errors import LynxError
from det_lynx.files import write_atomically


class Numbering:
    """The class list of the data set that the folder `out` is part of, or a new one. No number changes."""

    def __init__(self, out: Path, classes: Iterable[str], *, may_grow: bool) -> None:
        files = [file for folder in folders_of_set(out) for file in entries_of(folder) if file.is_file()]
        lists, own = find_class_lists(files), out / CLASS_LIST_NAME
        labels = (file for file in files if not may_list_classes(file) and has_rows(file))
        if not lists and (label := next(labels, None)):
            raise LynxError(
                f"{label} has numbered boxes and no class list, so new labels cannot be numbered alike. "
                f"List the classes in {own}, or choose another folder."
            )
        old = lists[0].as_used_by(labels) if lists else ClassList(own, {})
        spelled = {name: to_class_name(name, str(out)) for name in classes}
        missing = [name for name in dict.fromkeys(spelled.values()) if name not in old.names.values()]
        if missing and lists and (old.settings or not may_grow):
            fix = "Add to its `names`" if old.settings else "Pass --overwrite to add to its end"
            raise LynxError(
                f"{old.file} lacks {', '.join(missing)}, and lists other classes. {fix}, or choose another "
                "folder."
            )
        self._list = replace(old, names=old.names | dict(enumerate(missing, max(old.names, default=-1) + 1)))
        self._stale = [one.file for one in lists if missing]
        if own not in files or not lists:
            self._stale.append(own)
        index_of = {name: index for index, name in reversed(self._list.names.items())}
        self.index_of = {name: index_of[spelling] for name, spelling in spelled.items()}

    def save(self) -> None:
        """Write the lists that are missing or have grown, once."""
        while self._stale:
            write_atomically(self._stale.pop(), self._list.as_text())
