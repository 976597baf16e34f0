"""The classification benchmark: learn tasks one after another, and score the model after each."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor

from det_lynx.backbones.hub import find_checkpoint
from det_lynx.classification.backbone import FROZEN, INPUTS, Backbone
from det_lynx.classification.classifier import Classifier, method_on
from det_lynx.classification.costs import costs
from det_lynx.classification.lesson import Lesson, Reader
from det_lynx.classification.method import Branch, File
from det_lynx.classification.running_sums import Sums
from det_lynx.classification.summed import check_basis
from det_lynx.classifier_config import ClassifyConfig
from det_lynx.data.augment import View
from det_lynx.data.formats.class_folders import fetch_cifar100, open_class_folders, shuffled_tasks
from det_lynx.data.media.images import load_image
from det_lynx.data.records import Sample
from det_lynx.data.splits import images_of, named_tasks, with_validation
from det_lynx.errors import LynxError
from det_lynx.evaluation.accuracy import Marks, accuracy_figures, mark
from det_lynx.evaluation.results import write_metrics
from det_lynx.hardware import Runtime
from det_lynx.progress import log
from det_lynx.randomness import Seeded, seed_of
from det_lynx.reporting.classifier_report import MOST_POINTS, Scatter, write_report
from det_lynx.reporting.tables import percent
from det_lynx.store.run_folder import RunFolder
from det_lynx.store.task_file import ClassifierInfo, TaskFile
from det_lynx.training.feature_cache import FeatureCache
from det_lynx.training.learnable import check_learnable
from det_lynx.training.processes import Processes
from det_lynx.training.tails import refuse_infinities
from det_lynx.workflows.datasets import DATASETS, SPLIT_SEED, verified_split


def classify(config: ClassifyConfig, *, overwrite: bool) -> dict[str, Any]:
    """Run or resume the benchmark, and return what `metrics.json` holds."""
    started = time.monotonic()
    runtime = Runtime.choose(config.runtime)
    processes = Processes(runtime)
    if config.train.batch_size < processes.count:
        raise LynxError(f"train.batch_size must be {processes.count} or more, an image for each process.")
    dataset = open_class_folders(config.data.root or processes.in_turn(lambda: fetch_cifar100(DATASETS)))
    split = "test" if "test" in dataset.splits else "val"
    if split == "val":
        dataset = with_validation(dataset, SPLIT_SEED)
    for repair in dataset.repairs:
        log.warning("%s.", repair.kind)
    training, test = (verified_split(dataset, name) for name in ("train", split))
    tasks = named_tasks(dataset.classes, shuffled_tasks(dataset.classes, config.data.tasks))
    for classes in tasks.values():
        check_learnable(classes, training)
    backbone = Backbone(find_checkpoint(config.base), config.size, config.settings, runtime)
    if config.method == "plan":
        check_basis(backbone.network.width, config.adapter.rank, len(tasks))

    folder = RunFolder(config.output.expanduser())
    with ExitStack() as held:
        if processes.is_main:
            held.enter_context(folder.claim(config, str(runtime), [*training, *test], overwrite=overwrite))
        run = _Run(config, backbone, folder, processes, test)
        for name, classes in tasks.items():
            run.learn(name, classes, images_of(classes, training, config.data.images_per_class, config.seed))
            run.score()
        scatters = run.scatters()
        if not processes.is_main:
            return processes.from_main({})
        view = backbone.identity.preprocessing.pixels(load_image(test[0].path))
        metrics = run.figures() | {"cost": costs(backbone, run.files, view), "tasks": tasks}
        metrics["about"] = {
            "method": config.method,
            "data": dataset.root.name,
            "split": split,
            "training_images": len(training),
            "images": len(test),
            "seed": config.seed,
            "base": str(backbone.identity),
            "runtime": str(runtime),
            "seconds_to_learn_and_score": round(time.monotonic() - started),
        }
        write_report(metrics, scatters, folder.path / "report.html")
        write_metrics(metrics, folder.path)
        log.info("The report is %s.", folder.path / "report.html")
        return processes.from_main(metrics)


class _Run:
    def __init__(
        self,
        config: ClassifyConfig,
        backbone: Backbone,
        folder: RunFolder,
        processes: Processes,
        test: Sequence[Sample],
    ) -> None:
        self._config, self._backbone, self._folder, self._processes = config, backbone, folder, processes
        cache = FeatureCache(backbone, [INPUTS, FROZEN], config.runtime.cache_gb)
        self._reader = Reader(cache, processes, 8 * backbone.runtime.batch_size)
        self._test = test
        self.files: list[File] = []
        self._frozen: Sums | None = None
        self._marks: list[Marks] = []
        self._baselines: dict[str, list[Marks]] = {"ridge": [], "class_means": []}
        self._vectors: dict[tuple[str, ...], dict[Sample, Tensor]] = {}  # by the tasks that an encoder has

    def learn(self, name: str, classes: Sequence[str], samples: Sequence[Sample]) -> None:
        main, model = self._processes.is_main, self._folder.model
        seed = seed_of(self._config.seed, list(classes))

        def on_step(entry: Any) -> None:
            if main:
                self._folder.log(task=name, **entry)

        lesson = Lesson(
            name, classes, samples, self._reader, self._config.train, seed, self._config.data.tasks, on_step
        )
        if not self._processes.from_main(name in model.names()):  # a resumed run goes on after its last task
            log.info("%s: learning %d classes from %d images.", name, len(classes), len(samples))
            with Seeded(seed):
                tensors = method_on(self._backbone).learn(lesson, self.files)
            refuse_infinities(tensors, name)
            info = ClassifierInfo(
                name=name,
                base=self._backbone.identity,
                classes=tuple(classes),
                place=len(self.files),
                settings=self._config.settings,
            )
            if main:
                model.add(TaskFile(info, tensors))
        self.files += self._processes.gather([model.read(name)] if main else [])
        sums = Sums.of(lesson.vectors(None), lesson.labels(samples), len(classes))
        self._frozen = Sums.join([self._frozen, sums]) if self._frozen else sums

    def score(self) -> None:
        """On the test images of every class so far, from the files as they were stored."""
        assert self._frozen
        tasks = {file.info.name: file.info.classes for file in self.files}
        classifier = Classifier(self._backbone, self.files)
        samples = self._test_images(classifier.classes)

        def marks_of(branches: Sequence[Branch]) -> Marks:
            scores = torch.cat([one.score(self._encoded(one, samples)) for one in branches], dim=1)
            return mark(scores.numpy(), [sample.objects.labels[0] for sample in samples], tasks)

        live = {(), *map(_key, classifier.branches)}
        self._vectors = {key: known for key, known in self._vectors.items() if key in live}
        self._marks.append(marks_of(classifier.branches))
        scorers = self._frozen.ridge(), self._frozen.class_means(self._backbone.network.width)
        for stages, score in zip(self._baselines.values(), scorers, strict=True):
            stages.append(marks_of([Branch([], None, score)]))
        accuracy = accuracy_figures([self._marks[-1].task_free])["accuracy"]
        log.info("After %s: task-free accuracy %s.", self.files[-1].info.name, percent(accuracy))
        if self._processes.is_main:
            self._folder.log(task=self.files[-1].info.name, accuracy=accuracy)

    def figures(self) -> dict[str, Any]:
        def both(stages: Sequence[Marks]) -> dict[str, Any]:
            return {mode: accuracy_figures([getattr(one, mode) for one in stages]) for mode in Marks._fields}

        ridge, means = map(both, self._baselines.values())
        others = {"task_aware": ridge["task_aware"], "class_means": means}
        return both(self._marks) | {"frozen": ridge["task_free"] | others}

    def scatters(self) -> list[Scatter]:
        """The first task's test images, to the frozen backbone and to the final model."""
        samples = self._test_images(self.files[0].info.classes)
        samples = samples[:: 1 + len(samples) // MOST_POINTS]
        labels = [sample.objects.labels[0] for sample in samples]
        after = Classifier(self._backbone, self.files).branches[0]
        branches = {"Frozen": after._replace(encoder=None)} | ({"Adapted": after} if after.encoder else {})
        return [
            Scatter(title, self._encoded(one, samples).numpy(), labels) for title, one in branches.items()
        ]

    def _test_images(self, classes: Sequence[str]) -> list[Sample]:
        wanted = set(classes)
        return [sample for sample in self._test if sample.objects.labels[0] in wanted]

    def _encoded(self, branch: Branch, samples: Sequence[Sample]) -> Tensor:
        """(n, D). A task's file never changes, so an encoder runs once on each image."""
        known = self._vectors.setdefault(_key(branch), {})
        if new := [sample for sample in samples if sample not in known]:
            views = list(map(View.whole, new))
            self._reader.fill(views, "Scoring: trunk")
            known.update(zip(new, self._reader.vectors(views, branch.encoder, "Scoring"), strict=True))
        nothing = torch.empty(0, self._backbone.network.vector_width)
        return torch.stack([known[sample] for sample in samples]) if samples else nothing


def _key(branch: Branch) -> tuple[str, ...]:
    return tuple(file.info.name for file in branch.source) if branch.encoder else ()
