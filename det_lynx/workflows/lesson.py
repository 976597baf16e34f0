"""Teaching a model one task from a user's data set, and measuring what that changed."""

import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from dataclasses import replace as replace_fields
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import shorten

from det_lynx.cache import cache_folder
from det_lynx.config import LearnConfig
from det_lynx.data.paths import folded
from det_lynx.data.records import Objects
from det_lynx.data.tiles import Tiling
from det_lynx.evaluation.ap import class_curves, mean_of_known
from det_lynx.evaluation.intervals import Interval, change_interval, counting, map50_interval
from det_lynx.inference.networks import Networks
from det_lynx.inference.pipeline import needs_of
from det_lynx.inference.tasks import Task
from det_lynx.progress import log, stop_if_cancelled
from det_lynx.proposers.protocol import OpenVocabulary
from det_lynx.store.model_folder import ModelFolder
from det_lynx.store.provenance import Action, Score
from det_lynx.store.task_file import TaskFile, TaskInfo
from det_lynx.training.feature_cache import Caches
from det_lynx.training.learnable import count_boxes
from det_lynx.training.learner import Learner
from det_lynx.training.processes import Processes
from det_lynx.training.scoring import Scorer
from det_lynx.training.teacher import model_labelled
from det_lynx.training.updater import updated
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
    is_new: bool = True  # False for a class that an update's task already had

    @property
    def has_too_few_boxes(self) -> bool:
        return self.is_new and self.training_boxes < FEW_BOXES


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
    change: Interval | None = None  # the same for what an update did to the mAP50 of the task's old classes
    applied: bool = True  # False for an update that was clearly worse, and so was not saved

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
    old_classes: Collection[str] = (),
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
            is_new=label not in old_classes,
        )
        for label, threshold in zip(classes, info.thresholds, strict=True)
    ]
    images = len(material.training), len(counting(validation, classes))
    return Lesson(info.name, path, outcomes, info.tiling, *images, interval)


@dataclass(frozen=True)
class Request:
    """What `learn` was asked for, beside its data."""

    name: str
    config: LearnConfig
    replace: bool = False
    update_of: TaskFile | None = None
    force: bool = False
    fast: bool = False
    unlabelled: Sequence[Path] = ()


def teach(
    folder: ModelFolder,
    networks: Networks,
    earlier: Sequence[Task],
    material: Material,
    request: Request,
    sizes_in_use: Collection[int],
) -> Lesson:
    """`earlier` are the model's tasks that share a class with this one, its own last version among them."""
    name, config, old = request.name, request.config, request.update_of
    processes, caches = Processes(networks.runtime), Caches(config.runtime.cache_gb)
    for source, needs in needs_of(earlier).items():
        caches.of(source, needs)
    listed, images = shorten(", ".join(material.classes), 80), len(material.training)
    log.info("%s: %s %s from %d images.", name, "updating" if old else "learning", listed, images)
    if old:
        file = updated(old, material.classes, material.training, networks, config, caches, processes)
    else:
        _point_to_update(name, material.classes, earlier)
        with TemporaryDirectory(dir=cache_folder("frames")) as frames:
            labelled = [*material.training, *material.validation]
            label = partial(model_labelled, files=request.unlabelled, labelled=labelled, folder=Path(frames))
            file = Learner(networks, config, caches, processes).learn(
                name,
                material.classes,
                material.training,
                fast=request.fast,
                label=label if request.unlabelled else None,
                sizes_in_use=sizes_in_use,
            )

    learned, before = Task.load(networks, file, fast=request.fast), list(earlier)
    known = {label for task in earlier for label in task.classes}
    unknown = {label: prompt for label, prompt in learned.prompts.items() if label not in known}
    if unknown and not (old or request.fast) and isinstance(networks.proposer, OpenVocabulary):
        before.append(Task.zero_shot(networks.proposer, "", unknown))
    after = [learned, *(task for task in earlier if folded(task.name) != folded(name))]
    scorer = Scorer(material.validation, caches, processes)
    was = scorer.score(before, f"{name}: scoring").task_free if before else None
    now = scorer.score(after, f"{name}: scoring").task_free
    known_before = {label for task in before for label in task.classes}
    shown = file.info.model_copy(update={"thresholds": tuple(learned.thresholds.values())})
    old_classes = old.info.classes if old else ()
    lesson = measure(
        folder.task_path(name),
        shown,
        material,
        now,
        before=was,
        known_before=known_before,
        old_classes=old_classes,
    )
    if old and was:
        change = change_interval(material.validation, was, now, old_classes)
        lesson = replace_fields(
            lesson, change=change, applied=request.force or not (change and change.high < 0)
        )
    stop_if_cancelled()
    if not lesson.applied:
        return lesson
    file = replace_fields(file, info=lesson.recorded(file.info, "updated" if old else "learned", config))
    base_file = networks.proposer.base_file if file.info.base and not old else None
    save = partial(folder.add, file, base_file, replace=request.replace or bool(old), based_on=old)
    return replace_fields(lesson, path=processes.from_main(save() if processes.is_main else folder.path))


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
