"""Run every classification method and ablation at one short budget, and make the table.

    python benchmarks/classification.py CIFAR100 RUNS [--jobs N] [KEY=VALUE ...]

Runs that have finished in the folder RUNS are not repeated.
"""

from typing import Any

from common import finished_runs, print_table, runs_parser

from det_lynx.reporting.tables import percent

CONFIG = "cifar100_10task_short.yaml"
# The papers' rates suit thousands of steps, and would hardly move an adapter in these few.
SPECTRAL, LOW_RANK = "train.rate=3e-2", "train.rate=2e-3"
RUNS = {
    "lynx_ridge": ("**Ridge on LYNX features** (default)", CONFIG),
    "lynx": ("LYNX", CONFIG, "method=lynx", SPECTRAL),
    "unnormalised": ("LYNX, no normalisation", CONFIG, "method=lynx", SPECTRAL, "lynx.normalise=false"),
    "mlp": ("LYNX, MLP only", CONFIG, "method=lynx", SPECTRAL, "adapter.layers=mlp"),
    "attention": ("LYNX, attention only", CONFIG, "method=lynx", SPECTRAL, "adapter.layers=attention"),
    "lora": ("A LoRA for each task", CONFIG, "method=lora", LOW_RANK),
    "inc_lora": ("Inc-LoRA", CONFIG, "method=inc_lora", LOW_RANK),
    "o_lora": ("O-LoRA", CONFIG, "method=o_lora", LOW_RANK),
    "inflora": ("InfLoRA", CONFIG, "method=inflora", LOW_RANK),
    "sd_lora": ("SD-LoRA", CONFIG, "method=sd_lora", LOW_RANK),
    "l2p": ("L2P", CONFIG, "method=l2p"),
    "dual_prompt": ("DualPrompt", CONFIG, "method=dual_prompt"),
    "plan": ("PLAN", CONFIG, "method=plan", LOW_RANK),
    "unselected": ("PLAN without selection", CONFIG, "method=plan", LOW_RANK, "plan.select=false"),
    "unperturbed": ("PLAN without perturbation", CONFIG, "method=plan", LOW_RANK, "plan.perturb=false"),
    "resnet50": (
        "ResNet-50: ridge on LYNX features",
        CONFIG,
        "base=timm/resnet50.a1_in1k",
        "size=128",
        "adapter.blocks=3",
    ),
}
COLUMNS = ("Task-free Acc", "AAA", "Forgetting", "Task-aware Acc", "Adapter values", "KB a task")


def accuracies(free: dict[str, Any], aware: dict[str, Any]) -> list[str]:
    return list(map(percent, (free["accuracy"], free["aaa"], free["forgetting"]["mean"], aware["accuracy"])))


def main() -> None:
    rows = []
    for name, metrics in finished_runs(runs_parser(__doc__).parse_args(), RUNS, "classify").items():
        frozen, cost = metrics["frozen"], metrics["cost"]
        if name in ("lynx_ridge", "resnet50"):
            prefix = "ResNet-50: frozen" if name == "resnet50" else "Frozen"
            rows.append([f"{prefix}, class means", *accuracies(*frozen["class_means"].values()), 0, ""])
            rows.append([f"{prefix}, ridge", *accuracies(frozen, frozen["task_aware"]), 0, ""])
        sizes = f"{max(cost['adapter_values'].values()):,}", f"{max(cost['bytes'].values()) / 1000:,.0f}"
        rows.append([RUNS[name][0], *accuracies(metrics["task_free"], metrics["task_aware"]), *sizes])
    print_table(("Method", *COLUMNS), rows)


if __name__ == "__main__":
    main()
