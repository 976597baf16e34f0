"""Finding a pretrained network's files, in a folder or on the model hub."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from det_lynx.backbones.folders import UNNAMED_FOLDER
from det_lynx.backbones.identity import BaseIdentity, Preprocessing
from det_lynx.cache import cached
from det_lynx.errors import LynxError
from det_lynx.progress import log

CONFIG, WEIGHTS = "config.json", "model.safetensors"
TEXT_FILES = ("preprocessor_config.json", "tokenizer_config.json", "vocab.json", "merges.txt")
LONGEST_WAIT = 86_400  # seconds
# The weights in the default base's published file, by that file's fingerprint.
PUBLISHED_WEIGHTS = {
    "4dbe0399f0b7d7c8dddf1535a98769cc30743bebc877aea681998c8d984ce52b": (
        "b5c09f7248e3971bfd3c899f864ffef2c9cead0bf830d3a07f0e94da86408a5f"
    )
}


@dataclass(frozen=True)
class Checkpoint:
    """A pretrained network's files on this machine."""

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
            name=self.name,
            revision=self.revision,
            fingerprint=self.fingerprint,
            preprocessing=preprocessing,
            weights=_weights_digest(self.folder / WEIGHTS, self.fingerprint),
        )


def find_checkpoint(name: str, revision: str | None = None, *, key: str = "base") -> Checkpoint:
    """`name` is a folder, or a model hub id, which is downloaded once and then never asked about again.

    `key` is the setting that names it.
    """
    if name == UNNAMED_FOLDER:
        raise LynxError(
            "The task was learned on a base in a folder, and a shared file holds no path. "
            f"With a copy of that base on this machine, add {key}=FOLDER."
        )
    if (folder := Path(name).expanduser()).is_dir():
        name, revision = str(folder.resolve()), None
    else:
        folder = _from_hub(name, revision, [CONFIG, WEIGHTS], key)
        revision = folder.name
    if missing := [file for file in (WEIGHTS, CONFIG) if not (folder / file).is_file()]:
        raise LynxError(f"The base {name} has no {missing[0]}.")
    try:
        config = dict(json.loads((folder / CONFIG).read_bytes()))
    except (TypeError, ValueError) as error:
        raise LynxError(f"The base {name} has a damaged {CONFIG}: {error}") from error
    if revision and not _is_timm(config):
        _from_hub(name, revision, TEXT_FILES, key)
    return Checkpoint(folder, name, revision, _fingerprint(folder / WEIGHTS), config)


def same_base(first: BaseIdentity, second: BaseIdentity) -> bool:
    """Saving a network again changes its file and not its weights, so those count."""
    if first.preprocessing != second.preprocessing:
        return False
    return first.fingerprint == second.fingerprint or _weights_of(first) == _weights_of(second)


def _weights_of(base: BaseIdentity) -> str:
    """Format version 1 kept only the file's fingerprint. Without that file, it matches nothing else."""
    if known := base.weights or PUBLISHED_WEIGHTS.get(base.fingerprint):
        return known
    file = Path(base.name) / WEIGHTS
    with suppress(OSError, ValueError):
        if base.revision:
            from huggingface_hub import try_to_load_from_cache

            file = Path(str(try_to_load_from_cache(base.name, WEIGHTS, revision=base.revision)))
        if _fingerprint(file) == base.fingerprint:
            return _weights_digest(file, base.fingerprint)
    return base.fingerprint


def _is_timm(config: dict[str, Any]) -> bool:
    return "pretrained_cfg" in config


def _from_hub(name: str, revision: str | None, files: Sequence[str], key: str) -> Path:
    import huggingface_hub as hub  # which imports each function when it is first used

    try:
        cached = [hub.try_to_load_from_cache(name, file, revision=revision) for file in files]
        if all(isinstance(path, str) for path in cached):
            return Path(str(cached[0])).parent
        if WEIGHTS in files:
            log.info("Downloading the base %s.", name)
        # The hub's client overflows on a timeout that is meant as "never".
        hub.constants.HF_HUB_ETAG_TIMEOUT = min(hub.constants.HF_HUB_ETAG_TIMEOUT, LONGEST_WAIT)
        return Path(hub.snapshot_download(name, revision=revision, allow_patterns=list(files)))
    except Exception as error:  # the hub raises its own errors, its HTTP client's and the file system's
        raise LynxError(
            f"The base {name} is not a folder, and could not be downloaded ({str(error).splitlines()[0]}). "
            f"With a copy of it on this machine, add {key}=FOLDER. To work offline, see `det-lynx fetch`."
        ) from error


def _fingerprint(weights: Path) -> str:
    """The file's SHA-256, remembered for as long as the file is untouched."""
    status = weights.stat()
    version = (str(weights.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)

    def digest() -> bytes:
        with weights.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").digest()

    return cached("digests", version, digest).hex()


def _weights_digest(weights: Path, fingerprint: str) -> str:
    """Integer tensors are left out: they are buffers, which only some releases of transformers save."""

    def digest() -> bytes:
        from safetensors.torch import load_file

        total = hashlib.sha256()
        for name, tensor in sorted(load_file(weights).items()):
            if tensor.is_floating_point():
                total.update(f"{name} {list(tensor.shape)}".encode())
                total.update(tensor.float().numpy().tobytes())
        return total.digest()

    return cached("weights", fingerprint, digest).hex()
