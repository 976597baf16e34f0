"""What a plain install holds, what its extras add, and working offline."""

import ast
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from det_lynx import LynxError
from det_lynx.config import LearnConfig, NetworkSettings
from det_lynx.data.extras import needing_extra
from det_lynx.proposers.base_file import BaseFile, BaseInfo
from det_lynx.store.model_folder import ModelFolder
from det_lynx.store.task_file import TaskFile

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = {name: lines for name, lines in PROJECT["optional-dependencies"].items() if name != "dev"}
OF_EXTRAS = ["av", "cv2", "fastapi", "onnxruntime", "pillow_heif", "pooch", "sklearn", "supervision"]


def libraries(lines, extra=""):
    """Everything that pip would install for these requirements."""
    found, waiting = set(), [(Requirement(line), extra) for line in lines]
    while waiting:
        one, extra = waiting.pop()
        if one.marker and not one.marker.evaluate({"extra": extra}):
            continue
        for part in {"", *one.extras}:
            if (one.name, part) not in found:
                found.add((one.name, part))
                is_ours = one.name == "det-lynx"
                own = EXTRAS.get(part, PROJECT["dependencies"]) if is_ours else requires(one.name) or ()
                waiting += [(Requirement(line), part) for line in own]
    return {name for name, _ in found}


def test_all_holds_every_extra_and_the_manual_lists_them():
    assert libraries(EXTRAS["all"]) == libraries(line for lines in EXTRAS.values() for line in lines)
    listed = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/install.md").read_text("utf-8"), re.MULTILINE)
    assert set(listed) == EXTRAS.keys()


def test_no_install_brings_an_opencv_to_overwrite_the_users():
    installed = libraries(EXTRAS["all"])
    assert {"sympy", "av"} <= installed and not [name for name in installed if "opencv" in name]


def test_every_extra_that_a_message_names_exists():
    named = {
        ast.literal_eval(extra)
        for path in ROOT.glob("det_lynx/**/*.py")
        for extra in re.findall(r'needing_extra\(("\w+")', path.read_text("utf-8"))
    }
    assert named and named <= EXTRAS.keys()


def test_a_missing_extra_names_its_libraries(monkeypatch):
    lines = ["numpy", "av<20,>=19.2; extra == 'track'", 'trackforge; extra == "track"', "x; extra == 'dev'"]
    monkeypatch.setattr("det_lynx.data.extras.requires", lambda _: lines)
    with pytest.raises(LynxError) as caught, needing_extra("track", "Tracking"):
        import not_installed.part  # noqa: F401
    assert str(caught.value).startswith("Tracking needs not_installed.")
    assert '`pip install "av<20,>=19.2" "trackforge"`' in str(caught.value)


def test_a_plain_install_learns_predicts_and_reports(settings, squares, tmp_path):
    script = f"""
import sys
sys.modules.update(dict.fromkeys({OF_EXTRAS}))
from det_lynx import LynxError, Model
model = Model("model", {settings | {"train.steps": 2}})
model.learn({str(squares)!r}, name="all")
model.evaluate({str(squares)!r}, out="report")
for refused in (
    lambda: Model.classify("cifar100_10task", ["data.root=."]),
    lambda: Model.train("voc_4task", ["runtime.engine=torch", "runtime.precision=fp32"]),
    lambda: Model("model", ["runtime.precision=int8"]).predict({str(squares / "val")!r}),
):
    try:
        refused()
    except LynxError as error:
        print(str(error).split()[-1])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout.split() == ['".[classification]"', '".[download]"', '".[export]"'], done.stderr
    assert (tmp_path / "report/report.html").exists()


@pytest.fixture
def hub(monkeypatch, tmp_path, vit):
    """Stands in for the model hub, and lists what it is asked for."""
    asked = []

    def download(name, revision, allow_patterns):
        asked.append((name, revision))
        return shutil.copytree(vit, tmp_path / name / (revision or "newest"), dirs_exist_ok=True)

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    return asked


def test_fetch_gets_the_default_networks_or_the_named_ones(hub, lynx):
    code, printed = lynx("fetch")
    assert hub == [(LearnConfig().base, None), (LearnConfig().verifier.base, None)]
    assert code == 0 and printed.count("newest") == 2
    assert lynx("fetch", "some/base")[0] == 0 and hub[2:] == [("some/base", None)]


def test_fetch_gets_the_revisions_that_a_model_was_learned_on(hub, lynx, taught, tmp_path):
    assert lynx("fetch", "--model", taught)[0] == 0 and hub == []  # its bases are folders
    task = TaskFile.read(taught / "tasks/warm.safetensors")
    text = task.info.model_dump_json().replace(
        '"from a folder","revision":null', '"a/base","revision":"old"', 1
    )
    text = text.replace('"from a folder","revision":null', '"a/verifier","revision":"older"')
    ModelFolder(tmp_path / "model").add(TaskFile(task.info.model_validate_json(text), task.tensors))
    assert lynx("fetch", "--model", "model")[0] == 0
    assert hub == [("a/base", "old"), ("a/verifier", "older")]
    assert "not a model folder" in lynx("fetch", "--model", "nothing")[0]


def test_fetch_gets_the_backbone_of_a_faster_rcnn(hub, lynx, taught, tmp_path):
    task = TaskFile.read(taught / "tasks/warm.safetensors")
    backbone = task.info.base.model_copy(update={"name": "a/backbone", "revision": "old"})
    base_file = BaseFile.of(BaseInfo(backbone=backbone, network=NetworkSettings()), task.tensors)
    info = task.info.model_copy(update={"base": base_file.identity})
    ModelFolder(tmp_path / "model").add(TaskFile(info, task.tensors), base_file)
    assert lynx("fetch", "--model", "model")[0] == 0
    assert hub == [("a/backbone", "old")]
