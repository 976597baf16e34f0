"""The layers that a detector's first task had to train from nothing, as one file that later tasks build on.

With the backbone that it names, the file is a base. Tasks ask for it by a name made from its SHA-256.
"""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load, save

from det_lynx.backbones.folders import with_folders, without_folders
from det_lynx.backbones.hub import same_base
from det_lynx.backbones.identity import BaseIdentity
from det_lynx.config import NetworkSettings, Settings
from det_lynx.errors import LynxError

SUFFIX = ".base"
NAME = re.compile(r"faster-rcnn-[0-9a-f]{12}\.base")


class BaseInfo(Settings):
    """What a base file says of its network."""

    backbone: BaseIdentity
    network: NetworkSettings


@dataclass(frozen=True)
class BaseFile:
    """The part of a base that its first task learned, as a model folder stores it."""

    info: BaseInfo  # as in `content`, but with the backbone's folder where that is known
    content: bytes

    @classmethod
    def of(cls, info: BaseInfo, tensors: dict[str, np.ndarray]) -> Self:
        return cls(info, save(tensors, metadata={"det_lynx_base": without_folders(info).model_dump_json()}))

    @classmethod
    def read(cls, path: Path) -> Self:
        if not path.is_file():
            raise LynxError(f"There is no base file at {path}.")
        try:
            with safe_open(path, "np") as stored:
                header = json.loads((stored.metadata() or {})["det_lynx_base"])
            return cls(with_folders(BaseInfo.model_validate(header), path.parent), path.read_bytes())
        except (SafetensorError, KeyError, ValueError, RecursionError) as error:
            raise LynxError(f"{path} is damaged, or is not a base file that this release reads.") from error

    @cached_property
    def identity(self) -> BaseIdentity:
        fingerprint = hashlib.sha256(self.content).hexdigest()
        return BaseIdentity(
            name=f"faster-rcnn-{fingerprint[:12]}{SUFFIX}",
            revision=None,
            fingerprint=fingerprint,
            preprocessing=self.info.backbone.preprocessing,
        )

    def tensors(self) -> Mapping[str, np.ndarray]:
        return load(self.content)


def find_base_file(base: BaseIdentity | None, folders: Sequence[Path]) -> BaseFile | None:
    """The file that `base` asks for, from the first of the folders that has it. None if it asks for none."""
    if not (base and NAME.fullmatch(base.name)):
        return None
    path = next((folder / base.name for folder in folders if (folder / base.name).is_file()), None)
    if path is None:
        raise LynxError(
            f"The base file {base.name} is missing. Copy it into {folders[0]}, from the folder of the model "
            "that the task was learned in."
        )
    found = BaseFile.read(path)
    if not same_base(found.identity, base):
        raise LynxError(f"The base file {path} is damaged: its fingerprint does not match.")
    return found
