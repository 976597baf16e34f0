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
from det_lynx.hardware import Runtime
from det_lynx.proposers.bases import open_proposer
from det_lynx.proposers.owlvit.checkpoint import TEXT_DEFAULTS, VISION_DEFAULTS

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


def neutral(proposer, *overrides):
    config = load_config(LearnConfig, ["head.loss=focal", "head.scout=false", *overrides])
    values = proposer.finish(proposer.trainer(PROMPTS, config), len(PROMPTS), config)
    values |= {name: 0 * value for name, value in values.items() if name.endswith("gains")}
    return proposer.stored_tail(len(PROMPTS), config, values)


@torch.no_grad()
def predict(proposer, tail):
    return tail.propose(proposer.trunk([proposer.identity.preprocessing.pixels(IMAGE)], tail.needs)[0])


def assert_like(proposals, boxes, logits, tolerance):
    patches = torch.cdist(proposals.boxes, boxes).argmin(dim=1)
    assert len(patches.unique()) == len(patches)
    torch.testing.assert_close(proposals.boxes, boxes[patches], atol=tolerance, rtol=0)
    torch.testing.assert_close(proposals.scores.logit(), logits[patches], atol=10 * tolerance, rtol=0)


@pytest.mark.parametrize("scout", [False, True])
@pytest.mark.parametrize("layers", ["mlp", "all"])
@pytest.mark.parametrize("blocks", [0, 1, 2])
def test_a_neutral_adapter_gives_transformers_outputs(base, proposer, blocks, layers, scout):
    tail = neutral(proposer, f"adapter.blocks={blocks}", f"adapter.layers={layers}", f"head.scout={scout}")
    prediction = predict(proposer, tail)
    assert len(prediction.boxes) < 36 if scout else len(prediction.boxes) == 36
    assert_like(prediction, *reference(base), tolerance=1e-3)


def test_the_real_base_with_the_default_runtime_gives_transformers_outputs():
    proposer = open_proposer(LearnConfig(), Runtime.choose(RuntimeSettings(precision="fp32")))
    assert PUBLISHED_WEIGHTS[proposer.identity.fingerprint] == proposer.identity.weights
    expected = reference(proposer.identity.name, proposer.identity.revision)
    for tail in (proposer.zero_shot_tail(PROMPTS, truncate=False), neutral(proposer)):
        prediction = predict(proposer, tail)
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
def test_other_runtimes_agree_within_a_tolerance(base, proposer, engine, precision, tolerance):
    runtime = replace(proposer.runtime, engine=engine, precision=precision)
    # The second proposer finds the compiled model in the cache.
    first, second = (
        predict(other, neutral(other))
        for other in (open_proposer(LearnConfig(base=str(base)), runtime) for _ in "12")
    )
    assert_like(first, *reference(base), tolerance=tolerance)
    assert first.boxes.dtype == first.scores.dtype == torch.float32
    assert torch.equal(first.scores, second.scores)


def test_a_base_that_transformers_saved_again_is_the_same_base(
    base, proposer, taught, settings, squares, tmp_path
):
    from transformers import AutoTokenizer, OwlViTForObjectDetection, OwlViTImageProcessorPil, OwlViTProcessor

    OwlViTForObjectDetection.from_pretrained(base).save_pretrained(tmp_path)
    parts = (part.from_pretrained(base) for part in (OwlViTImageProcessorPil, AutoTokenizer))
    OwlViTProcessor(*parts).save_pretrained(tmp_path)
    saved = open_proposer(LearnConfig(base=str(tmp_path)), proposer.runtime)
    assert_like(predict(saved, neutral(saved)), *reference(base), tolerance=1e-3)
    assert saved.identity.fingerprint != proposer.identity.fingerprint
    found = (
        Model(taught, settings | {"base": str(one)}).predict(squares / "val") for one in (base, tmp_path)
    )
    assert tiny.same(*found)
    assert same_base(
        proposer.identity.model_copy(update={"weights": None}), saved.identity
    )  # as version 1 stored it


def test_settings_left_out_of_a_checkpoint_have_transformers_defaults(base, proposer, tmp_path):
    from transformers import OwlViTTextConfig, OwlViTVisionConfig

    assert VISION_DEFAULTS.items() <= OwlViTVisionConfig().to_dict().items()
    assert TEXT_DEFAULTS.items() <= OwlViTTextConfig().to_dict().items()
    path = shutil.copytree(base, tmp_path / "base") / "config.json"
    config = json.loads(path.read_text())

    def opened():
        path.write_text(json.dumps(config))
        return open_proposer(LearnConfig(base=str(path.parent)), proposer.runtime)

    del config["vision_config"]["layer_norm_eps"], config["vision_config"]["hidden_act"]
    assert same_base(opened().identity, proposer.identity)
    config["vision_config"]["hidden_act"] = "relu"
    with pytest.raises(LynxError, match="activation is relu"):
        opened()


def test_a_long_prompt_is_refused_unless_it_may_be_cut(proposer):
    with pytest.raises(LynxError, match="tokens, and the base reads 32"):
        proposer.zero_shot_tail(["very " * 20], truncate=False)
    assert predict(proposer, proposer.zero_shot_tail(["very " * 20], truncate=True)).scores.isfinite().all()


def test_more_blocks_than_the_base_has_are_refused(proposer):
    with pytest.raises(LynxError, match="only 2 blocks"):
        neutral(proposer, "adapter.blocks=3")


def test_a_folder_that_is_no_base_is_refused(tmp_path, proposer):
    (tmp_path / "model.safetensors").write_text("no")
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(LynxError, match="not a whole OWL-ViT checkpoint"):
        open_proposer(LearnConfig(base=str(tmp_path)), proposer.runtime)
