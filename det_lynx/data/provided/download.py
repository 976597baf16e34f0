"""Fetching PASCAL VOC 2012."""

import shutil
import sys
import tarfile
from pathlib import Path

from filelock import FileLock

from det_lynx.data.extras import needing_extra
from det_lynx.errors import LynxError

VOC2012_URL = "https://thor.robots.ox.ac.uk/pascal/VOC/voc2012/VOCtrainval_11-May-2012.tar"
VOC2012_CHECKSUM = "md5:6cd6e144f989b92b3379bac3b3de84fd"
_ARCHIVE_NAME = "VOCtrainval_11-May-2012.tar"
_INSIDE = Path("VOCdevkit", "VOC2012")
_FOLDERS = ("Annotations", "ImageSets", "JPEGImages")


def fetch_voc2012(folder: Path, *, url: str = VOC2012_URL, checksum: str = VOC2012_CHECKSUM) -> Path:
    """Return `folder`/VOCdevkit/VOC2012, after downloading (2 GB) and unpacking it if it is not there.

    An archive that is already in `folder` is used in place of the download.
    """
    root = folder / _INSIDE
    if _is_complete(root):
        return root
    with needing_extra("download", "Downloading PASCAL VOC"):
        import pooch
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".voc2012.lock"):
            if _is_complete(root):  # another process held the lock
                return root
            if root.exists() and any(root.iterdir()):
                raise LynxError(f"{root} lacks one of {', '.join(_FOLDERS)}. Complete it, or remove it.")
            downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=30)
            archive = pooch.retrieve(url, checksum, _ARCHIVE_NAME, folder, downloader=downloader)
            _unpack(Path(archive), root)
    except (OSError, ValueError, tarfile.TarError) as error:
        raise LynxError(
            f"Could not fetch PASCAL VOC 2012 ({error}). Get {url} another way and save it as "
            f"{folder / _ARCHIVE_NAME}, or unpack it so that {root / 'Annotations'} exists."
        ) from error
    return root


def _is_complete(root: Path) -> bool:
    return all((root / name).is_dir() for name in _FOLDERS)


def _unpack(archive: Path, root: Path) -> None:
    """Unpack out of sight and move into place in one step, so that a kill leaves nothing that looks whole."""
    staging = archive.with_name(".voc2012-partial")
    shutil.rmtree(staging, ignore_errors=True)
    try:
        with tarfile.open(archive) as tar:
            tar.extractall(staging, filter="data")
        if not _is_complete(staging / _INSIDE):
            raise ValueError(f"the archive does not hold {_INSIDE}")
        root.parent.mkdir(exist_ok=True)
        (staging / _INSIDE).replace(root)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
