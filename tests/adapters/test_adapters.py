import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from det_lynx.adapters.adapt import Adapters
from det_lynx.adapters.factors import factorise
from det_lynx.adapters.layers import SpectralLinear
from det_lynx.config import AdapterSettings


@settings(derandomize=True, max_examples=20, deadline=None)
@given(rows=st.integers(1, 12), columns=st.integers(1, 12), mixing=st.integers(0, 14))
def test_spectral_layer_and_its_gradient_match_the_formula(rows, columns, mixing):
    torch.manual_seed(0)
    frozen, inputs, probe = nn.Linear(columns, rows), torch.randn(5, columns), torch.randn(5, rows)
    layer = SpectralLinear(factorise(frozen.weight), frozen.bias, mixing)
    for parameter in layer.parameters():
        parameter.data.normal_()

    u, sigma, vt = torch.linalg.svd(frozen.weight.detach().double(), full_matrices=False)
    signs = torch.stack([row[row.abs().argmax()].sign() for row in vt])
    s = layer.gains.double().sigmoid()
    core = torch.diag(sigma * s * sigma.sum() / (s * sigma).sum())
    if size := min(mixing, len(sigma)):
        core[:size, :size] += layer.mixing * torch.outer(sigma, sigma)[:size, :size].sqrt()
    expected = inputs.double() @ (u * signs @ core @ (vt * signs[:, None])).T + frozen.bias.detach()

    actual = layer(inputs)
    torch.testing.assert_close(actual, expected.float(), atol=1e-4, rtol=1e-4)
    ours, direct = (
        torch.autograd.grad((out * probe).sum(), list(layer.parameters())) for out in (actual, expected)
    )
    torch.testing.assert_close(ours, direct, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(layer.singular_values().sum(), sigma.sum().float())


def test_cached_factors_are_those_of_their_own_matrix():
    weight = torch.randn(6, 4)
    for matrix in (weight, weight.reshape(4, 6), weight, -weight):
        left, values, right = factorise(matrix)
        torch.testing.assert_close(left * values @ right, matrix)


@pytest.fixture(params=["spectral", "lora", "full"])
def pair(request):
    torch.manual_seed(0)
    frozen = nn.Sequential(nn.Linear(6, 9), nn.LayerNorm(9), nn.Sequential(nn.Linear(9, 5), nn.Linear(5, 2)))
    frozen.requires_grad_(False)
    kind = AdapterSettings(kind=request.param, mixing=3)
    return frozen, Adapters().adapt(frozen, kind)


def test_a_neutral_adapter_changes_nothing(pair):
    frozen, adapted = pair
    for name, parameter in adapted.named_parameters():
        if name.endswith("gains"):
            parameter.data.zero_()
    inputs = torch.randn(7, 6)
    torch.testing.assert_close(adapted(inputs), frozen(inputs))


def test_an_adapter_learns_and_leaves_the_frozen_module_alone(pair):
    frozen, adapted = pair
    inputs, wanted = torch.randn(7, 6), torch.randn(7, 2)
    before = frozen(inputs)
    optimizer = torch.optim.Adam([one for one in adapted.parameters() if one.requires_grad], 0.05)
    for _ in range(50):
        optimizer.zero_grad()
        (adapted(inputs) - wanted).square().mean().backward()
        optimizer.step()
    assert (adapted(inputs) - wanted).square().mean() < 0.9 * (before - wanted).square().mean()
    assert torch.equal(frozen(inputs), before)
    assert adapted[2][1].weight is frozen[2][1].weight
