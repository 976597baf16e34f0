import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import tiny
import torch
from torchvision.ops import box_convert

from det_lynx import LynxError, Model
from det_lynx.backbones.hub import PUBLISHED_WEIGHTS, same_base
from det_lynx.config import LearnConfig, RuntimeSettings
from det_lynx.config_files import load_config
from det_lynx.detectors.bases import open_detector
from det_lynx.detectors.owlvit.checkpoint import TEXT_DEFAULTS, VISION_DEFAULTS
from det_lynx.hardware import Runtime

PROMPTS = ["a photo of a cat", "a photo of a café table"]
IMAGE = tiny.draw_scene(["red", "blue"], np.random.default_rng(0), cell=21)[0].crop((0, 0, 126, 90))


def reference(base, revision=None):
    """Boxes and logits from transformers' own processor and model."""
    from transformers import AutoTokenizer, OwlViTForObjectDetection, OwlViTImageProcessorPil

    model, tokenizer, processor = (
        part.from_pretrained(base, revision=revision)
        for part in (OwlViTForObjectDetection, AutoTokenizer, OwlViTImageProcessorPil)
    )
    with torch.no_grad():
        outputs = model(
            **tokenizer(PROMPTS, padding=True, return_tensors="pt"), **processor(IMAGE, return_tensors="pt")
        )
    return box_convert(outputs.pred_boxes[0], "cxcywh", "xyxy"), outputs.logits[0]


def neutral(detector, *overrides):
    config = load_config(LearnConfig, ["head.loss=focal", "head.scout=false", *overrides])
    values = detector.new_tail(PROMPTS, config).values()
    values |= {name: 0 * value for name, value in values.items() if name.endswith("gains")}
    return detector.stored_tail(len(PROMPTS), config, values)


@torch.no_grad()
def predict(detector, tail):
    return tail.predict(detector.trunk([detector.identity.preprocessing.pixels(IMAGE)], tail.needs)[0])


def assert_like(prediction, boxes, logits, tolerance):
    torch.testing.assert_close(prediction.boxes, boxes[prediction.patches], atol=tolerance, rtol=0)
    torch.testing.assert_close(
        prediction.scores.logit(), logits[prediction.patches], atol=10 * tolerance, rtol=0
    )


@pytest.mark.parametrize("scout", [False, True])
@pytest.mark.parametrize("layers", ["mlp", "all"])
@pytest.mark.parametrize("blocks", [0, 1, 2])
def test_a_neutral_adapter_gives_transformers_outputs(base, detector, blocks, layers, scout):
    tail = neutral(detector, f"adapter.blocks={blocks}", f"adapter.layers={layers}", f"head.scout={scout}")
    prediction = predict(detector, tail)
    assert len(prediction.boxes) < 36 if scout else len(prediction.boxes) == 36
    assert_like(prediction, *reference(base), tolerance=1e-3)


def test_the_real_base_with_the_default_runtime_gives_transformers_outputs():
    detector = open_detector(LearnConfig(), Runtime.choose(RuntimeSettings(precision="fp32")))
    assert PUBLISHED_WEIGHTS[detector.identity.fingerprint] == detector.identity.weights
    expected = reference(detector.identity.name, detector.identity.revision)
    for tail in (detector.prompt_tail(PROMPTS, truncate=False), neutral(detector)):
        prediction = predict(detector, tail)
        assert_like(type(prediction)(*(part.cpu() for part in prediction)), *expected, tolerance=5e-3)


@pytest.mark.parametrize(
    ("engine", "precision", "tolerance"),
    [
        ("openvino", "fp32", 1e-3),
        ("torch", "bf16", 3e-2),
        ("openvino", "bf16", 3e-2),
        ("onnxruntime", "int8", 3e-2),
    ],
)
def test_other_runtimes_agree_within_a_tolerance(base, detector, engine, precision, tolerance):
    runtime = replace(detector.runtime, engine=engine, precision=precision)
    # The second detector finds the compiled model in the cache.
    first, second = (
        predict(other, neutral(other))
        for other in (open_detector(LearnConfig(base=str(base)), runtime) for _ in "12")
    )
    assert_like(first, *reference(base), tolerance=tolerance)
    assert first.boxes.dtype == first.scores.dtype == torch.float32
    assert torch.equal(first.scores, second.scores)


def test_a_base_that_transformers_saved_again_is_the_same_base(
    base, detector, taught, settings, squares, tmp_path
):
    from transformers import AutoTokenizer, OwlViTForObjectDetection, OwlViTImageProcessorPil, OwlViTProcessor

    OwlViTForObjectDetection.from_pretrained(base).save_pretrained(tmp_path)
    parts = (part.from_pretrained(base) for part in (OwlViTImageProcessorPil, AutoTokenizer))
    OwlViTProcessor(*parts).save_pretrained(tmp_path)
    saved = open_detector(LearnConfig(base=str(tmp_path)), detector.runtime)
    assert_like(predict(saved, neutral(saved)), *reference(base), tolerance=1e-3)
    assert saved.identity.fingerprint != detector.identity.fingerprint
    found = (
        Model(taught, settings | {"base": str(one)}).predict(squares / "val") for one in (base, tmp_path)
    )
    assert tiny.same(*found)
    assert same_base(
        detector.identity.model_copy(update={"weights": None}), saved.identity
    )  # as version 1 stored it


def test_settings_left_out_of_a_checkpoint_have_transformers_defaults(base, detector, tmp_path):
    from transformers import OwlViTTextConfig, OwlViTVisionConfig

    assert VISION_DEFAULTS.items() <= OwlViTVisionConfig().to_dict().items()
    assert TEXT_DEFAULTS.items() <= OwlViTTextConfig().to_dict().items()
    path = shutil.copytree(base, tmp_path / "base") / "config.json"
    config = json.loads(path.read_text())

    def opened():
        path.write_text(json.dumps(config))
        return open_detector(LearnConfig(base=str(path.parent)), detector.runtime)

    del config["vision_config"]["layer_norm_eps"], config["vision_config"]["hidden_act"]
    assert same_base(opened().identity, detector.identity)
    config["vision_config"]["hidden_act"] = "relu"
    with pytest.raises(LynxError, match="activation is relu"):
        opened()


def test_a_long_prompt_is_refused_unless_it_may_be_cut(detector):
    with pytest.raises(LynxError, match="tokens, and the base reads 32"):
        detector.prompt_tail(["very " * 20], truncate=False)
    assert predict(detector, detector.prompt_tail(["very " * 20], truncate=True)).scores.isfinite().all()


def test_more_blocks_than_the_base_has_are_refused(detector):
    with pytest.raises(LynxError, match="only 2 blocks"):
        neutral(detector, "adapter.blocks=3")


def test_a_folder_that_is_no_base_is_refused(tmp_path, detector):
    (tmp_path / "model.safetensors").write_text("no")
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(LynxError, match="not a whole OWL-ViT checkpoint"):
        open_detector(LearnConfig(base=str(tmp_path)), detector.runtime)
