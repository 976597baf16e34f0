"""One learned task as one safetensors file. docs/task-file.md describes the format."""

import hashlib
import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

import numpy as np
from pydantic import Field, PositiveInt, ValidationError, model_validator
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


Threshold = Annotated[float, Field(ge=0, le=1)]
# How a tensor's name starts, up to its first dot. All the others are those of the tail on the base.
Section = Literal["verifier", "curvature", "dense", "dense_verifier", "dense_curvature", "domain"]


class DenseInfo(Settings):
    """A task's dense head, with the verifier and thresholds that go with it when it runs alone."""

    vit: BaseIdentity
    size: int = Field(ge=1, le=2048)  # of its view, in pixels
    share: float = Field(ge=0, le=1)  # its weight beside the base's tail. At 1, the task has no such tail.
    thresholds: tuple[Threshold, ...]
    verifier: Calibration | None = None


class TaskInfo(TailSettings):
    """Everything in a task file but its tensors."""

    name: str
    base: BaseIdentity | None  # None if it was learned with `fast`
    classes: tuple[str, ...] = Field(min_length=1, max_length=MAX_CLASSES)
    prompts: tuple[str, ...]  # the text that each class started from
    thresholds: tuple[Threshold, ...]
    # Once classes have been dropped or joined: the class that each of the networks' outputs counts for.
    outputs: tuple[str | None, ...] | None = Field(default=None, max_length=MAX_CLASSES)
    tiling: Tiling | None = None
    verifier: Calibration | None = None
    dense: DenseInfo | None = None
    novelty: float = Field(default=1, gt=0, le=1)  # the pace at which the base's tail trained
    image_size: tuple[PositiveInt, PositiveInt] | None = None  # the commonest, for a tiled task's export
    sketch: tuple[str, ...] = ()  # of the training images. Format version 1 has none.
    versions: tuple[Version, ...] = ()  # oldest first. Format version 1 and benchmark runs record none.

    @property
    def output_classes(self) -> tuple[str | None, ...]:
        return self.outputs or self.classes

    @property
    def has_tail(self) -> bool:
        """Whether it needs the base to predict."""
        return not self.dense or self.dense.share < 1

    @property
    def vit(self) -> BaseIdentity | None:
        """The network of its verifier and its dense head."""
        return self.dense.vit if self.dense else self.verifier.base if self.verifier else None

    def require_dense_head(self) -> None:
        if not self.dense:
            raise LynxError(
                f"The task {self.name!r} has no dense head, so it cannot run with --fast. To give it one, "
                f"run `det-lynx learn MODEL DATA --name {shlex.quote(self.name)} --replace --fast`."
            )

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
        if self.dense and len(self.dense.thresholds) != len(self.classes):
            raise ValueError("the dense head needs one threshold a class")
        if set(self.output_classes) - {None} != set(self.classes):
            raise ValueError("the outputs must count for the classes, and for no others")
        if self.base is None and (self.has_tail or self.verifier):
            raise ValueError("only a dense head runs without a base")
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

    def section(self, name: Section | None) -> dict[str, np.ndarray]:
        """The tensors of one part, without its name. None is the tail on the base."""
        if name is None:
            return {
                key: one
                for key, one in self.tensors.items()
                if key.partition(".")[0] not in get_args(Section)
            }
        start = f"{name}."
        return {key.removeprefix(start): one for key, one in self.tensors.items() if key.startswith(start)}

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


def in_section(name: Section | None, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {f"{name}.{key}" if name else key: one for key, one in values.items()}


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

    words = stored_length(json.dumps([info.classes, info.prompts, info.outputs]))
    room = HEADER_BYTES + HEADER_BYTES_A_CLASS * len(info.classes) + words
    return header + " " * (room - stored_length(header))


def _checksum(info: object, tensors: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(json.dumps(info, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.tobytes())
    return digest.hexdigest()
