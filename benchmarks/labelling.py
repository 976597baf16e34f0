"""Time task-free labelling by the default classifier, and by LYNX's rule, which runs every task's adapter.

    python benchmarks/labelling.py MODEL IMAGES [--images N] [KEY=VALUE ...]

LYNX gets MODEL's backbone and tasks, with an adapter on every block. They are untrained, which changes
their labels and not their time.
"""

import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import median

from common import parser_for, print_table, timed

from det_lynx import Model
from det_lynx.backbones.hub import find_checkpoint
from det_lynx.classification.backbone import Backbone
from det_lynx.classification.method import head_table, new_head
from det_lynx.classifier_config import ClassifierSettings
from det_lynx.config import AdapterSettings, RuntimeSettings
from det_lynx.data.media.sources import open_source
from det_lynx.hardware import Runtime
from det_lynx.store.model_folder import ModelFolder
from det_lynx.tensors import as_stored

ROUNDS = 3


def with_an_adapter_a_task(model: ModelFolder, path: Path, blocks: int) -> Path:
    base, adapter = model.base(), AdapterSettings(blocks=blocks, layers="all", mixing=0)
    settings = ClassifierSettings(method="lynx", adapter=adapter)
    checkpoint = find_checkpoint(base.name, base.revision)
    backbone = Backbone(checkpoint, base.preprocessing.size, settings, Runtime.choose(RuntimeSettings()))
    for task in map(model.read, model.names()):
        tensors = backbone.encoder().learned() | head_table(new_head(backbone, len(task.info.classes)))
        info = task.info.model_copy(update={"settings": settings})
        ModelFolder(path).add(replace(task, info=info, tensors=as_stored(tensors)))
    return path


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("source", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--images", type=int, default=3)
    parser.add_argument("--blocks", type=int, default=12)
    arguments = parser.parse_intermixed_args()
    images = open_source(arguments.source).files[: arguments.images]

    with tempfile.TemporaryDirectory() as work:
        every = with_an_adapter_a_task(ModelFolder(arguments.model), Path(work), arguments.blocks)
        models = [Model(path, arguments.settings) for path in (arguments.model, every)]
        for model in models:  # loads it
            model.predict(images[0])
        rounds = [[timed(model.predict, images)[0] / len(images) for model in models] for _ in range(ROUNDS)]
    ours, theirs = map(median, zip(*rounds, strict=True))
    print_table(
        ("Classifier", "Seconds an image", "Times ours"),
        [
            ["The default", f"{ours:.2f}", "1.0"],
            ["Every adapter in full", f"{theirs:.2f}", f"{theirs / ours:.1f}"],
        ],
    )


if __name__ == "__main__":
    main()
