"""The benchmark: learn tasks one after another, and score the model after each."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from det_lynx.config import DataSettings, RunConfig
from det_lynx.data.provided.download import fetch_voc2012
from det_lynx.data.provided.synthetic import generate_demo
from det_lynx.data.records import Sample
from det_lynx.data.splits import images_of, named_tasks
from det_lynx.evaluation.ap import mean_ap
from det_lynx.evaluation.results import Stage
from det_lynx.files import write_atomically
from det_lynx.hardware import Runtime
from det_lynx.inference.networks import Networks
from det_lynx.inference.tasks import Task
from det_lynx.progress import log
from det_lynx.proposers.bases import open_proposer
from det_lynx.reporting.tables import percent
from det_lynx.store.run_folder import RunFolder
from det_lynx.store.task_file import TaskFile
from det_lynx.training.feature_cache import Caches
from det_lynx.training.learnable import check_learnable
from det_lynx.training.learner import Learner
from det_lynx.training.processes import Processes
from det_lynx.training.scoring import Scorer
from det_lynx.workflows.datasets import DATASETS, open_for_learning, verified_split
from det_lynx.workflows.evaluation import report


def train(config: RunConfig, *, overwrite: bool) -> dict[str, Any]:
    """Run or resume the benchmark, and return what `metrics.json` holds."""
    started = time.monotonic()
    runtime = Runtime.choose(config.runtime)
    processes = Processes(runtime)
    root = config.data.root or processes.in_turn(lambda: _provide(config.data))
    dataset = open_for_learning(root)
    training, validation = (verified_split(dataset, split) for split in ("train", config.data.split))
    lessons = named_tasks(dataset.classes, config.data.tasks)
    for classes in lessons.values():
        check_learnable(classes, training)

    folder = RunFolder(config.output.expanduser())
    with ExitStack() as held:
        if processes.is_main:
            held.enter_context(
                folder.claim(config, str(runtime), [*training, *validation], overwrite=overwrite)
            )
        resumed = processes.is_main and folder.learned(next(iter(lessons))).exists()
        learned = processes.from_main(folder.model.base_file() if resumed else None)
        networks = Networks(lambda: open_proposer(config, runtime, learned=learned), config.verifier, runtime)
        caches = Caches(config.runtime.cache_gb)
        run = _Run(config, networks, folder, caches, processes, validation)
        stages = []
        for count, (name, classes) in enumerate(lessons.items(), 1):
            run.learn(name, classes, images_of(classes, training, config.data.images_per_class, config.seed))
            # A task whose file has not changed is run again only at the end, which is what forgetting needs.
            stages.append(run.score(afresh=count == len(lessons)))
        about = {
            "data": dataset.root.name,
            "split": config.data.split,
            "training_images": len(training),
            "seed": config.seed,
            "largest_task_bytes": max(map(len, run.tasks)),
            "seconds_to_learn_and_score": round(time.monotonic() - started),
        }
        tasks = list(run.tasks.values())
        return report(
            folder.path, networks, tasks, stages, validation, caches, processes, about, fast=config.fast
        )


class _Run:
    def __init__(
        self,
        config: RunConfig,
        networks: Networks,
        folder: RunFolder,
        caches: Caches,
        processes: Processes,
        validation: Sequence[Sample],
    ) -> None:
        self._config, self._networks, self._folder, self._processes = config, networks, folder, processes
        self._learner = Learner(networks, config, caches, processes)
        self._scorer = Scorer(validation, caches, processes, remember=True)
        self._learned: list[TaskFile] = []
        self.tasks: dict[bytes, Task] = {}  # as last scored, by the content of their files

    def learn(self, name: str, classes: Sequence[str], samples: Sequence[Sample]) -> None:
        main, kept = self._processes.is_main, self._folder.learned(name)
        file = self._processes.from_main(TaskFile.read(kept) if main and kept.exists() else None)
        shared = self._config.shared_adapter
        if file is None:
            log.info("%s: learning %s from %d images.", name, ", ".join(classes), len(samples))
            file = self._learner.learn(
                name,
                classes,
                samples,
                fast=self._config.fast,
                sizes_in_use={one.info.dense.size for one in self._learned if one.info.dense},
                start=self._learned[-1] if shared and self._learned else None,
                checkpoint=self._folder.checkpoint(name),
                on_step=lambda entry: self._log(task=name, **entry),
            )
        self._learned.append(file)
        if main:
            self._folder.model.prepare_for(
                file.info, self._networks.proposer.base_file if file.info.base else None
            )
            write_atomically(kept, file.to_bytes())
            for task in self._learned if shared else [file]:
                self._folder.model.add(replace(task, tensors=task.tensors | file.adapters), replace=True)

    def score(self, *, afresh: bool) -> Stage:
        """Score every task so far, from the files in the model folder."""
        names = [file.info.name for file in self._learned] if self._processes.is_main else []
        stored = self._processes.gather([self._folder.model.read(name) for name in names])
        unchanged = {} if afresh else self.tasks
        files = {file.to_bytes(): file for file in stored}
        self.tasks = {
            key: unchanged.get(key) or Task.load(self._networks, file, fast=self._config.fast)
            for key, file in files.items()
        }
        stage = self._scorer.score(list(self.tasks.values()), "Scoring")

        newest = stored[-1].info.name
        map50 = mean_ap(self._scorer.curves(stage, [name for file in stored for name in file.info.classes]))
        log.info("After %s: task-free mAP50 %s.", newest, percent(map50))
        self._log(task=newest, map50=map50)
        return stage

    def _log(self, **entry: object) -> None:
        if self._processes.is_main:
            self._folder.log(**entry)


def _provide(data: DataSettings) -> Path:
    return generate_demo(DATASETS / "demo") if data.source == "demo" else fetch_voc2012(DATASETS)
