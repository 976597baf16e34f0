"""Finding a base's files, and opening the detector that they describe."""

import hashlib
from pathlib import Path

from det_lynx.detectors.owlvit.detector import OwlVit
from det_lynx.detectors.protocol import Detector
from det_lynx.errors import LynxError
from det_lynx.files import cache_folder, write_atomically
from det_lynx.hardware import Runtime
from det_lynx.progress import log

WEIGHTS = "model.safetensors"
FILES = (
    WEIGHTS,
    "config.json",
    "preprocessor_config.json",
    "tokenizer_config.json",
    "vocab.json",
    "merges.txt",
)


def open_detector(name: str, runtime: Runtime, revision: str | None = None) -> Detector:
    """`name` is a folder, or a model hub id, which is downloaded once and then never asked about again."""
    if (folder := Path(name).expanduser()).is_dir():
        name, revision = str(folder.resolve()), None
    else:
        folder = _from_hub(name, revision)
        revision = folder.name
    if not (folder / WEIGHTS).is_file():
        raise LynxError(f"The base {name} has no {WEIGHTS}.")
    return OwlVit(
        folder, name=name, revision=revision, fingerprint=_fingerprint(folder / WEIGHTS), runtime=runtime
    )


def _from_hub(name: str, revision: str | None) -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        cached = [try_to_load_from_cache(name, file, revision=revision) for file in FILES]
        if all(isinstance(path, str) for path in cached):
            return Path(str(cached[0])).parent
        log.info("Downloading the base %s.", name)
        return Path(snapshot_download(name, revision=revision, allow_patterns=list(FILES)))
    except Exception as error:  # the hub raises its own errors, its HTTP client's and the file system's
        raise LynxError(
            f"The base {name} is not a folder, and could not be downloaded ({str(error).splitlines()[0]}). "
            "With a copy of it on this machine, add base=FOLDER."
        ) from error


def _fingerprint(weights: Path) -> str:
    """The file's SHA-256, remembered for as long as the file is untouched."""
    status = weights.stat()
    version = (str(weights.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    remembered = cache_folder("fingerprints") / hashlib.sha256(ascii(version).encode()).hexdigest()
    if not remembered.exists():
        with weights.open("rb") as stream:
            write_atomically(remembered, hashlib.file_digest(stream, "sha256").hexdigest())
    return remembered.read_text()
