"""A classifier's settings and their defaults. docs/classification.md says what each means."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from det_lynx.config import AdapterSettings, Rate, RuntimeSettings, Settings, overridden

MethodName = Literal[
    "lynx_ridge",
    "ridge",
    "class_means",
    "lynx",
    "lora",
    "inc_lora",
    "o_lora",
    "plan",
    "inflora",
    "sd_lora",
    "l2p",
    "dual_prompt",
]
PROMPT_BLOCKS = {"l2p": 1, "dual_prompt": 2}  # the methods that learn prompts, and the fewest blocks for each


class LynxSettings(Settings):
    """The switch of LYNX's ablation."""

    normalise: bool = True


class RidgeSettings(Settings):
    """What the ridge classifier reads."""

    patch_blocks: NonNegativeInt = 0


class PlanSettings(Settings):
    """PLAN's radius, and the switches of its ablations."""

    select: bool = True
    perturb: bool = True
    radius: Rate = 0.01


class OLoraSettings(Settings):
    """The weight of O-LoRA's penalty."""

    weight: Rate = 0.5


class InfLoraSettings(Settings):
    """The share of the first task's inputs that InfLoRA protects. It rises towards 1 over the tasks."""

    energy: float = Field(default=0.95, gt=0, lt=1)


class ClassifierSettings(Settings):
    """What shapes a classifier, and so is stored with it."""

    method: MethodName = "lynx_ridge"
    adapter: AdapterSettings = AdapterSettings()
    ridge: RidgeSettings = RidgeSettings()
    lynx: LynxSettings = LynxSettings()
    plan: PlanSettings = PlanSettings()
    o_lora: OLoraSettings = OLoraSettings()
    inflora: InfLoraSettings = InfLoraSettings()

    @property
    def is_cumulative(self) -> bool:
        """Whether a task builds on those before it."""
        return self.method not in ("lynx", "lora")

    @property
    def placement(self) -> AdapterSettings:
        """Says which stages train. Prompts change no weight, yet go on whole blocks."""
        whole = {"kind": "full", "layers": "all"}
        return self.adapter.model_copy(update=whole) if self.method in PROMPT_BLOCKS else self.adapter

    @property
    def patch_blocks(self) -> int:
        return self.ridge.patch_blocks if self.method in ("lynx_ridge", "ridge") else 0

    @model_validator(mode="after")
    def _adapter_suits_the_method(self) -> Self:
        if self.adapter.kind != (kind := RECIPES[self.method]["adapter"]["kind"]):
            raise ValueError(f"the method {self.method} has adapter.kind={kind}")
        if kind != "none" and not self.adapter.blocks:
            raise ValueError("with adapter.blocks=0 there is nothing to adapt: use method=ridge")
        if self.adapter.blocks < (fewest := PROMPT_BLOCKS.get(self.method, 0)):
            raise ValueError(f"{self.method} needs adapter.blocks={fewest} or more for its prompts")
        if self.method in PROMPT_BLOCKS and self.adapter.layers != "all":
            raise ValueError(f"{self.method} puts prompts on whole blocks, so it has adapter.layers=all")
        if kind == "lora" and self.is_cumulative and self.adapter.layers == "mlp":
            parts = "queries" if self.method == "sd_lora" else "keys"
            raise ValueError(f"{self.method} adapts the attention's {parts} and values, not the MLP")
        return self


class ClassifierTraining(Settings):
    """How a classifier's task is trained."""

    epochs: Rate = 50
    batch_size: PositiveInt = 128
    rate: Rate = 1e-3
    mixing_rate: Rate = 1e-3
    head_rate: Rate = 1e-3
    views: int = Field(default=1, ge=1, le=100)


class ClassifierData(Settings):
    """A classification benchmark's images and tasks."""

    root: Path | None = None
    tasks: PositiveInt = 10
    images_per_class: PositiveInt | None = None


def _recipe(
    kind: str, *, mixing: int = 0, patch_blocks: int = 0, **train: float
) -> dict[str, dict[str, Any]]:
    return {
        "adapter": {"kind": kind, "blocks": 12, "layers": "all", "mixing": mixing, "rank": 10},
        "ridge": {"patch_blocks": patch_blocks},
        "train": train,
    }


# Each method's own defaults. docs/classification.md says where they depart from the papers'.
RECIPES = {
    "lynx_ridge": _recipe(
        "spectral", mixing=16, patch_blocks=4, epochs=2, batch_size=16, rate=2e-2, mixing_rate=2e-3
    ),
    "ridge": _recipe("none", patch_blocks=4),
    "class_means": _recipe("none"),
    "lynx": _recipe("spectral"),
    **dict.fromkeys(
        ["lora", "inc_lora", "o_lora", "plan", "inflora", "sd_lora"],
        _recipe("lora", epochs=20, rate=5e-4, head_rate=5e-4),
    ),
    **dict.fromkeys(PROMPT_BLOCKS, _recipe("none", epochs=5, rate=3e-2, head_rate=3e-2)),
}


class ClassifyConfig(ClassifierSettings):
    """All that `classify` takes."""

    output: Path
    base: str = "timm/vit_base_patch16_224.augreg_in21k"
    size: int = Field(default=224, ge=32, le=2048)
    seed: int = Field(default=0, ge=0)
    data: ClassifierData = ClassifierData()
    train: ClassifierTraining = ClassifierTraining()
    runtime: RuntimeSettings = RuntimeSettings()

    @model_validator(mode="before")
    @classmethod
    def _follow_the_recipe(cls, given: Any) -> Any:
        return overridden(RECIPES.get(str(given.get("method", "lynx_ridge")), {}), given)

    @property
    def settings(self) -> ClassifierSettings:
        return ClassifierSettings(**{key: getattr(self, key) for key in ClassifierSettings.model_fields})
