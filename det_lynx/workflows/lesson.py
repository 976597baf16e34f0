"""Teaching a model one task from a user's data set, and measuring what that changed."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from det_lynx.config import LearnConfig
from det_lynx.data.parsing import to_class_name
from det_lynx.data.records import Sample
from det_lynx.data.splits import cut_tasks
from det_lynx.data.tiles import Tiling
from det_lynx.detectors.protocol import Detector
from det_lynx.evaluation.ap import mean_of_known
from det_lynx.inference.tasks import Task
from det_lynx.progress import log
from det_lynx.store.model_folder import ModelFolder
from det_lynx.training.feature_cache import FeatureCache
from det_lynx.training.learner import Learner, check_learnable, count_boxes
from det_lynx.training.processes import Processes
from det_lynx.training.scoring import Scorer
from det_lynx.workflows.datasets import open_with_validation, verified_split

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


@dataclass(frozen=True)
class Material:
    classes: list[str]
    training: Sequence[Sample]
    validation: Sequence[Sample]


def read_material(data: Path, classes: Sequence[str] | None) -> Material:
    """Everything that can be wrong with the data is found here, before the base is even loaded."""
    dataset = open_with_validation(data)
    training, validation = verified_split(dataset, "train"), verified_split(dataset, "val", may_be_empty=True)
    if classes is None:
        counts = count_boxes(training)
        chosen = [name for name in dataset.classes if counts[name]] or list(dataset.classes)
        if left_out := [name for name in dataset.classes if name not in chosen]:
            log.warning("Left out, as no training image has a box of them: %s.", ", ".join(left_out))
    else:
        [chosen] = cut_tasks(dataset.classes, [[to_class_name(name, "classes") for name in classes]])
    check_learnable(chosen, training)
    return Material(chosen, training, validation)


def teach(
    folder: ModelFolder,
    detector: Detector,
    earlier: Sequence[Task],
    material: Material,
    *,
    name: str,
    config: LearnConfig,
    replace: bool,
) -> Lesson:
    classes, validation = material.classes, material.validation
    earlier = [task for task in earlier if set(task.classes) & set(classes)]
    processes = Processes(detector.runtime)
    needs = detector.needs(config).union(*(task.tail.needs for task in earlier))
    cache = FeatureCache(detector, needs, config.runtime.cache_gb)
    log.info("%s: learning %d classes from %d images.", name, len(classes), len(material.training))
    file = Learner(detector, config, cache, processes).learn(name, classes, material.training)
    path = processes.from_main(
        folder.add(file, detector.base_file, replace=replace) if processes.is_main else folder.path
    )

    learned = Task.load(detector, file)
    known = {label for task in earlier for label in task.classes}
    unknown = {label: prompt for label, prompt in learned.prompts.items() if label not in known}
    before = [
        *earlier,
        *([Task.zero_shot(detector, "", unknown)] if unknown and detector.knows_words else []),
    ]
    after = [learned, *(task for task in earlier if task.name != path.stem)]
    scorer = Scorer(validation, cache, processes)
    old, new = (scorer.curves(scorer.score(tasks, f"{name}: scoring"), classes) for tasks in (before, after))
    counts = count_boxes(material.training)
    aps_before = {label: old[label].ap for task in before for label in task.classes if label in old}
    outcomes = [
        ClassOutcome(
            label, counts[label], new[label].positives, aps_before.get(label), new[label].ap, threshold
        )
        for label, threshold in learned.thresholds.items()
    ]
    return Lesson(name, path, outcomes, file.info.tiling)
