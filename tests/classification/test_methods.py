"""Each method's own arithmetic."""

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from torch import nn
from torchvision.transforms.functional import normalize, to_tensor

from det_lynx import Model
from det_lynx.adapters.adapt import Adapters, merged
from det_lynx.adapters.factors import Factors
from det_lynx.backbones.hub import find_checkpoint
from det_lynx.backbones.vit import Vit
from det_lynx.classification.backbone import Backbone
from det_lynx.classification.classifier import method_on
from det_lynx.classification.running_sums import PENALTIES, Sums
from det_lynx.classification.summed import Planner, SummedLinear, layers_of
from det_lynx.classifier_config import ClassifyConfig, PlanSettings
from det_lynx.config import AdapterSettings
from det_lynx.config_files import load_config
from det_lynx.evaluation.accuracy import accuracy_figures, mark
from det_lynx.hardware import Runtime
from det_lynx.store.model_folder import ModelFolder
from det_lynx.training.processes import Processes

RUNTIME = Runtime(torch.device("cpu"), "fp32", "torch")


def backbone_of(base, **given):
    config = load_config(ClassifyConfig, {"output": "unused", "adapter.blocks": 2} | given)
    return Backbone(find_checkpoint(str(base)), 32, config.settings, RUNTIME)


def two_tasks(vit, colours, output, **given):
    small = {"base": str(vit), "size": 32, "adapter.blocks": 2, "adapter.rank": 8, "runtime.engine": "torch"}
    short = {"train.epochs": 8, "train.batch_size": 6, "train.head_rate": 0.02, "train.rate": 0.02}
    data = {"data.root": colours, "data.tasks": 2, "output": output}
    Model.classify("cifar100_10task.yaml", small | short | data | given)
    folder = ModelFolder(output / "model")
    backbone = Backbone(find_checkpoint(str(vit)), 32, folder.classifier(), RUNTIME)
    return method_on(backbone), list(map(folder.read, folder.names()))


@pytest.mark.parametrize("select", [True, False])
def test_plans_bases_never_overlap_and_a_task_changes_only_its_own_columns(vit, colours, tmp_path, select):
    plan, files = two_tasks(vit, colours, tmp_path, method="plan", **{"plan.select": select})
    stages = [layers_of(plan.trainable(files[:count])) for count in range(3)]
    assert [name.rpartition(".")[2] for name in stages[0]] == ["k", "v", "k", "v"]
    for name in stages[0]:
        owned = [file.tensors[f"{name}.columns"] for file in files] + [files[-1].tensors[f"{name}.next"]]
        assert len(np.unique(owned)) == 3 * 8
        for before, after, columns in zip(stages, stages[1:], owned, strict=False):
            changed = (before[name].weight != after[name].weight).any(dim=0).nonzero()[:, 0]
            assert changed.tolist() == sorted(columns)


@pytest.fixture
def planned():
    """A layer whose present task owns columns 0 and 1, and a loss to which 4 and 7 hardly matter."""
    torch.manual_seed(0)
    layer = SummedLinear(nn.Linear(9, 5).double())
    layer.merge(torch.randn(5, 1).double(), torch.eye(9)[2:3].double())
    layer.begin(torch.eye(9)[:2].double())
    inputs, labels = torch.randn(20, 9).double(), torch.randint(5, (20,))
    inputs[:, [1, 2, 4, 7]] *= 1e-3
    planner = Planner([layer], PlanSettings(), 3, Processes(RUNTIME))
    return layer, planner, lambda: F.cross_entropy(layer(inputs), labels)


def test_plans_perturbation_is_the_first_order_worst_case(planned):
    layer, planner, entropy = planned
    [worst] = planner.worst_perturbations(entropy)
    assert worst.norm().item() == pytest.approx(0.01)
    assert not worst[:, :3].any()

    def loss_at(nudge):
        layer.nudge = nudge
        return entropy().item()

    for spread in (0.3, 1, 100):
        for _ in range(50):
            other = (worst + spread * 0.01 * torch.randn(5, 9) / 5) * layer.free_columns()
            assert loss_at(0.01 * other / other.norm()) < loss_at(worst)
    assert planner.loss(entropy, 0).item() == loss_at(worst) > loss_at(0.0)


def test_plan_hands_on_the_free_columns_that_matter_least(planned):
    _, planner, entropy = planned
    for step in range(3):
        planner.loss(entropy, step)
    assert sorted(planner.next_columns(2)[0].tolist()) == [4, 7]


def test_o_lora_keeps_tasks_further_apart_than_inc_lora(vit, colours, tmp_path):
    def overlap(method):
        _, (first, second) = two_tasks(vit, colours, tmp_path / method, method=method)
        downs = [name for name in first.tensors if name.endswith("down")]
        return sum(np.square(first.tensors[name] @ second.tensors[name].T).sum() for name in downs)

    assert overlap("o_lora") < overlap("inc_lora") / 3


