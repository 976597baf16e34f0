"""Run Faster R-CNN on VOC with its baselines.

    python benchmarks/faster_rcnn.py VOC RUNS [--jobs N]

Runs that have finished in the folder RUNS are not repeated.
"""

from typing import Any

from common import finished_runs, print_table, runs_parser

from det_lynx.reporting.tables import percent

RUNS = {
    "rcnn": ("**Spectral adapters**", "voc_4task_faster_rcnn_cpu.yaml"),
    "rcnn_fine_tuned": ("Fine-tuned task after task", "baselines/faster_rcnn_fine_tuned.yaml"),
    "rcnn_joint": ("Joint training", "baselines/faster_rcnn_joint.yaml"),
    "rcnn_neutral": ("Adapters left neutral", "baselines/faster_rcnn_neutral.yaml"),
}


def figures(metrics: dict[str, Any]) -> list[str]:
    free, forgetting = metrics["task_free"], metrics["task_aware"]["forgetting"]
    return [
        percent(free["map50"]),
        " / ".join(map(percent, free["per_task"].values())),
        percent(free["coco"]["ap"]),
        percent(forgetting and forgetting["mean"]),
        f"{metrics['about']['largest_task_bytes'] / 1000:.0f}",
    ]


def main() -> None:
    arguments = runs_parser(__doc__).parse_args()
    metrics = finished_runs(arguments, RUNS)
    print_table(
        ("Run", "Task-free mAP50", "Of each task", "COCO AP", "Task-aware forgetting", "KB a task"),
        ([RUNS[name][0], *figures(one)] for name, one in metrics.items()),
    )


if __name__ == "__main__":
    main()
