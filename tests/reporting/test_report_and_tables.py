import io
from html.parser import HTMLParser

import pytest
from PIL import Image
from rich.console import Console

from det_lynx.data.records import Objects, Sample
from det_lynx.evaluation.mistakes import Confusion, Tally
from det_lynx.evaluation.results import Pass, Stage, summarise_run
from det_lynx.reporting.pictures import best_and_worst
from det_lynx.reporting.report import CONFUSION_CLASSES, confusion_grid, write_report
from det_lynx.reporting.tables import results_table

AWKWARD = ['<script>"x"</script>', "[/bold] $\\frac$ a=b/c :cat:", "猫 é {{ 7 }}"]


class Page(HTMLParser):
    def __init__(self, results, folder):
        super().__init__()
        self.tags, self.texts, self.links = [], [], []
        write_report(results, folder / "report.html", dict.fromkeys(results.classes, 0.5))
        self.size = (folder / "report.html").stat().st_size
        self.feed((folder / "report.html").read_text("utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for key, value in attrs if key in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data.strip())


def run(folder, tasks, present, *, detected=True, zero_shot=True):
    """A run with one image of each `present` class."""
    Image.new("RGB", (64, 48)).save(folder / "image.png")
    truths = [Objects.of([[5, 5, 30, 30]], [name]) for name in present]
    samples = [Sample(folder / "image.png", f"{truth.labels[0]}.png", 64, 48, truth) for truth in truths]
    found = truths if detected else [Objects.of()] * len(truths)
    stages = [Stage(found, dict.fromkeys(list(tasks)[: count + 1], found)) for count in range(len(tasks))]
    untrained = Pass([Objects.of()] * len(truths)) if zero_shot else None
    return summarise_run(
        samples=samples, tasks=tasks, stages=stages, zero_shot=untrained, about={"data": "<u>"}
    )


def printed(metrics, width=80):
    console = Console(file=io.StringIO(), width=width)
    console.print(results_table(metrics))
    return console.file.getvalue()


def test_names_stay_text_and_the_report_stands_alone(tmp_path):
    page = Page(run(tmp_path, {name: [name] for name in AWKWARD}, AWKWARD), tmp_path)
    assert not {"script", "u", "link"} & set(page.tags)
    assert {*AWKWARD, f"1 {AWKWARD[0]}", f"{AWKWARD[0]}.png", "<u>", "Zero-shot", "Forgetting"} <= set(
        page.texts
    )
    assert page.tags.count("img") == 3 and page.tags.count("polyline") == 6
    assert all(link.startswith(("data:", "#")) for link in page.links)


def test_report_with_nothing_detected_and_no_zero_shot(tmp_path):
    page = Page(run(tmp_path, {"one": ["cat", "dog"]}, ["cat"], detected=False, zero_shot=False), tmp_path)
    assert {"0.0", "n/a", "Worst images"} <= set(page.texts)
    assert not {"None", "Zero-shot", "Forgetting", "Best images"} & set(page.texts)


def test_the_verdicts_come_first_and_mistakes_at_the_edge_are_shown(tmp_path):
    Image.new("RGB", (640, 2)).save(tmp_path / "strip.png")
    truth = Objects.of([[0, 0, 2, 2], [630, 0, 640, 2]], [AWKWARD[0], "dog"])
    found = [Objects.of([[0, 0, 2, 2], [300, 1, 300, 1], [600, -5, 700, 9]], ["dog"] * 3)]
    samples = [Sample(tmp_path / "strip.png", "strip.png", 640, 2, truth)]
    tasks, stages = {"all": [AWKWARD[0], "dog"]}, [Stage(found, {"all": found})]
    page = Page(
        summarise_run(samples=samples, tasks=tasks, stages=stages, zero_shot=None, about={}), tmp_path
    )
    order = [
        "What to label next",
        "Wrong class (1)",
        f"{AWKWARD[0]}, taken for dog",
        "Missed altogether (1)",
        "Curves",
        "Tables",
    ]
    assert sorted(order, key=page.texts.index) == order
    assert "script" not in page.tags and page.tags.count("img") == 5


def test_report_stays_small_with_many_classes(tmp_path):
    classes = [f"class {number}" for number in range(200)]
    page = Page(run(tmp_path, {"all": classes}, classes[:30], zero_shot=False), tmp_path)
    assert page.size < 200_000 and page.tags.count("img") == 6
    assert {*classes, "176 more"} <= set(page.texts)


def test_confusion_keeps_the_most_confused_classes_and_every_count():
    classes = [f"class {number}" for number in range(CONFUSION_CLASSES + 5)]
    hits = Confusion((name, name) for name in classes)
    grid = confusion_grid(hits + Confusion({(classes[-1], "class 0"): 3, (None, "class 0"): 2}), classes)
    assert (grid["names"][-1], grid["pooled"]) == (classes[-1], 5)
    assert [row[0] for row in grid["counts"][-3:]] == [3, 0, 2]
    assert sum(map(sum, grid["counts"])) == len(classes) + 5


def test_best_and_worst_images():
    counts = [(0, 0, 0), (1, 0, 0), (5, 0, 0), (0, 1, 0), (0, 2, 2), (3, 1, 0)]
    assert best_and_worst([Tally(*each, Confusion()) for each in counts]) == ([2, 1], [4, 3, 5])


def test_the_terminal_reads_no_markup_in_names(tmp_path):
    text = printed(run(tmp_path, {"[/b]": ["cat"], ":cat:": ["dog"]}, ["cat"]).metrics)
    assert "1 [/b]" in text and "2 :cat:" in text
    assert ["Task-free", "100.0", "100.0", "100.0", "n/a", "n/a", "n/a"] in map(str.split, text.splitlines())


@pytest.mark.parametrize("count", [2, 5, 20])
def test_the_terminal_needs_only_80_columns(tmp_path, count):
    tasks = {f"a long name for task {number}": ["cat"] for number in range(count)}
    text = printed(run(tmp_path, tasks, ["cat"]).metrics, width=200)
    assert max(map(len, text.splitlines())) <= 80
    assert text.count("100.0") == 6 + count * (count + 1)  # the headline and two triangles