@settings(derandomize=True, max_examples=20, deadline=None)
@given(images=st.integers(6, 40), width=st.integers(2, 20), seed=st.integers(0, 99))
def test_sums_of_tasks_give_the_ridge_of_all_their_images(images, width, seed):
    torch.manual_seed(seed)
    labels = torch.arange(images) % 5
    vectors = F.normalize(torch.randn(5, width)[labels] + torch.randn(images, width))
    first = labels < 2
    parts = Sums.of(vectors[first], labels[first], 2), Sums.of(vectors[~first], labels[~first] - 2, 3)

    x, y, fits = vectors.double().numpy(), F.one_hot(labels).numpy(), {}
    for penalty in (PENALTIES * images / width).tolist():
        fit = Ridge(penalty, fit_intercept=False).fit(x, y).predict(x)
        freedom = np.trace(x @ np.linalg.solve(x.T @ x + penalty * np.eye(width), x.T))
        fits[np.square(fit - y).sum() / (images - freedom) ** 2] = fit
    np.testing.assert_allclose(Sums.join(parts).ridge()(vectors), fits[min(fits)], atol=1e-4)


def test_accuracy_figures_by_hand():
    tasks = {"one": ["a", "b"], "two": ["c"]}
    early = mark(np.array([[1, 0], [0, 1]]), ["a", "b"], {"one": tasks["one"]})
    late = mark(np.array([[2, 1, 3], [0, 2, 1], [0, 0, 1], [1, 0, 0], [0, 0, 1]]), list("abccc"), tasks)
    free, aware = (accuracy_figures(stages) for stages in zip(early, late, strict=True))
    assert (free["accuracy"], free["aaa"], free["forgetting"]["mean"]) == (60, 80, 50)
    assert (aware["accuracy"], aware["forgetting"]["mean"]) == (100, 0)


@pytest.mark.parametrize("name", ["vit", "resnet"])
def test_neutral_adapters_give_timms_features(name, request):
    base = request.getfixturevalue(name)
    backbone, pixels = backbone_of(base), np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    encoder, network = backbone.encoder(), backbone.network
    assert len(encoder.learned()) == 2 * (12 if name == "vit" else 8)  # gains and mixing, for two blocks
    for parameter in encoder.learned().values():
        parameter.data.zero_()
    [features] = backbone.trunk([pixels], ["frozen"])
    theirs = timm.create_model(
        f"local-dir:{base}", pretrained=True, **({"img_size": 32} if name == "vit" else {})
    )
    mean, std = (theirs.pretrained_cfg[key] for key in ("mean", "std"))
    expected = theirs.eval()(normalize(to_tensor(pixels), mean, std)[None])
    for ours in (encoder(features["inputs"][None]), features["frozen"][None]):
        torch.testing.assert_close(ours[:, : network.width], expected, atol=5e-3, rtol=5e-3)


@pytest.mark.parametrize("method", ["ridge", "lynx_ridge"])
def test_the_ridge_reads_the_patches_that_enter_the_last_block(vit, method):
    pixels = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    backbone = backbone_of(vit, method=method, **{"ridge.patch_blocks": 1})
    token, patch = backbone.trunk([pixels], ["frozen"])[0]["frozen"].chunk(2)
    theirs = timm.create_model(f"local-dir:{vit}", pretrained=True, img_size=32).eval()
    inputs = backbone.network.normalise(torch.tensor(pixels)[None])
    [grid] = theirs.forward_intermediates(inputs, [-2], norm=True, intermediates_only=True)
    expected = 0.6 * token.norm() * F.normalize(grid.mean(dim=(2, 3)))[0]
    torch.testing.assert_close(patch, expected, atol=5e-3, rtol=5e-3)


def test_merged_weights_give_the_adapters_outputs():
    torch.manual_seed(0)
    frozen = nn.Sequential(nn.Linear(6, 9), nn.Linear(9, 5, bias=False)).requires_grad_(False)
    adapted, inputs = Adapters().adapt(frozen, AdapterSettings(mixing=3)), torch.randn(4, 6)
    for parameter in adapted.parameters():
        parameter.data.normal_()
    assert all(type(layer) is nn.Linear for layer in merged(adapted))
    torch.testing.assert_close(merged(adapted)(inputs), adapted(inputs))


@pytest.mark.parametrize(("layers", "count"), [("all", 55_296), ("mlp", 18_432), ("attention", 36_864)])
def test_vit_b_16_has_the_counted_spectral_values(monkeypatch, layers, count):
    """Only shapes count, so the weights are neither loaded nor factorised."""
    with torch.device("meta"):
        shapes = timm.create_model("vit_base_patch16_224", num_classes=0)
    monkeypatch.setattr("det_lynx.backbones.vit.load_timm", lambda *_, **__: shapes)
    monkeypatch.setattr(
        "det_lynx.adapters.adapt.factorise", lambda weight: Factors(*torch.linalg.svd(weight, False))
    )
    adapter = load_config(
        ClassifyConfig, {"method": "lynx", "adapter.layers": layers}, file="cifar100_10task"
    ).adapter
    end = Vit(None, 224).end(adapter, lambda stage: Adapters().adapt(stage, adapter))
    assert sum(one.numel() for one in end.parameters() if one.requires_grad) == count
