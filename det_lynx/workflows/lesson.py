"""Teaching a model one task from a user's data set, and measuring what that changed."""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from dataclasses import replace as replace_fields
from pathlib import Path
from textwrap import shorten

from det_lynx.config import LearnConfig
from det_lynx.data.paths import folded
from det_lynx.data.records import Objects
from det_lynx.data.tiles import Tiling
from det_lynx.evaluation.ap import class_curves, mean_of_known
from det_lynx.evaluation.intervals import Interval, counting, map50_interval
from det_lynx.inference.networks import Networks
from det_lynx.inference.tasks import Task
from det_lynx.progress import log, stop_if_cancelled
from det_lynx.proposers.protocol import OpenVocabulary
from det_lynx.store.model_folder import ModelFolder
from det_lynx.store.provenance import Action, Score
from det_lynx.store.task_file import TaskInfo
from det_lynx.training.feature_cache import FeatureCache
from det_lynx.training.learnable import count_boxes
from det_lynx.training.learner import Learner
from det_lynx.training.processes import Processes
from det_lynx.training.scoring import Scorer
from det_lynx.workflows.datasets import Material

FEW_BOXES = 10


@dataclass(frozen=True)
class ClassOutcome:
    """APs are in percent on the validation images: None if those are too few, or hold no box of the class."""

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
    training_images: int
    validation_images: int
    interval: Interval | None  # the 95% interval of `map50`, which is None too when the images are too few

    @property
    def map50_before(self) -> float | None:
        return mean_of_known(outcome.ap_before for outcome in self.classes)

    @property
    def map50(self) -> float | None:
        return mean_of_known(outcome.ap_after for outcome in self.classes)

    def recorded(self, info: TaskInfo, action: Action, config: LearnConfig) -> TaskInfo:
        """`info` with this lesson as its latest version."""
        score = None
        if self.map50 is not None and self.interval:
            score = Score(map50=self.map50, images=self.validation_images, interval=self.interval)
        boxes = sum(outcome.training_boxes for outcome in self.classes)
        return info.with_version(action, images=self.training_images, boxes=boxes, config=config, score=score)


def measure(
    path: Path,
    info: TaskInfo,
    material: Material,
    after: Sequence[Objects],
    *,
    before: Sequence[Objects] | None,
    known_before: Collection[str],
) -> Lesson:
    """The lesson of every class of `info`, from the detections in each validation image."""
    classes, validation = info.classes, material.validation
    truths, unlabelled = [one.objects for one in validation], [one.unlabelled for one in validation]
    interval, new = (
        map50_interval(validation, after, classes),
        class_curves(truths, after, classes, unlabelled),
    )
    old = class_curves(truths, before, known_before, unlabelled) if before and interval else {}
    counts = count_boxes(material.training)
    outcomes = [
        ClassOutcome(
            name=label,
            training_boxes=counts[label],
            validation_boxes=new[label].positives,
            ap_before=old[label].ap if label in old else None,
            ap_after=new[label].ap if interval else None,
            threshold=threshold,
        )
        for label, threshold in zip(classes, info.thresholds, strict=True)
    ]
    images = len(material.training), len(counting(validation, classes))
    return Lesson(info.name, path, outcomes, info.tiling, *images, interval)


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
    _point_to_update(name, classes, earlier)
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
    old = scorer.score(before, f"{name}: scoring").task_free if before else None
    new = scorer.score(after, f"{name}: scoring").task_free
    known_before = {label for task in before for label in task.classes}
    lesson = measure(folder.task_path(name), file.info, material, new, before=old, known_before=known_before)
    file = replace_fields(file, info=lesson.recorded(file.info, "learned", config))
    stop_if_cancelled()
    path = processes.from_main(
        folder.add(file, proposer.base_file, replace=replace) if processes.is_main else folder.path
    )
    return replace_fields(lesson, path=path)


def _point_to_update(name: str, classes: Sequence[str], earlier: Sequence[Task]) -> None:
    for task in earlier:
        if folded(task.name) != folded(name) and (shared := [one for one in classes if one in task.classes]):
            log.warning(
                "The task %r already knows %s. Both tasks will look, so this one cannot correct that one's "
                "mistakes. For that, use --name %s --update.",
                task.name,
                shorten(", ".join(shared), 80),
                shlex.quote(task.name),
            )
