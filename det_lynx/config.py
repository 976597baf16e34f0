"""A detector's settings and their defaults. docs/commands.md says what each means."""

import difflib
import mimetypes
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    model_validator,
)

Loss = Literal["cross_entropy", "focal"]
Auto = Literal["auto"]
RETIRED_HEAD_KEYS = ("rivals", "gate", "contest", "vote")  # of format version 1
Rate = Annotated[float, Field(gt=0)]


def as_words(prompt: str) -> str:
    """Raises ValueError for a prompt that the text tower would read as something that nobody meant."""
    if not prompt.strip():
        raise ValueError("A prompt cannot be blank.")
    if (mimetypes.guess_file_type(prompt.strip())[0] or "").startswith(("image/", "video/")):
        raise ValueError(
            f"A prompt is words, and {prompt!r} is a file's name. To find what a picture shows, "
            "draw a box on it and use `det-lynx learn`."
        )
    return prompt.strip()


class Settings(BaseModel):
    """Frozen, and strict about unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _suggest_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                close = difflib.get_close_matches(str(key), cls.model_fields, n=1)
                hint = (
                    f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(cls.model_fields)}."
                )
                raise ValueError(f"unknown key {key!r}. {hint}")
        return given


class AdapterSettings(Settings):
    """Which frozen layers a task changes, and how."""

    kind: Literal["spectral", "lora", "full", "none"] = "spectral"
    blocks: int = Field(default=1, ge=0)
    layers: Literal["mlp", "attention", "all"] = "mlp"
    mixing: int = Field(default=48, ge=0, le=1024)
    rank: int = Field(default=8, ge=1, le=1024)


class HeadSettings(Settings):
    """How a tail scores classes."""

    loss: Loss = "cross_entropy"
    queries: Literal["learned", "fixed"] = "learned"
    scout: bool = True

    @model_validator(mode="before")
    @classmethod
    def _name_the_upgrade(cls, given: Any) -> Any:
        for key in RETIRED_HEAD_KEYS if isinstance(given, dict) else ():
            if key in given:
                raise ValueError(
                    f"head.{key} went away in 0.4, where the verifier does its work. Delete the key. "
                    "To learn a task that no other acts on, set verifier.enabled=false."
                )
        return given


class VerifierSettings(Settings):
    """The network that looks at each candidate's crop."""

    enabled: bool = True
    base: str = "timm/vit_small_patch14_dinov2.lvd142m"


class DenseSettings(Settings):
    """The dense head, which runs on the verifier's network."""

    enabled: bool = True
    size: Annotated[int, Field(ge=1, le=2048)] | Auto = "auto"
    share: Annotated[float, Field(ge=0, le=1)] | Auto = "auto"


class TailSettings(Settings):
    """What shapes a task's tail, and so is stored with it."""

    adapter: AdapterSettings = AdapterSettings()
    head: HeadSettings = HeadSettings()

    @model_validator(mode="after")
    def _something_learns(self) -> Self:
        if self.head.queries == "fixed" and self.adapter.kind == "none":
            raise ValueError("with head.queries=fixed and adapter.kind=none there is nothing to learn")
        if self.head.queries == "fixed" and self.head.scout:
            raise ValueError(
                "the scout is made of learned queries, so head.queries=fixed needs head.scout=false"
            )
        return self


class TrainSettings(Settings):
    """How a tail is trained."""

    steps: NonNegativeInt | Auto = "auto"
    batch_size: PositiveInt = 4
    novelty: Annotated[float, Field(gt=0, le=1)] | Auto = "auto"
    spectral_rate: Rate = 6e-2
    mixing_rate: Rate = 6e-3
    lora_rate: Rate = 2e-3
    full_rate: Rate = 2e-4
    query_rate: Rate = 1.5e-2
    bias_rate: Rate = 2e-2
    body_rate: Rate = 1e-3
    dense_rate: Rate = 1e-2
    hold: float = Field(default=1, ge=0)
    l1_weight: float = Field(default=1, ge=0)
    views: Annotated[int, Field(ge=1, le=100)] | Auto = "auto"
    mirror: bool = False
    tiles: bool = True
    folds: int = Field(default=2, ge=1, le=10)


class NetworkSettings(Settings):
    """The shape of a Faster R-CNN. A model's first task fixes it."""

    size: int = Field(default=448, ge=32, le=2048)
    channels: int = Field(default=64, ge=8, le=1024)
    head_width: int = Field(default=256, ge=8, le=4096)
    proposals: int = Field(default=100, ge=1, le=2000)


class RuntimeSettings(Settings):
    """Where and how the networks run."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "fp32", "bf16", "int8"] = "auto"
    engine: Literal["auto", "openvino", "torch"] = "auto"
    cache_gb: float = Field(default=20, ge=0)


class LearnConfig(TailSettings):
    """All that `learn` takes."""

    base: str = "google/owlvit-base-patch32"
    seed: int = Field(default=0, ge=0)
    prompts: dict[str, Annotated[str, AfterValidator(as_words)]] = {}
    network: NetworkSettings = NetworkSettings()
    verifier: VerifierSettings = VerifierSettings()
    dense: DenseSettings = DenseSettings()
    train: TrainSettings = TrainSettings()
    runtime: RuntimeSettings = RuntimeSettings()


class DataSettings(Settings):
    """A benchmark's images, and its classes in tasks."""

    root: Path | None = None
    source: Literal["voc2012", "demo"] = "voc2012"
    tasks: Annotated[str, Field(coerce_numbers_to_str=True)] | list[list[str]] = "5-5-5-5"
    split: str = "val"
    images_per_class: PositiveInt | None = None


class RunConfig(LearnConfig):
    """All that `train` takes."""

    output: Path
    data: DataSettings = DataSettings()
    shared_adapter: bool = False
    fast: bool = False


def describe_problems(error: ValidationError) -> str:
    problems: dict[str, list[str]] = {}
    for problem in error.errors():
        # Past the second part, a location names the branch of a union.
        where = ".".join(map(str, problem["loc"][:2]))
        problems.setdefault(where, []).append(problem["msg"].removeprefix("Value error, "))
    return "; ".join(f"{where}{': ' if where else ''}{', or '.join(why)}" for where, why in problems.items())


def prompt_for(name: str, spelled_out: Mapping[str, str]) -> str:
    """The text that the base is given for a class."""
    words = re.sub(r"[-_\s]+", " ", spelled_out.get(name, name)).strip()
    return "a photo of a " + re.sub(r"^(a photo of )?(an?|the) ", "", words, flags=re.IGNORECASE)


def overridden(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """`old` with the values of `new`, key by key within each section."""
    both = {
        key: old[key] | new[key]
        for key in new
        if isinstance(old.get(key), dict) and isinstance(new[key], dict)
    }
    return {**old, **new, **both}
