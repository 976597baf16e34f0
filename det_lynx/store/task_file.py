"""One learned task as one safetensors file. docs/task-file.md describes the format."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, ValidationError, model_validator
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from det_lynx.backbones.folders import without_folders
from det_lynx.backbones.identity import BaseIdentity
from det_lynx.classifier_config import ClassifierSettings
from det_lynx.config import LearnConfig, Settings, TailSettings, describe_problems
from det_lynx.data.tiles import Tiling
from det_lynx.errors import LynxError
from det_lynx.store.migration import migrated
from det_lynx.store.provenance import Action, Score, Version, bounded
from det_lynx.verifier.calibration import Calibration

FORMAT_VERSION = 2
MAX_CLASSES = 2000
MAX_FILE_BYTES = 2**30
HEADER_BYTES = 2**14  # room for the record of versions, and for all else that does not grow with the classes
HEADER_BYTES_A_CLASS = 96  # for its numbers, beside its name and prompt


class TaskInfo(TailSettings):
    """Everything in a task file but its tensors."""

    name: str
    base: BaseIdentity
    classes: tuple[str, ...] = Field(min_length=1, max_length=MAX_CLASSES)
    prompts: tuple[str, ...]  # the text that each class started from
    thresholds: tuple[Annotated[float, Field(ge=0, le=1)], ...]
    tiling: Tiling | None = None
    verifier: Calibration | None = None
    sketch: tuple[str, ...] = ()  # of the training images. Format version 1 has none.
    versions: tuple[Version, ...] = ()  # oldest first. Format version 1 and benchmark runs record none.

    def with_version(
        self,
        action: Action,
        *,
        images: int = 0,
        boxes: int = 0,
        config: LearnConfig | None = None,
        score: Score | None = None,
    ) -> Self:
        """A copy that records one more version, made now."""
        new = Version.after(self.versions, action, images=images, boxes=boxes, config=config, score=score)
        return self.model_copy(update={"versions": bounded([*self.versions, new])})

    @model_validator(mode="after")
    def _one_threshold_a_class(self) -> Self:
        if not len(set(self.classes)) == len(self.classes) == len(self.prompts) == len(self.thresholds):
            raise ValueError("classes must be distinct, with one prompt and one threshold each")
        return self


class ClassifierInfo(Settings):
    """The same for a classifier's task."""

    name: str
    base: BaseIdentity
    classes: tuple[str, ...] = Field(min_length=1, max_length=MAX_CLASSES)
    place: int = Field(ge=0)  # how many tasks were learned before it
    settings: ClassifierSettings


@dataclass(frozen=True)
class TaskFile[Info: (TaskInfo, ClassifierInfo) = TaskInfo]:
    """A task's facts and its learned values."""

    info: Info
    tensors: dict[str, np.ndarray]

    @property
    def adapters(self) -> dict[str, np.ndarray]:
        """The tensors that change the network, without those that describe the classes."""
        return {name: tensor for name, tensor in self.tensors.items() if name.startswith("adapted.")}

    def to_bytes(self) -> bytes:
        info = without_folders(self.info).model_dump(mode="json")
        header = {"format_version": FORMAT_VERSION, "info": info, "sha256": _checksum(info, self.tensors)}
        # One key, because safetensors writes several in a random order and equal tasks should be equal files.
        return save(self.tensors, metadata={"det_lynx": _padded(json.dumps(header), self.info)})

    @staticmethod
    def read(path: Path) -> "TaskFile[Any]":
        if not path.is_file():
            raise LynxError(f"There is no task file at {path}.")
        if path.stat().st_size > MAX_FILE_BYTES:
            raise LynxError(f"{path} is not a task file: it is past the limit of {MAX_FILE_BYTES >> 30} GiB.")
        try:
            with safe_open(path, "np") as stored:
                header = json.loads((stored.metadata() or {})["det_lynx"])
                refuse_newer_format(header["format_version"], path)
                # Copied, so that the file is not kept mapped and can be replaced or removed.
                tensors = {name: stored.get_tensor(name).copy() for name in stored.keys()}  # noqa: SIM118
            if header["sha256"] != _checksum(header["info"], tensors):
                raise LynxError(f"The task file {path} is damaged: its checksum does not match.")
            info, tensors = migrated(header["format_version"], header["info"], tensors)
            kind: Any = ClassifierInfo if "settings" in info else TaskInfo
            return TaskFile(kind.model_validate(info), tensors)
        except ValidationError as error:
            raise LynxError(f"The task file {path} is damaged: {describe_problems(error)}") from error
        except (SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
            raise LynxError(f"{path} is damaged, or is not a det-lynx task file ({error}).") from error


def refuse_newer_format(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise LynxError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade det-lynx."
        )


def _padded(header: str, info: TaskInfo | ClassifierInfo) -> str:
    """To a length that only the classes decide, so that a file does not grow with its record of versions."""
    if not (isinstance(info, TaskInfo) and info.versions):
        return header

    def stored_length(text: str) -> int:
        return len(json.dumps(text))  # safetensors quotes the JSON once more

    words = stored_length(json.dumps([info.classes, info.prompts]))
    room = HEADER_BYTES + HEADER_BYTES_A_CLASS * len(info.classes) + words
    return header + " " * (room - stored_length(header))


def _checksum(info: object, tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(info, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.tobytes())
    return digest.hexdigest()
