"""Scoring tasks on labelled images, beside the base's zero-shot figures, and writing the report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from det_lynx.data.records import Sample
from det_lynx.evaluation.results import Pass, Stage, summarise_run, write_results
from det_lynx.inference.networks import Networks
from det_lynx.inference.tasks import Task
from det_lynx.progress import log
from det_lynx.proposers.protocol import OpenVocabulary
from det_lynx.reporting.report import write_report
from det_lynx.training.feature_cache import Caches
from det_lynx.training.processes import Processes
from det_lynx.training.scoring import Scorer


def evaluate(
    networks: Networks,
    tasks: Sequence[Task],
    samples: Sequence[Sample],
    out: Path,
    cache_gb: float,
    about: dict[str, Any],
    *,
    fast: bool,
) -> dict[str, Any]:
    processes, caches = Processes(networks.runtime), Caches(cache_gb)
    stage = Scorer(samples, caches, processes).score(tasks, "Scoring")
    return report(out, networks, tasks, [stage], samples, caches, processes, about, fast=fast)


def report(
    out: Path,
    networks: Networks,
    tasks: Sequence[Task],
    stages: Sequence[Stage],
    samples: Sequence[Sample],
    caches: Caches,
    processes: Processes,
    about: dict[str, Any],
    *,
    fast: bool,
) -> dict[str, Any]:
    """Score any zero-shot base, write the report and result files, and return `metrics.json`.

    With `fast`, the base is not loaded.
    """
    zero_shot, proposer = None, None if fast else networks.proposer
    if isinstance(proposer, OpenVocabulary):
        twins = [Task.zero_shot(proposer, task.name, task.prompts) for task in tasks]
        untrained = Scorer(samples, caches, processes).score(twins, "Zero-shot", each_alone=False)
        zero_shot = Pass(untrained.task_free, untrained.localisation)
    if not processes.is_main:
        return processes.from_main({})
    log.info("Computing the figures and the report.")
    results = summarise_run(
        samples=samples,
        tasks={task.name: task.classes for task in tasks},
        stages=stages,
        zero_shot=zero_shot,
        about=about
        | {
            "images": len(samples),
            "base": str((proposer or networks.vit()).identity),
            "runtime": str(networks.runtime),
        },
    )
    thresholds: dict[str, float] = {}
    for task in tasks:
        thresholds |= {name: min(value, thresholds.get(name, 1)) for name, value in task.thresholds.items()}
    write_report(results, out / "report.html", thresholds)
    write_results(results, out)
    log.info("The report is %s.", out / "report.html")
    return processes.from_main(results.metrics)
