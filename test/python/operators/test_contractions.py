"""Matrix products, convolutions, pooling, attention and recurrent layers."""

import random

import pytest
import torch
import torch.nn.functional as F
from agreement import FLOATS, NAN, agree, both_frontends, sample
from torch import nn

import braze

# The last runs AVX-512's tiles on whatever this machine has.
every_geometry = pytest.mark.parametrize("arch", ["native", "x86-64", "native:x86-64-v4"])


def whole_numbers(*shape):
    """Small enough that every sum is exact, in any order."""
    return torch.randint(-4, 5, shape).float()


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int64], ids=str)
def test_matmul_of_every_rank(dtype):
    shapes = [
        ((5,), (5,)),
        ((3, 5), (5,)),
        ((5,), (2, 5, 7)),
        ((2, 3, 5), (5, 7)),
        ((3, 5), (2, 5, 7)),
        ((2, 1, 3, 5), (4, 5, 7)),
        ((2, 3, 5), (1, 5, 7)),
        ((3, 0), (0, 2)),
        ((0, 3), (3, 2)),
    ]
    pairs = [(sample(*a, dtype=dtype), sample(*b, dtype=dtype)) for a, b in shapes]
    agree(lambda pairs: [a @ b for a, b in pairs], (pairs,))


def test_products_with_an_addend():
    def model(c, a, b):
        return (
            torch.addmm(c, a[0], b[0], beta=0.5, alpha=2),
            torch.addmm(c * NAN, a[0], b[0], beta=0),
            torch.baddbmm(c, a, b),
            torch.addmv(c, b[0].t(), a[0, 0]),
        )

    agree(model, (sample(7), sample(2, 3, 5), sample(2, 5, 7)))


@every_geometry
def test_matmul_at_awkward_sizes(arch):
    generator = random.Random(0)
    sizes = [1, 2, 3, 6, 7, 16, 17, 33, 64, 97, 301]
    triples = [[generator.choice(sizes) for _ in range(3)] for _ in range(16)]
    pairs = [(whole_numbers(m, k), whole_numbers(n, k)) for m, k, n in triples]
    agree(lambda pairs: [(a @ b.t() + b[:, 0]).relu() for a, b in pairs], (pairs,), arch=arch)


@every_geometry
def test_convolution_at_awkward_sizes(arch):
    generator = random.Random(1)
    cases, settings = [], []
    for _ in range(18):
        rank, groups = generator.choice([1, 2, 2, 2, 3]), generator.choice([1, 1, 2, 9])
        channels, features = generator.choice([1, 3, 10]), generator.choice([1, 2, 5, 19])

        def each(*choices, rank=rank):
            return [generator.choice(choices) for _ in range(rank)]

        image = whole_numbers(generator.choice([1, 2]), channels * groups, *each(9, 10, 13))
        weight = whole_numbers(features * groups, channels, *each(1, 2, 3, 4))
        cases.append((image, weight, whole_numbers(features * groups)))
        settings.append((each(1, 1, 2, 3), each(0, 1, 2), each(1, 1, 2), groups))

    def model(cases):
        return [
            getattr(F, f"conv{case[0].dim() - 2}d")(*case, *rest)
            for case, rest in zip(cases, settings, strict=True)
        ]

    agree(model, (cases,), arch=arch)


@both_frontends
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.Conv1d(4, 6, 4, padding="same", dilation=3), (2, 4, 17)),
        (nn.Conv2d(4, 6, 3, padding="valid").double(), (4, 7, 8)),
        (nn.ConvTranspose2d(4, 6, 3, stride=2, padding=1, output_padding=1), (2, 4, 5, 6)),
        (nn.ConvTranspose2d(4, 6, (2, 3), stride=(3, 1), dilation=2, groups=2), (1, 4, 5, 6)),
        (nn.ConvTranspose1d(3, 2, 2, stride=3, padding=3), (1, 3, 9)),
        (nn.MaxPool1d(3, 2, 1, ceil_mode=True), (2, 3, 10)),
        (nn.MaxPool2d((3, 2), (2, 1), (1, 0), dilation=2), (3, 11, 12)),
        (nn.MaxPool3d(2), (1, 2, 5, 6, 7)),
        (nn.AvgPool2d(3, 2, 1, ceil_mode=True), (2, 3, 10, 11)),
        (nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False), (2, 3, 10, 11)),
        (nn.AvgPool2d(2, divisor_override=3), (3, 5, 5)),
        (nn.AdaptiveAvgPool1d(4), (2, 3, 10)),
        (nn.AdaptiveAvgPool2d((3, 9)), (2, 3, 6, 7)),
        (nn.AdaptiveAvgPool2d(1), (2, 3, 6, 7)),
    ],
    ids=str,
)
def test_layers(layer, shape, frontend):
    dtype = next((p.dtype for p in layer.parameters()), torch.float32)
    agree(layer.eval(), (sample(*shape, dtype=dtype),), frontend=frontend)


