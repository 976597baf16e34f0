"""Unpacking a zip file into the cache, within limits."""

import hashlib
import lzma
import shutil
import stat
import zlib
from pathlib import Path
from zipfile import BadZipFile, ZipFile, ZipInfo

from filelock import FileLock

from det_lynx.cache import cache_folder
from det_lynx.data.paths import entries_of, inner_parts, visible_files
from det_lynx.errors import LynxError
from det_lynx.progress import track

GIB = 2**30
MAX_UNPACKED_BYTES = 32 * GIB  # COCO's training images have 19 GB
MAX_FILES = 500_000  # they and their label files are 240,000
MAX_GROWTH = 200  # text shrinks some twentyfold and photos hardly at all, so more than this is a zip bomb
_GROWTH_FREE_BYTES = GIB // 4  # a small set of plain bitmaps may well shrink more
_CHUNK_BYTES = 2**20

type Members = dict[Path, ZipInfo]


def unpack(archive: Path) -> Path:
    """The folder with the archive's files. What an earlier call unpacked is checked, and kept if whole."""
    try:
        with _open(archive) as zipped:
            members = _members(archive, zipped)
            contents = ascii([(str(path), info.file_size, info.CRC) for path, info in members.items()])
            home = cache_folder("archives") / hashlib.sha256(contents.encode()).hexdigest()[:32]
            folder = home / (archive.stem.strip(". ") or "set")  # the name may say which split it is
            with FileLock(home.with_suffix(".lock")):
                _extract(archive, zipped, members, folder)
    except (BadZipFile, EOFError, zlib.error, lzma.LZMAError, ValueError) as error:
        raise LynxError(f"{archive}: the zip file is damaged or cut short ({error}).") from None
    except (OSError, NotImplementedError) as error:
        raise LynxError(f"{archive}: cannot be unpacked ({error}). Unpack it, and name the folder.") from None
    while len(entries := entries_of(folder)) == 1 and entries[0].is_dir():
        folder = entries[0]
    return folder


def _open(archive: Path) -> ZipFile:
    try:
        return ZipFile(archive, metadata_encoding="utf-8")  # macOS writes UTF-8 without saying so
    except UnicodeDecodeError:
        return ZipFile(archive)


def _members(archive: Path, zipped: ZipFile) -> Members:
    """The files to unpack. The sizes that they state can be trusted, since reading one stops there."""
    infos = [info for info in zipped.infolist() if not info.filename.endswith(("/", "\\"))]
    size = sum(info.file_size for info in infos)
    for passed, limit in (
        (len(infos) > MAX_FILES, f"{MAX_FILES:,} files"),
        (size > MAX_UNPACKED_BYTES, f"{MAX_UNPACKED_BYTES // GIB} GiB unpacked"),
        (size > max(_GROWTH_FREE_BYTES, MAX_GROWTH * archive.stat().st_size), f"{MAX_GROWTH} times its size"),
    ):
        if passed:
            raise LynxError(f"{archive}: over the limit of {limit} for a zip. If you trust it, unpack it.")
    members: Members = {}
    for info in infos:
        parts = inner_parts(info.filename)
        if ".." in info.filename.replace("\\", "/").split("/") or stat.S_ISLNK(info.external_attr >> 16):
            raise LynxError(f"{archive}: {info.filename!r} is a link, or leads out of the archive.")
        if info.flag_bits & 1:
            raise LynxError(f"{archive}: it has a password. Unpack it, and name the folder.")
        if parts and parts[0] != "__MACOSX" and members.setdefault(Path(*parts), info).CRC != info.CRC:
            raise LynxError(f"{archive}: two different files are called {info.filename!r}.")
    if not members:
        raise LynxError(f"{archive}: the zip file is empty.")
    return members


def _extract(archive: Path, zipped: ZipFile, members: Members, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for stray in [file for file in visible_files(folder) if file.relative_to(folder) not in members]:
        stray.unlink()
    wanted = {folder / path: info for path, info in members.items() if not _is_whole(folder / path, info)}
    if (size := sum(info.file_size for info in wanted.values())) > shutil.disk_usage(folder).free:
        raise LynxError(
            f"{archive}: unpacking it needs {size / GIB:.1f} GiB in {folder.parents[1]}. Make room, or set "
            "DET_LYNX_CACHE to a folder on another disk."
        )
    for path, info in track(wanted.items(), "Unpacking"):
        path.parent.mkdir(parents=True, exist_ok=True)
        with zipped.open(info) as packed, path.open("wb") as file:
            shutil.copyfileobj(packed, file, _CHUNK_BYTES)


def _is_whole(path: Path, info: ZipInfo) -> bool:
    if not path.is_file() or path.stat().st_size != info.file_size:
        return False
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return checksum == info.CRC
