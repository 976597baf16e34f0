import importlib
import json
import logging
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import tiny
from PIL import Image

from det_lynx import Model
from det_lynx.cli import main
from det_lynx.config import LearnConfig, RuntimeSettings


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", choices=["cpu", "cuda"], help="where the tiny networks run")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "detectron2" in item.fixturenames or "faster_rcnn" in item.name.replace("-", "_"):
            item.add_marker(pytest.mark.detectron2)
    # The slow folders go first, so that no process is left with a long file after the others have ended.
    items.sort(key=lambda item: item.path.parent.name not in ("product", "training"))


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DET_LYNX_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("SOURCE_DATE_EPOCH", "1800000000")  # so that equal tasks are equal files
        yield


@pytest.fixture(scope="session")
def base(tmp_path_factory):
    return tiny.make_base(tmp_path_factory.mktemp("base") / "tiny")


@pytest.fixture(scope="session")
def settings(base, tmp_path_factory, pytestconfig):
    """Quick, and the same on any hardware."""
    return {
        "base": str(base),
        "verifier.base": str(tiny.make_vit(tmp_path_factory.mktemp("base") / "verifier", patch_size=4)),
        "runtime.device": pytestconfig.getoption("device"),
        "runtime.engine": "torch",
        "runtime.precision": "fp32",
        "adapter.mixing": 8,
        "dense.enabled": False,
        "train.steps": 60,
        "train.views": 1,
        "train.query_rate": 0.03,
    }


@pytest.fixture(scope="session")
def dense_settings(settings):
    return settings | {"dense.enabled": True, "dense.size": 48, "train.steps": 120, "train.views": 2}


@pytest.fixture(scope="session")
def arguments(settings):
    return [f"{key}={value}" for key, value in settings.items()]


@pytest.fixture(scope="session")
def runtime_arguments(arguments):
    """For the commands that learn nothing."""
    return [one for one in arguments if one.startswith(("base", "runtime"))]


@pytest.fixture(scope="session")
def proposer(base, settings):
    from det_lynx.hardware import Runtime
    from det_lynx.proposers.bases import open_proposer

    return open_proposer(
        LearnConfig(base=str(base)),
        Runtime.choose(RuntimeSettings(device=settings["runtime.device"], engine="torch", precision="fp32")),
    )


@pytest.fixture(scope="session")
def squares(tmp_path_factory):
    return tiny.make_dataset(tmp_path_factory.mktemp("squares"), list(tiny.COLOURS))


@pytest.fixture(scope="session")
def taught(tmp_path_factory, settings, squares):
    """A model folder with the task "warm". Tests that change it take `model`."""
    path = tmp_path_factory.mktemp("taught") / "model"
    Model(path, settings).learn(squares, name="warm", classes=["red", "yellow"])
    return path


@pytest.fixture
def own_logging(monkeypatch):
    """Undoes what the command line's `main` sets."""
    for setting, value in (("handlers", []), ("propagate", True)):
        monkeypatch.setattr(logging.getLogger("det_lynx"), setting, value)


@pytest.fixture
def lynx(capsys, monkeypatch, tmp_path, own_logging):
    """Runs a command in an empty folder, and returns its exit value and what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stopped:
            main(list(map(str, arguments)))
        return stopped.value.code, capsys.readouterr().out

    return run


@pytest.fixture
def model(tmp_path, taught, settings):
    return Model(shutil.copytree(taught, tmp_path / "model"), settings)


@pytest.fixture(scope="session")
def vit(tmp_path_factory):
    return tiny.make_vit(tmp_path_factory.mktemp("base") / "vit")


@pytest.fixture(scope="session")
def detectron2():
    """Skips only where conda never installed it. One that is there and does not import is a failure."""
    if any(Path(sys.prefix).glob("conda-meta/detectron2-*.json")):
        return importlib.import_module("detectron2.modeling")
    return pytest.importorskip("detectron2.modeling")


@pytest.fixture(scope="session")
def rcnn_settings(settings, vit, detectron2):
    network = {"network.size": 96, "network.channels": 16, "network.head_width": 32, "network.proposals": 24}
    return (
        settings
        | network
        | {
            "base": str(vit),
            "adapter.mixing": 32,
            "train.steps": 150,
            "train.batch_size": 2,
            "train.body_rate": 6e-3,
            "train.mixing_rate": 0.02,
        }
    )


@pytest.fixture(scope="session")
def colours(tmp_path_factory):
    """Class folders of noisy, plain pictures."""
    root, random = tmp_path_factory.mktemp("colours"), np.random.default_rng(0)
    for split, count in (("train", 6), ("test", 4)):
        for name, colour in tiny.COLOURS.items():
            (root / split / name).mkdir(parents=True)
            for index in range(count):
                pixels = colour + random.normal(0, 20, 3) + random.normal(0, 20, (20, 24, 3))
                Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
                    root / split / name / f"{split}{index}.png"
                )
    return root


@pytest.fixture(scope="session")
def resnet(tmp_path_factory):
    import timm
    import torch
    from safetensors.torch import save_file

    folder, shape = tmp_path_factory.mktemp("resnet"), {"layers": [1, 1, 1, 1], "channels": [4, 4, 8, 8]}
    config = {
        "architecture": "resnet50",
        "model_args": shape,
        "num_classes": 0,
        "pretrained_cfg": {"mean": [0.5, 0.45, 0.4], "std": [0.27, 0.26, 0.28]},
    }
    (folder / "config.json").write_text(json.dumps(config))
    torch.manual_seed(0)
    model = timm.create_model("resnet50", num_classes=0, zero_init_last=False, **shape)
    save_file(model.state_dict(), folder / "model.safetensors")
    return folder
