"""Run the VOC benchmark with its baselines and ablations, and make the tables from the result files.

    python benchmarks/accuracy.py VOC RUNS [--jobs N]

Runs that have finished in the folder RUNS are not repeated.
"""

from statistics import fmean
from typing import Any

from common import finished_runs, print_table, runs_parser

from det_lynx.reporting.tables import percent

DEFAULT = "voc_4task.yaml"
SEEDS = ("default", "seed1", "seed2")
# By folder: the row's title, the config, and any settings.
RUNS = {
    "default": ("**Default**", DEFAULT),
    "seed1": ("Seed 1", DEFAULT, "seed=1"),
    "seed2": ("Seed 2", DEFAULT, "seed=2"),
    "joint": ("Joint training", "baselines/joint.yaml"),
    "20_tasks": ("20 tasks of one class", DEFAULT, f"data.tasks={'-'.join('1' * 20)}"),
    "zero_shot": ("Zero-shot, with our rivals, contest and vote", "baselines/zero_shot.yaml"),
    "queries_only": ("Learned queries, no adapter", "baselines/queries_only.yaml"),
    "lora": ("A LoRA for each task", "baselines/lora.yaml"),
    "fine_tuned": ("One shared tail, fine-tuned in turn", "baselines/fine_tuned.yaml"),
    "paper": ("The paper's recipe, shortened", "baselines/paper_shortened.yaml"),
    "no_rivals": ("No rivals", DEFAULT, "head.rivals=false"),
    "no_vote": ("No vote", DEFAULT, "head.vote=false"),
    "no_mixing": ("No mixing: the paper's adapter", DEFAULT, "adapter.mixing=0"),
    **{
        f"{count}_images": (f"{count} images a class", DEFAULT, f"data.images_per_class={count}")
        for count in (5, 10, 50)
    },
}
COLUMNS = ("Task-free mAP50", "Task-aware", "COCO AP", "Least gain", "Most forgetting", "KB a task")


def figures(metrics: dict[str, Any]) -> list[str]:
    free, zero_shot = metrics["task_free"], metrics["zero_shot"]
    gains = [ap - zero_shot["per_task"][task] for task, ap in free["per_task"].items()]
    forgetting = [one for one in (free["forgetting"] or {}).get("per_task", {}).values() if one is not None]
    scores = (free["map50"], metrics["task_aware"]["map50"], free["coco"]["ap"], min(gains))
    size = metrics["about"]["largest_task_bytes"] / 1000
    return [*map(percent, (*scores, max(forgetting, default=None))), f"{size:.0f}"]


def main() -> None:
    metrics = finished_runs(runs_parser(__doc__).parse_args(), RUNS)
    base = metrics["default"]["zero_shot"]
    rows = [["Zero-shot", percent(base["map50"]), "", percent(base["coco"]["ap"]), "", "", ""]]
    print_table(("Run", *COLUMNS), rows + [[RUNS[name][0], *figures(one)] for name, one in metrics.items()])
    print(
        f"The mean of the three seeds is {fmean(metrics[name]['task_free']['map50'] for name in SEEDS):.2f}."
    )


if __name__ == "__main__":
    main()
