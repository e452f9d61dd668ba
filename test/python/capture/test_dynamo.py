"""Braze as a back end of `torch.compile`."""

import copy
import math
import subprocess
import sys

import pytest
import torch
from agreement import DEVICE, sample
from torch import nn

import braze


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()


def through_braze(model, **options):
    return torch.compile(
        model, backend="braze", options={"device": DEVICE, "fallback": False, **options}
    )


def test_it_is_found_without_an_import():
    code = "import torch; print(torch.compile(lambda x: x + 1, backend='braze')(torch.ones(1)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "tensor([2.])\n"


def test_graph_breaks_new_sizes_and_new_weights():
    layer = nn.Linear(4, 3).requires_grad_(False)

    def model(x, scale):
        y = layer(x).relu()
        if y.sum().item() > 1:
            y = y * scale
        return y.flatten() / x.size(0)

    compiled = through_braze(model)
    for rows in (2, 3, 7):
        x = sample(rows, 4)
        torch.testing.assert_close(compiled(x, rows), model(x, rows))
        layer.weight.data.mul_(1.5)


def test_results_have_the_strides_and_the_aliases_of_eager():
    def model(x):
        x.mul_(2)
        y = x.t() + 1
        return y, y[1:], x[0]

    ours = sample(3, 4)
    theirs = ours.clone()
    actual, expected = through_braze(model)(ours), model(theirs)
    for results in (actual, expected):
        results[1].zero_()
        results[2].zero_()
    torch.testing.assert_close((*actual, ours), (*expected, theirs), check_stride=True)


def test_gradients_under_autograd():
    theirs = nn.Sequential(
        nn.Conv2d(2, 4, 3, 2, 1),
        nn.BatchNorm2d(4),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.GroupNorm(2, 4),
        nn.Flatten(2),
        nn.TransformerEncoderLayer(4, 2, 8, dropout=0.0, batch_first=True),
    )
    ours, x, direction = copy.deepcopy(theirs), sample(3, 2, 8, 8), sample(3, 4, 4)
    for model in (through_braze(ours), theirs):
        (model(x) * direction).sum().backward()
    gradients = [[p.grad for p in model.parameters()] for model in (ours, theirs)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


def test_what_is_unsupported_falls_back_with_a_warning():
    def model(x):
        return torch.linalg.eigvals(x + 1).abs() * 2

    x = sample(3, 3)
    with pytest.raises(braze.UnsupportedOpError):
        through_braze(model)(x)
    with pytest.warns(UserWarning, match="eig"):
        torch.testing.assert_close(torch.compile(model, backend="braze")(x), model(x))


def test_channels_last_inputs():
    def model(x):
        return nn.functional.adaptive_avg_pool2d(x, 1).flatten(1) * 2, x + 1

    x = sample(2, 3, 4, 4).to(memory_format=torch.channels_last)
    torch.testing.assert_close(through_braze(model)(x), model(x), check_stride=True)


def test_pythons_arithmetic_on_dynamic_sizes():
    def model(x, y):
        n, m = len(x), len(y)
        whole = sum([n, m, n]) + n**2 // m + max(n, m) % 3 + abs(n - m) + (n << 1) + (n & m)
        real = math.sqrt(n) + math.ceil(n / m) + round(n / 2) + int(m * 0.7) + n**-0.5
        return torch.cat([x, y, x])[: -(-n // 2)] * whole + real, x.new_ones(n + m + n)

    compiled = torch.compile(model, backend="braze", dynamic=True, options={"fallback": False})
    for sizes in ((3, 4), (7, 2), (5, 9)):
        x, y = map(sample, sizes)
        torch.testing.assert_close(compiled(x, y), model(x, y))
