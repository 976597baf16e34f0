"""Teaching a model one task from a user's data set, and measuring what that changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from dataclasses import replace as replace_fields
from pathlib import Path
from textwrap import shorten

from det_lynx.config import LearnConfig
from det_lynx.data.paths import folded
from det_lynx.data.tiles import Tiling
from det_lynx.evaluation.ap import mean_of_known
from det_lynx.inference.networks import Networks
from det_lynx.inference.tasks import Task
from det_lynx.progress import log, stop_if_cancelled
from det_lynx.proposers.protocol import OpenVocabulary
from det_lynx.store.model_folder import ModelFolder
from det_lynx.training.feature_cache import FeatureCache
from det_lynx.training.learnable import count_boxes
from det_lynx.training.learner import Learner
from det_lynx.training.processes import Processes
from det_lynx.training.scoring import Scorer
from det_lynx.workflows.datasets import Material

FEW_BOXES = 10


@dataclass(frozen=True)
class ClassOutcome:
    """APs are in percent on the validation images, and None where those hold no box of the class."""

    name: str
    training_boxes: int
    validation_boxes: int
    ap_before: float | None  # of the model's earlier tasks if one had the class, or else of the base by name
    ap_after: float | None
    threshold: float

    @property
    def has_too_few_boxes(self) -> bool:
        return self.training_boxes < FEW_BOXES


@dataclass(frozen=True)
class Lesson:
    """What `learn` saved, and how each class scores before and after."""

    name: str
    path: Path  # the task file
    classes: list[ClassOutcome]
    tiling: Tiling | None

    @property
    def map50_before(self) -> float | None:
        return mean_of_known(outcome.ap_before for outcome in self.classes)

    @property
    def map50(self) -> float | None:
        return mean_of_known(outcome.ap_after for outcome in self.classes)


def teach(
    folder: ModelFolder,
    networks: Networks,
    earlier: Sequence[Task],
    material: Material,
    *,
    name: str,
    config: LearnConfig,
    replace: bool,
) -> Lesson:
    classes, validation = material.classes, material.validation
    proposer = networks.proposer
    processes = Processes(proposer.runtime)
    needs = proposer.needs(config).union(*(task.tail.needs for task in earlier))
    cache = FeatureCache(proposer, needs, config.runtime.cache_gb)
    log.info("%s: learning %s from %d images.", name, shorten(", ".join(classes), 80), len(material.training))
    file = Learner(networks, config, cache, processes).learn(name, classes, material.training)

    learned = Task.load(networks, file)
    known = {label for task in earlier for label in task.classes}
    unknown = {label: prompt for label, prompt in learned.prompts.items() if label not in known}
    before = [
        *earlier,
        *(
            [Task.zero_shot(proposer, "", unknown)]
            if unknown and isinstance(proposer, OpenVocabulary)
            else []
        ),
    ]
    after = [learned, *(task for task in earlier if folded(task.name) != folded(name))]
    scorer = Scorer(validation, networks, cache, processes)
    old, new = (
        scorer.curves(scorer.score(tasks, f"{name}: scoring"), classes) if tasks else {}
        for tasks in (before, after)
    )
    counts = count_boxes(material.training)
    aps_before = {label: old[label].ap for task in before for label in task.classes if label in old}
    outcomes = [
        ClassOutcome(
            label, counts[label], new[label].positives, aps_before.get(label), new[label].ap, threshold
        )
        for label, threshold in learned.thresholds.items()
    ]
    boxes = sum(counts[label] for label in classes)
    info = file.info.with_version("learned", images=len(material.training), boxes=boxes, config=config)
    file = replace_fields(file, info=info)
    stop_if_cancelled()
    path = processes.from_main(
        folder.add(file, proposer.base_file, replace=replace) if processes.is_main else folder.path
    )
    return Lesson(name, path, outcomes, file.info.tiling)
