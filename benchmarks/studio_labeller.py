"""Count the box edits that labelling takes in the studio, against drawing every box.

    python benchmarks/studio_labeller.py DATA... [--images 100] [--lessons 5 10 20 ...] [--fast] [--ranked]

A script stands in for the user, through the page's own routes, and answers from DATA's true boxes. It starts
with no model, types the classes' names, and presses Learn after each count of `--lessons`. It asks for no
look-alikes.

A suggestion is kept if its IoU with a true box is 0.5, and is saved as it is. Drawing, rejecting or renaming
one box is an edit, and so are rejecting all and moving the slider, which stays where it is put. Accepting the
rest is none: it is the key that ends the image. The edits with the slider left on Auto are counted too.
"""

import random
import shutil
import sys
import tempfile
import time
from argparse import Namespace
from collections import Counter
from pathlib import Path
from typing import Any

import httpx2
import numpy as np
from common import parser_for, print_table, timed
from scipy.optimize import linear_sum_assignment

from det_lynx import Model
from det_lynx.data.boxes import iou
from det_lynx.data.formats.opening import open_dataset
from det_lynx.data.records import Objects
from det_lynx.evaluation.ap import MIN_OVERLAP
from det_lynx.studio.app import studio

TIGHT = 0.7  # a stricter user also resizes the kept boxes that overlap less
STOPS = [stop / 20 for stop in range(1, 20)]  # of the slider: nobody aims more finely
EDITS = ("drawn", "rejected", "renamed", "slid")


def corrected(truth: Objects, shown: list[dict[str, Any]]) -> tuple[list[dict[str, Any]], Counter[str]]:
    """An image's boxes once they are right, and the edits that this took."""
    boxes = [
        {"label": label, "corners": box}
        for label, box in zip(truth.labels, truth.boxes.tolist(), strict=True)
    ]
    overlaps = iou(truth.boxes, np.reshape([one["corners"] for one in shown], (-1, 4)))
    agrees = np.array(truth.labels, object)[:, None] == np.array([one["label"] for one in shown], object)
    worth = (overlaps >= MIN_OVERLAP) * (2 + agrees + overlaps / 2)
    pairs = [pair for pair in zip(*linear_sum_assignment(worth, maximize=True), strict=True) if worth[pair]]
    edits = Counter(
        drawn=len(truth) - len(pairs),
        rejected=len(shown) - len(pairs),
        renamed=sum(not agrees[pair] for pair in pairs),
    )
    if edits.total() > len(truth) + 1:
        return boxes, Counter(drawn=len(truth), rejected=1)
    for true, kept in pairs:
        boxes[true]["corners"] = shown[kept]["corners"]
    return boxes, edits + Counter(loose=sum(bool(overlaps[pair] < TIGHT) for pair in pairs))


def count(edits: Counter[str]) -> int:
    return sum(edits[kind] for kind in EDITS)


def with_slider(
    truth: Objects, found: list[dict[str, Any]], confidence: float | None
) -> tuple[list[dict[str, Any]], Counter[str]]:
    """None is Auto."""
    return corrected(truth, [one for one in found if one["score"] >= (confidence or one["threshold"])])


def slider_for(truth: Objects, found: list[dict[str, Any]], now: float | None) -> float | None:
    """It is moved only if that saves more than the one edit that it is, and to Auto if that does as well."""
    return min((now, None, *STOPS), key=lambda to: count(with_slider(truth, found, to)[1]) + (to != now))


def run_job(page: httpx2.Client, route: str, job: str) -> None:
    page.post(route)
    while (state := page.get("overview").json()[job])["phase"] == "running":
        time.sleep(0.5)
    if state["error"]:
        raise SystemExit(state["error"])


def label(page: httpx2.Client, truths: dict[str, Objects], given: Namespace) -> Counter[str]:
    total, waiting, confidence = Counter[str](), list(truths), None
    for done in range(given.images):
        if done in given.lessons:
            total["seconds"] += round(timed(run_job, page, "learning", "learning")[0])
            if given.ranked:
                run_job(page, "review", "reviewing")
                waiting = page.get("review").json()["order"]
        query = {"name": waiting.pop(0)}
        truth, found = truths[query["name"]], page.get("suggestions", params=query).json()
        before, confidence = confidence, slider_for(truth, found, confidence)
        boxes, edits = with_slider(truth, found, confidence)
        edits.update(slid=int(confidence != before), on_auto=count(with_slider(truth, found, None)[1]))
        page.put("labels", params=query, json={"labels": {"boxes": boxes, "done": True}, "revision": ""})
        total += edits + Counter(boxes=len(truth))
        if done + 1 in (*given.lessons, given.images):
            print(f"After {done + 1} images: {dict(total)}", file=sys.stderr)
    return total


def row_for(data: Path, given: Namespace) -> list[object]:
    dataset = open_dataset(data)
    samples = random.Random(given.seed).sample(dataset.splits["train"], given.images)
    with tempfile.TemporaryDirectory() as work:
        (folder := Path(work, "images")).mkdir()
        truths = {one.path.name: one.objects for one in samples}
        for sample in samples:
            shutil.copy(sample.path, folder)
        with studio(Model(Path(work, "model")), folder, port=0, fast=given.fast) as server:
            address, _, token = server.url.partition("/#token=")
            with httpx2.Client(
                base_url=f"{address}/api",
                headers={"Authorization": f"Bearer {token}"},
                timeout=None,
                trust_env=False,
                event_hooks={"response": [httpx2.Response.raise_for_status]},
            ) as page:
                for name in dataset.classes:
                    page.patch("choices", json={"add_class": name})
                total = label(page, truths, given)
    edits, boxes = count(total), total["boxes"]
    shares = [f"{number / boxes:.0%}" for number in (edits, total["on_auto"], edits + total["loose"])]
    return [data.name, boxes, *(total[kind] for kind in EDITS), edits, *shares, total["seconds"]]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("data", type=Path, nargs="+")
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--lessons", type=int, nargs="*", default=[5, 10, 20, 40, 70])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fast", action="store_true")
    parser.add_argument("--ranked", action="store_true", help="follow What next's order after each lesson")
    given = parser.parse_args()
    shares = "Of drawing all", "On Auto", f"With resizing below IoU {TIGHT}"
    print_table(
        ("Data", "Boxes", *map(str.capitalize, EDITS), "Edits", *shares, "Seconds learning"),
        (row_for(one, given) for one in given.data),
    )


if __name__ == "__main__":
    main()
