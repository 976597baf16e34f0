"""One Markdown table from the result files of finished runs.

python benchmarks/table.py RUN_FOLDER ...
"""

import argparse
import json
from pathlib import Path

from det_lynx.reporting.tables import percent

COLUMNS = (
    "Run",
    "Task-free mAP50",
    "Zero-shot",
    "COCO AP",
    "Least gain of a task",
    "Most forgetting",
    "KB a task",
)


def row(folder: Path) -> list[str]:
    metrics = json.loads((folder / "metrics.json").read_bytes())
    free, zero_shot = metrics["task_free"], metrics["zero_shot"]
    gains = [ap - zero_shot["per_task"][task] for task, ap in free["per_task"].items() if ap is not None]
    forgetting = [one for one in (free["forgetting"] or {}).get("per_task", {}).values() if one is not None]
    figures = (
        free["map50"],
        zero_shot["map50"],
        free["coco"]["ap"],
        min(gains),
        max(forgetting, default=None),
    )
    return [folder.name, *map(percent, figures), f"{metrics['about']['largest_task_bytes'] / 1000:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", nargs="+", type=Path)
    for cells in (COLUMNS, ["---"] * len(COLUMNS), *map(row, parser.parse_args().runs)):
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
