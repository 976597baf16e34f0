"""Finding a pretrained network's files, in a folder or on the model hub."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from det_lynx.backbones.identity import BaseIdentity, Preprocessing
from det_lynx.cache import cached
from det_lynx.errors import LynxError
from det_lynx.progress import log

CONFIG, WEIGHTS = "config.json", "model.safetensors"
TEXT_FILES = ("preprocessor_config.json", "tokenizer_config.json", "vocab.json", "merges.txt")


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    name: str
    revision: str | None
    fingerprint: str
    config: dict[str, Any]

    @property
    def is_timm(self) -> bool:
        return _is_timm(self.config)

    def identity(self, preprocessing: Preprocessing) -> BaseIdentity:
        return BaseIdentity(
            name=self.name, revision=self.revision, fingerprint=self.fingerprint, preprocessing=preprocessing
        )


def find_checkpoint(name: str, revision: str | None = None) -> Checkpoint:
    """`name` is a folder, or a model hub id, which is downloaded once and then never asked about again."""
    if (folder := Path(name).expanduser()).is_dir():
        name, revision = str(folder.resolve()), None
    else:
        folder = _from_hub(name, revision, [CONFIG, WEIGHTS])
        revision = folder.name
    if missing := [file for file in (WEIGHTS, CONFIG) if not (folder / file).is_file()]:
        raise LynxError(f"The base {name} has no {missing[0]}.")
    try:
        config = dict(json.loads((folder / CONFIG).read_bytes()))
    except (TypeError, ValueError) as error:
        raise LynxError(f"The base {name} has a damaged {CONFIG}: {error}") from error
    if revision and not _is_timm(config):
        _from_hub(name, revision, TEXT_FILES)
    return Checkpoint(folder, name, revision, _fingerprint(folder / WEIGHTS), config)


def _is_timm(config: dict[str, Any]) -> bool:
    return "pretrained_cfg" in config


def _from_hub(name: str, revision: str | None, files: Sequence[str]) -> Path:
    from huggingface_hub import snapshot_download, try_to_load_from_cache

    try:
        cached = [try_to_load_from_cache(name, file, revision=revision) for file in files]
        if all(isinstance(path, str) for path in cached):
            return Path(str(cached[0])).parent
        if WEIGHTS in files:
            log.info("Downloading the base %s.", name)
        return Path(snapshot_download(name, revision=revision, allow_patterns=list(files)))
    except Exception as error:  # the hub raises its own errors, its HTTP client's and the file system's
        raise LynxError(
            f"The base {name} is not a folder, and could not be downloaded ({str(error).splitlines()[0]}). "
            "With a copy of it on this machine, add base=FOLDER."
        ) from error


def _fingerprint(weights: Path) -> str:
    """The file's SHA-256, remembered for as long as the file is untouched."""
    status = weights.stat()
    version = (str(weights.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def digest() -> bytes:
        with weights.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").digest()

    return cached("fingerprints", version, digest).hex()
