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
from det_lynx.classification.dual_prompt import attend
from det_lynx.classification.inflora import directions_to_remember, remembered
from det_lynx.classification.running_sums import PENALTIES, Sums
from det_lynx.classification.sd_lora import DecoupledLinear
from det_lynx.classification.summed import Planner, SummedLinear, layers_of
from det_lynx.classifier_config import ClassifyConfig, PlanSettings
from det_lynx.config import AdapterSettings
from det_lynx.config_files import load_config
from det_lynx.data.media.images import load_image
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

    def loss_at(perturbation):
        layer.perturbation = perturbation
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


def test_inflora_leaves_what_earlier_tasks_read_alone(vit, colours, tmp_path):
    method, files = two_tasks(vit, colours, tmp_path, method="inflora")
    before, after = (layers_of(method.trained(files[:count])) for count in (1, 2))
    for name in before:
        block = name.removeprefix("adapted.").rpartition(".")[0]
        old, change = remembered(files[:1], block, 32).float(), after[name].weight - before[name].weight
        assert len(old) and (change @ old.T).norm() < 2e-3 * change.norm()
        both = remembered(files, block, 32)
        torch.testing.assert_close(both @ both.T, torch.eye(len(both)).double(), atol=1e-5, rtol=0)


def test_inflora_starts_from_the_main_directions_of_its_inputs(vit, colours, tmp_path):
    _, (first, _) = two_tasks(vit, colours, tmp_path, method="inflora", **{"runtime.precision": "fp32"})
    backbone = backbone_of(vit, method="inflora")
    paths = [path for name in first.info.classes for path in (colours / "train" / name).iterdir()]
    views = [backbone.identity.preprocessing.pixels(load_image(path)) for path in paths]
    tokens = torch.cat([one["inputs"] for one in backbone.trunk(views, ["inputs"])]).float()
    main = torch.linalg.svd(backbone.network.stages[0].norm(tokens)).Vh[:8]
    down = torch.tensor(first.tensors["adapted.stages.0.attn.qkv.v.down"]).float()
    torch.testing.assert_close((3**0.5 * down @ main.T).abs(), torch.eye(8), atol=0.01, rtol=0)


@pytest.mark.parametrize(("energy", "axes"), [(0.5, []), (0.8, [2]), (0.97, [2, 0])])
def test_inflora_remembers_the_fewest_directions_that_reach_the_energy(energy, axes):
    """The squares are 4, 16, 9 and 0 of 29, and the second direction is remembered already."""
    moment, free = torch.diag(torch.tensor([2.0, 4, 3, 0])), torch.diag(torch.tensor([1.0, 0, 1, 1]))
    assert directions_to_remember(moment, free, energy).abs().argmax(dim=1).tolist() == axes


def test_sd_lora_rescales_earlier_directions_and_never_turns_them(vit, colours, tmp_path):
    method, files = two_tasks(vit, colours, tmp_path, method="sd_lora")
    old, new = files[1].tensors["adapted.magnitudes"].tolist()
    assert min(abs(old - 0.8), abs(new - 0.8)) > 0.005
    layers = [
        one
        for one in method.trained(files).named_modules(prefix="adapted")
        if isinstance(one[1], DecoupledLinear)
    ]
    assert [name[-1] for name, _ in layers] == list("qvqv")
    for name, layer in layers:
        ups, downs = (
            [torch.tensor(one.tensors[f"{name}.{part}"]).float() for one in files] for part in ("up", "down")
        )
        expected = old * ups[0] @ downs[0] / (ups[0].norm() * downs[0].norm()) + new * ups[1] @ downs[1]
        torch.testing.assert_close((layer(torch.eye(32)) - layer.frozen(torch.eye(32))).T, expected)


def test_l2p_trains_only_the_prompts_and_keys_that_an_image_chooses(vit):
    pool = method_on(backbone_of(vit, method="l2p")).trainable()
    pool.keys.data = torch.eye(10, 32)
    inputs, queries = torch.randn(2, 5, 32), torch.zeros(2, 32)
    queries[0, [1, 3, 5, 7]], queries[1, [0, 2, 4, 6]] = 1, 1
    vectors = pool(inputs, queries)
    torch.testing.assert_close(vectors[:1], pool(inputs[:1], queries[:1]))  # the batch has no say
    tokens = pool.stages(torch.cat([*pool.prompts[[1, 3, 5, 7]], inputs[0]])[None])
    torch.testing.assert_close(vectors[0], tokens[0, :40].mean(dim=0))
    (vectors[0, 0] + pool.penalty(inputs[:1], queries[:1])).backward()
    for learned in pool.learned().values():
        assert learned.grad.flatten(1).any(dim=1).nonzero()[:, 0].tolist() == [1, 3, 5, 7]


def test_l2ps_tasks_go_on_with_one_pool(vit, colours, tmp_path):
    method, files = two_tasks(vit, colours, tmp_path, method="l2p")
    assert np.array_equal(method.trainable(files[:1]).prompts.detach(), files[0].tensors["adapted.prompts"])
    assert np.array_equal(method.trained(files).prompts.detach(), files[1].tensors["adapted.prompts"])
    assert not np.array_equal(*(one.tensors["adapted.prompts"] for one in files))


def test_dual_prompt_gives_an_image_its_own_tasks_expert_and_the_latest_general_prompt(
    vit, colours, tmp_path
):
    method, files = two_tasks(vit, colours, tmp_path, method="dual_prompt")
    backbone, final = backbone_of(vit, method="dual_prompt"), method.trained(files)
    assert not np.array_equal(*(one.tensors["adapted.general"] for one in files))
    for file in files:
        alone = method.trained([file])
        alone.general.data = torch.tensor(files[1].tensors["adapted.general"]).float()
        inputs, queries = torch.randn(1, 5, 32), alone.key.detach()[None]
        torch.testing.assert_close(final(inputs, queries), alone(inputs, queries))
        paths = [path for name in file.info.classes for path in (colours / "train" / name).iterdir()]
        views = [backbone.identity.preprocessing.pixels(load_image(path)) for path in paths]
        mean = F.normalize(torch.stack([one["frozen"] for one in backbone.trunk(views, ["frozen"])])).mean(
            dim=0
        )
        assert F.cosine_similarity(alone.key, mean, dim=0) > 0.9
    assert not torch.allclose(final(inputs, queries), final(inputs, final.other_keys[0][None]), atol=1e-3)


def test_a_prefix_acts_as_further_tokens_that_are_only_looked_at(vit):
    stage, tokens = backbone_of(vit).network.stages[0], torch.randn(2, 8, 32)
    _, keys, values = stage.attn.qkv(stage.norm(tokens[:, :3])).chunk(3, dim=-1)
    prefixed = attend(stage, tokens[:, 3:], torch.stack([keys, values], dim=1))
    torch.testing.assert_close(prefixed, stage(tokens)[:, 3:])
