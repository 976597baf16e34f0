"""The manual's commands and snippets, run as they are written."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from det_lynx import config
from det_lynx.classifier_config import ClassifyConfig
from det_lynx.cli import main
from det_lynx.config_files import load_config

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


def keys_of(settings, prefix=""):
    for name, field in settings.model_fields.items():
        if isinstance(field.default, config.Settings):
            yield from keys_of(type(field.default), f"{name}.")
        else:
            yield prefix + name


@pytest.fixture
def desk(tmp_path, monkeypatch, squares, settings, own_logging):
    """A folder with the files that the manual speaks of, in which the tiny base is the default."""
    monkeypatch.chdir(tmp_path)
    for name in ("their-data", "more-data"):
        shutil.copytree(squares, name)
    shutil.copytree(squares / "val", "photos", ignore=shutil.ignore_patterns("*.xml"))
    shutil.copy("photos/val0.png", "photo.jpg")
    load = load_config
    monkeypatch.setattr(
        "det_lynx.api.load_config", lambda kind, given, **options: load(kind, given or settings, **options)
    )
    return tmp_path


def run_commands(page):
    lines = [
        line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("det-lynx")
    ]
    assert lines
    for line in lines:
        with pytest.raises(SystemExit, match=r"^0$"):
            main(shlex.split(line, comments=True)[1:])


def run_snippets(page):
    for block in blocks(page, "python"):
        Path("snippet.py").write_text(block, encoding="utf-8")
        runpy.run_path("snippet.py")


def test_the_readme(desk):
    run_commands(ROOT / "README.md")
    assert {path.stem for path in desk.glob("my-model/tasks/*")} == {"parts", "tools"}


def test_your_own_data_and_its_result_files(desk, monkeypatch, capsys):
    run_commands(ROOT / "docs/your-own-data.md")
    monkeypatch.chdir("report")
    run_snippets(ROOT / "docs/metrics.md")
    assert "Average Precision" in capsys.readouterr().out


def test_python_and_export(desk, capsys):
    run_snippets(ROOT / "docs/python.md")
    assert "val0.png red" in capsys.readouterr().out
    run_commands(ROOT / "docs/export.md")
    capsys.readouterr()
    run_snippets(ROOT / "docs/export.md")
    assert {line.split()[0] for line in capsys.readouterr().out.splitlines()} == {"red", "green"}


def test_faster_rcnn(desk, rcnn_settings, monkeypatch, capsys):
    small = rcnn_settings | {"train.steps": 2}
    load = load_config
    monkeypatch.setattr("det_lynx.api.load_config", lambda kind, _, **options: load(kind, small, **options))
    run_commands(ROOT / "docs/faster-rcnn.md")
    assert len(list(desk.glob("*-model/faster-rcnn-*.base"))) == 2
    run_snippets(ROOT / "docs/faster-rcnn.md")
    assert "mine_task2_val" in capsys.readouterr().out


def test_classification(desk, vit, colours, monkeypatch, capsys):
    shutil.copytree(colours, "class-folders")
    small = [f"base={vit}", "size=32", "adapter.blocks=1", "data.tasks=2"]

    def load_small(kind, given, **options):
        more = small if kind is ClassifyConfig else []
        return load_config(kind, [*given, *more, "runtime.engine=torch"], **options)

    monkeypatch.setattr("det_lynx.api.load_config", load_small)
    run_commands(ROOT / "docs/classification.md")
    assert capsys.readouterr().out.count("\t0.0\t0.0\t96.0\t96.0") == 8


def test_extending(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_snippets(ROOT / "docs/extending.md")
    assert capsys.readouterr().out == "['adapted.0.scales']\n"
    named = re.findall(r"`([\w/]+(?:\.py|/))`", (ROOT / "docs/extending.md").read_text(encoding="utf-8"))
    assert [
        name for name in named if not any((top / name).exists() for top in (ROOT, ROOT / "det_lynx"))
    ] == []


@pytest.mark.parametrize(
    ("kind", "pages"),
    [(config.RunConfig, ["commands"]), (ClassifyConfig, ["commands", "classification"])],
)
def test_every_setting_is_in_the_manual(kind, pages):
    text = "".join((ROOT / f"docs/{page}.md").read_text(encoding="utf-8") for page in pages)
    assert [key for key in keys_of(kind) if f"`{key}" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, section in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text(encoding="utf-8")):
        target = page.parent / file if file else page
        assert target.exists()
        if section:
            titles = re.findall(r"^#+ (.+)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert section in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
