"""Learn a data set's tasks with and without each part, and make the table from the result files.

    python benchmarks/accuracy.py DATA RUNS [--jobs N] [KEY=VALUE ...]

Runs that have finished in the folder RUNS are not repeated.
"""

from common import finished_runs, print_table, runs_parser

from det_lynx.reporting.tables import percent

NO_VERIFIER, NO_DENSE = "verifier.enabled=false", "dense.enabled=false"
# By folder: the column's title, the config, and any settings.
RUNS = {
    "queries_only": ("Learned queries", "baselines/queries_only.yaml", NO_VERIFIER),
    "no_verifier": ("With adapters", "voc_4task.yaml", NO_VERIFIER, NO_DENSE),
    "no_dense": ("With the verifier too", "voc_4task.yaml", NO_DENSE),
    "default": ("With the dense head too", "voc_4task.yaml"),
}


def main() -> None:
    arguments = runs_parser(__doc__).parse_args()
    metrics = finished_runs(arguments, RUNS)
    figures = (metrics["default"]["zero_shot"], *(one["task_free"] for one in metrics.values()))
    print_table(
        ("Data", "Zero-shot", *(title for title, *_ in RUNS.values())),
        [[arguments.data.name, *(percent(one["map50"]) for one in figures)]],
    )


if __name__ == "__main__":
    main()
