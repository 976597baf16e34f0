"""Arguments that cannot mean what they seem to are refused."""

import pytest
from PIL import Image

from det_lynx import LynxError, Model
from det_lynx.cli import main


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("predict {model} {data} train.steps=5", "predict does not use the setting train.steps"),
        ("visualize {model} {data} --out o seed=1", "visualize does not use the setting seed"),
        ("evaluate {model} {data} --out o adapter.kind=lora", "does not use the setting adapter.kind"),
        ("export {model} --out o.onnx prompts.red=cherry", "does not use the setting prompts.red"),
        ("export {model} --out o.onnx runtime.precision=int8", "graph is fp32"),
        ("predict {model} {data} --prompt photo.png", "'photo.png' is a file's name"),
        ("export {model} --out o.onnx --prompt clips/a.MP4", "is a file's name"),
        ("learn m {data} --name t head.gate=false", "head.gate went away.*Delete the key"),
        ("learn m {data} --name t prompts.red=red.jpg", "is a file's name"),
        ("learn m {data} --name t prompts.rde=cherry", "prompts.rde names none of the classes"),
    ],
)
def test_on_the_command_line(command, message, taught, squares, tmp_path, monkeypatch, own_logging):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match=message):
        main(command.format(model=taught, data=squares).split())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "options",
    [
        {"threshold": {}},
        {"threshold": "0.5"},
        {"threshold": float("nan")},
        {"tasks": 1},
        {"prompts": Image.new("RGB", (4, 4))},
        {"prompts": ["cup", None]},
    ],
    ids=lambda options: next(iter(options)),
)
def test_in_python(model, squares, options):
    with pytest.raises(LynxError, match=r"threshold is one score|given as text"):
        model.predict(squares / "val", **options)


def test_settings_given_as_one_string(tmp_path):
    with pytest.raises(LynxError, match="Settings are a map"):
        Model(tmp_path, "runtime.device=cpu")