def test_channels_stay_last_between_convolutions():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 8, 1)
            self.c = nn.Conv2d(12, 4, 1)

        def forward(self, x):
            y = F.max_pool2d(self.a(x).relu(), 2)
            y = F.pad(torch.cat([self.b(y) + y, y[:, 2:6]], 1), (1, 0, 0, 2))
            return self.c(y * y.mean((2, 3), keepdim=True)).amax(2)

    block, x = Block().eval(), sample(2, 3, 8, 10)
    agree(block, (x,))
    forward = braze.lower(block, (x,), to="legal").partition("@prepare")[0]
    outside_composites = [line for line in forward.splitlines() if line.startswith("    %")]
    assert sum("prim.transpose" in line for line in outside_composites) == 2


@pytest.mark.parametrize(
    "window",
    [(2,), (3, 2, 1), (2, 1, 1, 2), ((3, 2), (2, 3), (1, 0), (2, 1), True), (5, 2, 2)],
    ids=str,
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.int32], ids=str)
def test_max_pool_finds_the_first_maximum_or_the_last_nan(window, dtype):
    def draw(*shape):
        x = torch.randint(-1, 2, shape).to(dtype)
        if dtype.is_floating_point:
            x[:, 0], x[:, 1, ::3, 1::2] = -torch.inf, NAN
        return (x,)

    def pool(x):
        return F.max_pool2d(x, *window, return_indices=True)

    agree(pool, draw(2, 3, 9, 8))
    agree(pool, draw(2, 3, 9, 8), draw(2, 3, 6, 21), dynamic_shapes=({2: "h", 3: "w"},))


def test_max_pool_passes_nan_on():
    x = sample(1, 9, 4, 4)
    x[0, :, 1, 1] = NAN
    agree(lambda x: F.max_pool2d(x, 3, 2, 1), (x,))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_scaled_dot_product_attention(dtype):
    attend = F.scaled_dot_product_attention

    def model(q, k, v, mask, bias):
        return (
            attend(q, k, v, is_causal=True),
            attend(q, k, v, mask, scale=0.3),
            attend(q, k, v, bias),
            attend(q, k[:, :2], v[:, :2], enable_gqa=True),
        )

    q, k, v = (sample(2, 4, n, 8, dtype=dtype) for n in (5, 11, 11))
    mask = sample(2, 1, 5, 11, dtype=torch.bool)
    mask[0, 0, 2] = False
    agree(model, (q, k, v, mask, sample(5, 11, dtype=dtype)))


def test_the_fused_path_of_multi_head_attention():
    class SelfAttention(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = nn.MultiheadAttention(16, 4, batch_first=True)

        def forward(self, x, padding):
            return self.inner(x, x, x, key_padding_mask=padding)

    model = SelfAttention().eval().requires_grad_(False)
    args = sample(2, 5, 16), torch.arange(5) >= torch.tensor([[3], [5]])
    agree(model, args)
    traced = torch.jit.trace(model, args)
    agree(traced, args)


@both_frontends
@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("settings", "shape"),
    [
        ({}, (6, 2, 5)),
        ({"num_layers": 2, "bidirectional": True, "batch_first": True}, (3, 4, 5)),
        ({"bias": False, "proj_size": 3, "num_layers": 2}, (1, 2, 5)),
        ({}, (6, 5)),
    ],
    ids=str,
)
def test_lstm(settings, shape, frontend):
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = nn.LSTM(5, 7, **settings)

        def forward(self, x):
            _, state = self.lstm(x)
            return self.lstm(x, state)

    agree(Recurrent().eval(), (sample(*shape),), frontend=frontend)
