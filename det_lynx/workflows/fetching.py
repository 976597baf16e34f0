"""Downloading pretrained networks ahead of their use, for a machine that will be offline."""

from collections.abc import Sequence
from pathlib import Path

from det_lynx.backbones.folders import bases_in
from det_lynx.backbones.hub import find_checkpoint
from det_lynx.config import LearnConfig
from det_lynx.store.model_folder import ModelFolder


def fetch(names: Sequence[str], model: Path | None) -> dict[str, Path]:
    """Each network's folder, by its name. With no names and no model, those that `learn` uses by default.

    A model's tasks need the very revisions that they were learned on, which need not be the newest.
    """
    defaults = LearnConfig()
    names = names if names or model else [defaults.base, defaults.verifier.base]
    wanted: list[tuple[str, str | None]] = [(name, None) for name in names]
    if model:
        folder = ModelFolder(model)
        bases = [folder.base(), *(base for task in folder.readable() for base in bases_in(task.info))]
        if base_file := folder.base_file():  # only this names a Faster R-CNN's backbone
            bases.append(base_file.info.backbone)
        wanted += [(base.name, base.revision) for base in bases if base and base.revision]  # on the hub
    return {
        f"{name}@{revision[:12]}" if revision else name: find_checkpoint(name, revision).folder
        for name, revision in dict.fromkeys(wanted)
    }
