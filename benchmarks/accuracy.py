"""What each part adds to a model's task-free mAP50.

    python benchmarks/accuracy.py MODEL DATA [--queries MODEL] [--set KEY=VALUE ...]

The model is scored with parts left out. --queries has the same tasks, from baselines/queries_only.yaml.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from common import map50, parser_for, print_table

from det_lynx.config import LearnConfig
from det_lynx.config_files import load_config
from det_lynx.inference.looks import Branch
from det_lynx.inference.tasks import Task
from det_lynx.proposers.dense.detector import Dense
from det_lynx.store.model_folder import ModelFolder
from det_lynx.training.feature_cache import Caches
from det_lynx.training.processes import Processes
from det_lynx.training.scoring import Scorer
from det_lynx.workflows.datasets import open_with_validation, verified_split
from det_lynx.workflows.loaded_detector import LoadedDetector


def tasks_of(model: Path, config: LearnConfig, *, fast: bool = False) -> list[Task]:
    folder = ModelFolder(model)
    return LoadedDetector(folder, config).pipeline(folder.chosen(()), fast=fast).tasks


def unverified(tasks: Sequence[Task]) -> list[Task]:
    return [replace(task, verifier=None, describer=None) for task in tasks]


def tails_alone(tasks: Sequence[Task]) -> list[Task]:
    """Empty if `learn` dropped a task's tail."""
    firsts = [task.branches[0] for task in tasks]
    if any(isinstance(first.source, Dense) for first in firsts):
        return []
    return [
        replace(task, branches=[Branch(first.source, first.tail)])
        for task, first in zip(unverified(tasks), firsts, strict=True)
    ]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--queries", type=Path)
    parser.add_argument("--set", nargs="*", default=[])
    arguments = parser.parse_args()
    config = load_config(LearnConfig, arguments.set)
    default, fast = (tasks_of(arguments.model, config, fast=mode) for mode in (False, True))
    samples = verified_split(open_with_validation(arguments.data), "val")
    scorer = Scorer(
        samples, Caches(config.runtime.cache_gb), Processes(default[0].branches[0].source.runtime)
    )
    classes = [name for task in default for name in task.classes]
    columns = {
        "Learned queries": unverified(tasks_of(arguments.queries, config)) if arguments.queries else [],
        "With adapters": tails_alone(default),
        "With the dense head": unverified(default),
        "With the verifier": default,
        "The dense head alone": unverified(fast),
        "With its verifier": fast,
    }
    figures = (
        f"{map50(samples, scorer.score(tasks, title).task_free, classes):.1f}" if tasks else ""
        for title, tasks in columns.items()
    )
    print_table(("Data", *columns), [[arguments.data.name, *figures]])


if __name__ == "__main__":
    main()
