import json
import os
import resource
import subprocess
import sys
from importlib.metadata import version

import pytest
from PIL import Image

from det_lynx import LynxError
from det_lynx.config import RunConfig
from det_lynx.config_files import load_config


def test_every_command_in_turn(lynx, squares, arguments, runtime_arguments, tmp_path):
    def output(*words):
        code, printed = lynx(*words)
        assert code == 0
        return printed

    assert output("--version") == f"det-lynx {version('det-lynx')}\n"
    assert "A VOC data set" in output("check", squares)
    output("convert", squares, "--format", "yolo", "--out", "yolo")
    assert "Too few boxes to learn well: red (8), blue (8)" in output(
        "learn", "m", "yolo", "--name", "t", "--classes", "red, blue", *arguments
    )
    output("tasks", "add", "copy", "m/tasks/t.safetensors")
    assert "red, blue" in output("tasks", "list", "copy")
    lines = output("predict", "copy", squares / "val/val0.png", "runtime.engine=torch").splitlines()
    assert [line.split("\t")[:2] for line in lines] == [["image", "class"], ["val0.png", "red"]]
    output("visualize", "copy", squares / "val", "--out", "drawn", *runtime_arguments)
    assert len(list((tmp_path / "drawn").iterdir())) == 8
    two = output("predict", "copy", *sorted(squares.glob("val/val[02].png")), "runtime.engine=torch")
    assert {line.split("\t")[0] for line in two.splitlines()} == {"image", "val0.png", "val2.png"}
    assert "Zero-shot" in output("evaluate", "copy", squares, "--out", "report", *runtime_arguments)
    output("tasks", "remove", "copy", "t")
    assert "red" not in output("tasks", "list", "copy")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train --config nowhere.yaml", "These are shipped: .*voc_4task.yaml"),
        (
            "train --config voc_4task.yaml adapter.block=2",
            "adapter: unknown key 'block'. Did you mean 'blocks'",
        ),
        ("train --config voc_4task.yaml train.steps=-1", "train.steps: .*greater than or equal to 0"),
        ("train --config voc_4task.yaml data.root=nowhere", "nowhere: no such file"),
        ("predict {data} nowhere", "is not a model folder"),
        ("train --config voc_4task.yaml data.root={data}", "need 20 classes"),
        ("learn m {data} --name t --classes rde", "no class 'rde'. Did you mean 'red'"),
        ("learn m {data} --name t steps", "Expected a setting"),
        ("predict nowhere {data}", "nowhere is not a model folder"),
        ("predict {model} nowhere", "nowhere: no such file"),
        ("predict {model} {data} gone.jpg", "gone.jpg: no such file"),
        ("predict {model} {data} --task cold", "no task 'cold'. Its tasks: warm"),
        ("predict {model} {data} --threshold 50", "from 0 to 1"),
        ("predict {model} {data} --format voc", "with --out"),
        ("evaluate {model} {data} --split test --out o", "no images in a 'test' split"),
        ("export {model} --out model.onnx --task cold", "no task 'cold'"),
        ("tasks add m nowhere", "no task file"),
    ],
)
def test_a_mistake_gets_one_message_and_writes_nothing(lynx, squares, taught, tmp_path, command, message):
    code, _ = lynx(*command.format(data=squares, model=taught).split())
    with pytest.raises(SystemExit, match=f"^Error: .*{message}"):
        sys.exit(code)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", ["--help", "check {data}", "tasks list {model}"])
def test_light_commands_never_import_pytorch(command, squares, taught):
    words = command.format(data=squares, model=taught).split()
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "det_lynx", *words], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, "typer" in imported, "torch" in imported) == (0, True, False)
    assert not imported & {"av", "supervision", "trackforge"}


@pytest.mark.parametrize(
    "terminal",
    [{"PYTHONIOENCODING": "ascii"}, {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONIOENCODING": ""}],
    ids=["encoding", "locale"],
)
def test_a_name_that_the_terminal_cannot_show_is_spelled_out(tmp_path, terminal):
    Image.new("RGB", (9, 9)).save(tmp_path / "a.png")
    (tmp_path / "a.txt").write_text("0 .5 .5 .5 .5")
    (tmp_path / "classes.txt").write_text("café", encoding="utf-8")
    command = [sys.executable, "-m", "det_lynx", "check", tmp_path]
    assert rb"caf\xe9" in subprocess.check_output(command, env=os.environ | terminal)


def test_too_many_classes_are_refused_under_a_memory_cap(squares, tmp_path):
    numbers = range(1, 2002)
    labels = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": number, "name": f"c{number}"} for number in numbers],
        "annotations": [{"id": n, "image_id": 1, "category_id": n, "bbox": [0, 0, 9, 9]} for n in numbers],
    }
    (tmp_path / "a.png").write_bytes((squares / "val/val0.png").read_bytes())
    (tmp_path / "labels.json").write_text(json.dumps(labels))
    done = subprocess.run(
        [sys.executable, "-m", "det_lynx", "learn", tmp_path / "model", tmp_path, "--name", "many"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31)),
    )
    assert done.stderr.splitlines()[-1].startswith("Error: A task holds up to 2000 classes, not 2001")


def test_config_values_stay_as_typed(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text(
        "\ufeffextends: voc_4task.yaml\r\ntrain:\r\ndata: {root: ~, tasks: [[no, 007]]}\r\n", encoding="utf-8"
    )
    config = load_config(RunConfig, ["output=2024", "prompts.no. 5=bolt", "train.query_rate=1e-3"], file=file)
    assert (config.data.tasks, config.output.name, config.train.query_rate) == (
        [["no", "007"]],
        "2024",
        0.001,
    )
    assert config.data.root is None
    assert (config.prompts["no. 5"], config.prompts["tvmonitor"]) == ("bolt", "tv monitor")


def test_configs_cannot_extend_each_other_in_a_circle(tmp_path):
    (tmp_path / "a.yaml").write_text("extends: b.yaml")
    (tmp_path / "b.yaml").write_text("extends: a.yaml")
    with pytest.raises(LynxError, match="cannot lead back"):
        load_config(RunConfig, (), file=tmp_path / "a.yaml")
