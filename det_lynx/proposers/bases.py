"""Opening the proposer that a base's files describe."""

from importlib.util import find_spec
from pathlib import Path

from det_lynx.backbones.hub import find_checkpoint, same_base
from det_lynx.config import LearnConfig, NetworkSettings
from det_lynx.errors import LynxError
from det_lynx.hardware import Runtime
from det_lynx.proposers import base_file
from det_lynx.proposers.base_file import BaseFile
from det_lynx.proposers.owlvit.detector import OwlVit
from det_lynx.proposers.protocol import Proposer


def open_proposer(
    config: LearnConfig, runtime: Runtime, *, revision: str | None = None, learned: BaseFile | None = None
) -> Proposer:
    """An OWL-ViT checkpoint is that detector. A timm ViT is Faster R-CNN's backbone, under `learned`."""
    name = config.base
    if name.endswith(base_file.SUFFIX) and not Path(name).expanduser().is_dir():
        learned = BaseFile.read(Path(name).expanduser())
        name, revision = learned.info.backbone.name, learned.info.backbone.revision
    checkpoint = find_checkpoint(name, revision)
    shape = learned.info.network if learned else config.network
    if config.network not in (NetworkSettings(), shape):
        raise LynxError(f"The first task fixed the settings under network: {shape}.")
    if learned and not same_base(
        checkpoint.identity(learned.info.backbone.preprocessing), learned.info.backbone
    ):
        raise LynxError(f"The base {learned.identity} is built on {learned.info.backbone}, not on {name}.")
    if not checkpoint.is_timm:
        if shape != NetworkSettings():
            raise LynxError(f"The settings under network shape a Faster R-CNN, and {name} is an OWL-ViT.")
        return OwlVit(checkpoint, runtime)
    require_detectron2()
    from det_lynx.proposers.faster_rcnn.detector import FasterRcnn

    return FasterRcnn(checkpoint, shape, learned, runtime)


def require_detectron2() -> None:
    if find_spec("detectron2"):
        return
    command = Path(__file__).parents[2] / ".venv-detectron2" / "bin" / "det-lynx"
    raise LynxError(
        "Faster R-CNN needs Detectron2, which this environment lacks. "
        + (
            f"Use {command}, or the python beside it."
            if command.exists()
            else "With micromamba, mamba or conda installed, run `make setup` in a clone of det-lynx, "
            "and then use its .venv-detectron2/bin/det-lynx."
        )
    )
