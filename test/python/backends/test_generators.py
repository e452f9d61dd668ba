"""Each tuned generator of the CPU against the general one, on random and awkward shapes."""

import ctypes
import mmap
import random
import sys

import pytest
import torch
from agreement import agree, sample
from torch import nn
from torch.nn import functional as F

import braze

EPILOGUES = [lambda y: y, torch.relu, F.silu, lambda y: (y * 2).flatten() + 1]


def awkward(most):
    return random.choice([1, random.randint(1, most), random.randint(most // 2, most)])


def product():
    batch = random.choice([(), (), (awkward(3),)])
    rows, depth, columns = awkward(70), random.choice([awkward(90), awkward(2100)]), awkward(90)
    right = sample(*batch, depth, columns) / depth**0.5
    return (lambda x: x @ right), sample(*batch, rows, depth), len(batch)


def convolution():
    groups, size = random.choice([1, 1, 2]), random.randint(1, 4)
    layer = nn.Conv2d(
        groups * awkward(20),
        groups * (4 + awkward(30)),
        size,
        random.randint(1, 2),
        size // 2,
        groups=groups,
    )
    return layer, sample(awkward(2), layer.in_channels, awkward(14), awkward(14)), 2


def winograd():
    features = random.choice([40 + awkward(30), 270])
    layer = nn.Conv2d(32 + awkward(20), features, 3, padding=(random.randint(0, 2), 1))
    return layer, sample(awkward(2), layer.in_channels, 12 + awkward(14), 12 + awkward(14)), 2


def winograd_in_one_kernel():
    layer = nn.Conv2d(16 + awkward(16), 16 + awkward(20), 3, padding=(random.randint(0, 2), 1))
    return layer, sample(awkward(2), layer.in_channels, 60 + awkward(14), 60 + awkward(14)), 2


def few_rows():
    depth, columns = awkward(300), 8 + awkward(300)
    is_transposed = random.random() < 0.5

    def multiply(x):
        right = x.t().contiguous().t() if is_transposed else x
        return x[:3, :1].expand(3, x.shape[0]).cos() @ right / depth

    return multiply, sample(depth, columns), 1


def few_columns():
    depth, columns = 128 + awkward(300), awkward(2)
    right = sample(depth, columns) / depth**0.5
    if random.random() < 0.5:
        return (lambda x: x.t() @ right), sample(depth, 16 + awkward(90)), 1
    return (lambda x: x @ right), sample(awkward(70), depth), 0


def planes():
    size = random.randint(1, 5)
    layer = nn.Conv2d(awkward(4), awkward(3), size, random.randint(1, 2), random.randint(0, 2))
    return layer, sample(awkward(2), layer.in_channels, 5 + awkward(9), 40 + awkward(40)), 2


def transposed_convolution():
    rank, groups, stride = random.randint(1, 3), random.choice([1, 1, 2]), random.randint(1, 4)
    size, dilation = random.randint(1, 5), random.choice([1, 1, 2])
    layer = getattr(nn, f"ConvTranspose{rank}d")(
        *(groups * awkward(9), groups * (8 + awkward(9)), size, stride),
        *(random.randint(0, size // 2), random.randrange(stride), groups, True, dilation),
    )
    return layer, sample(awkward(2), layer.in_channels, *(2 + awkward(6) for _ in range(rank))), 2


def narrow_groups():
    rank, groups, width = random.randint(1, 3), 2 + awkward(12), random.choice([1, 2])
    layer = getattr(nn, f"Conv{rank}d")(
        *(groups * width * awkward(2), groups * width, random.randint(1, 3)),
        *(random.randint(1, 2), random.randint(0, 2), 1, groups),
    )
    return layer, sample(awkward(2), layer.in_channels, *(3 + awkward(8) for _ in range(rank))), 2


def depthwise():
    channels, size = 4 + awkward(40), (random.randint(1, 5), random.randint(1, 5))
    stride, dilation = random.randint(1, 2), random.randint(1, 2)
    layer = nn.Conv2d(channels, channels, size, stride, random.randint(0, 4), dilation, channels)
    return layer, sample(awkward(2), channels, 9 + awkward(9), 9 + awkward(40)), 2


def expansion():
    channels, size = 70 + awkward(60), random.choice([3, 5])
    stride, dilation = random.randint(1, 2), random.randint(1, 2)
    layers = nn.Sequential(
        nn.Conv2d(awkward(20), channels, 1),
        random.choice([nn.ReLU6(), nn.SiLU()]),
        nn.Conv2d(channels, channels, size, stride, random.randint(0, 4), dilation, channels),
    )
    return layers, sample(awkward(2), layers[0].in_channels, 50 + awkward(50), 30 + awkward(20)), 2


def recurrence():
    layer = random.choice([nn.LSTM, nn.GRU])(8, 32 + awkward(50))
    return (lambda x: layer(x)[0]), sample(3, awkward(20), 8), 1


def last_rows():
    layers, count = nn.Sequential(nn.Linear(24, 40), nn.LayerNorm(40), nn.GLU()), awkward(5)
    return (lambda x: layers(x)[:, -count:]), sample(awkward(3), 20 + awkward(50), 24), 1


def attention():
    heads, keys, width = awkward(3), random.choice([awkward(40), 600]), awkward(70)
    key, value = sample(2, heads, keys, width), sample(2, heads, keys, awkward(40))

    def attend(query):
        # The first query sees no key.
        mask = torch.arange(keys) < 7 * torch.arange(query.shape[2])[:, None]
        return F.scaled_dot_product_attention(query, key, value, mask)

    return attend, sample(2, heads, 8 + awkward(50), width), 2


def banded_attention():
    heads, sharing, keys, width = awkward(2), awkward(3), 40 + awkward(400), awkward(70)
    key, value = sample(1, heads, keys, width), sample(1, heads, keys, awkward(40))
    ahead, behind = random.randint(-3, 200), random.randint(0, 200)

    def attend(query):
        distance = torch.arange(keys) - torch.arange(query.shape[2])[:, None]
        mask = (distance <= ahead) & (distance >= -behind)
        return F.scaled_dot_product_attention(query, key, value, mask, enable_gqa=True)

    return attend, sample(1, heads * sharing, random.choice([1, 2, awkward(150)]), width), 2


def ordering():
    length, count = random.choice([awkward(40), awkward(3000)]), awkward(60)
    dtype = random.choice([torch.float32, torch.float64, torch.int64, torch.int8, torch.float16])
    is_descending, axis = random.random() < 0.5, random.randint(0, 1)

    def order(x):
        x = (x * 4).round().to(dtype).movedim(1, axis)
        parts = (
            x.argsort(dim=axis, descending=is_descending, stable=True),
            x.abs().topk(min(count, length), axis, largest=is_descending).values,
            x.neg().kthvalue(1 + count % length, axis).values,
            x.median(axis).values,
        )
        return torch.cat([part.flatten().float() for part in parts])

    return order, sample(awkward(5), length), 0


def factorization():
    side = random.choice([awkward(9), awkward(90)])

    def factor(x):
        definite = x @ x.mT / side + torch.eye(side)
        lower = torch.linalg.cholesky(definite)
        solved = torch.linalg.solve_triangular(lower, x, upper=False)
        return torch.linalg.solve(definite.flip(-1), solved)

    return factor, sample(awkward(3), side, side), 0


def columns():
    reduce = random.choice([torch.mean, torch.amax, torch.var])
    return (lambda x: reduce(x, 1)), sample(awkward(3), 2 + awkward(900), 2 + awkward(300)), 1


def transposition():
    order, dtype = (
        random.choice([(0, 2, 1), (2, 0, 1), (2, 1, 0)]),
        random.choice([torch.float32, torch.float64]),
    )
    x = sample(awkward(40), 1 + awkward(70), 1 + awkward(70), dtype=dtype)
    return (lambda x: x.permute(order).contiguous() * 2), x, 1


def concatenation():
    widths = [8 + awkward(40) for _ in range(3)]
    layers = [nn.Linear(24 + sum(widths[:i]), width) for i, width in enumerate(widths)]

    def grow(x):
        parts = [x]
        for layer in layers:
            parts.append(layer(torch.cat(parts, 1)).tanh())
        return torch.cat(parts, 1) + parts[1].sum()

    return grow, sample(200 + awkward(50), 24), 0


def segments():
    targets, width = awkward(200), 8 + awkward(150)
    keys, kind = torch.randint(0, targets, (600,)), random.choice(["sum", "amax", "mean"])

    def scatter(x):
        rows = x[torch.arange(600) % x.shape[0]]
        return x.new_ones(targets, width).scatter_reduce(
            0, keys[:, None].expand(-1, width), rows, kind
        )

    return scatter, sample(2 + awkward(50), width), 0


def projections():
    layers = [nn.Linear(24, awkward(40), bias=i > 0) for i in range(4)]
    return (lambda x: torch.cat([layer(x).t() for layer in layers])), sample(awkward(20), 24), 0


KERNELS = {
    product: "packed_contraction",
    convolution: "packed_contraction",
    winograd: "winograd_output",
    winograd_in_one_kernel: '"winograd"',
    few_rows: "few_rows",
    few_columns: "few_columns",
    planes: "planar",
    transposed_convolution: "packed_contraction",
    narrow_groups: "channelwise",
    depthwise: "channelwise",
    expansion: "staged_channelwise",
    recurrence: "gated_contraction",
    last_rows: "prim.slice %arg0",
    attention: "prim.attention",
    banded_attention: "behind",
    ordering: "nth_in_order",
    factorization: "cholesky",
    columns: "prim.reduce",
    transposition: "prim.transpose",
    concatenation: "fills",
    segments: "segment_reduce",
    projections: "packed_contraction",
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("make", KERNELS, ids=lambda make: make.__name__)
def test_a_tuned_generator_agrees_with_the_general_one(make, seed):
    random.seed(seed)
    torch.manual_seed(seed)
    parts, inputs, axes = zip(*(make() for _ in EPILOGUES), strict=True)
    # One axis of every other input is dynamic.
    shapes = [
        {axis: f"n{i}"} if i % 2 and x.shape[axis] > 1 else None
        for i, (x, axis) in enumerate(zip(inputs, axes, strict=True))
    ]

    def model(*xs):
        return [finish(part(x)) for finish, part, x in zip(EPILOGUES, parts, xs, strict=True)]

    options = {"frontend": "record", "dynamic_shapes": shapes}
    assert KERNELS[make] in braze.lower(model, inputs, to="legal", **options)
    # Compiling compares each of them with PyTorch too. LLVM splits AVX-512's vectors if need be.
    tuned = ["native", "native:x86-64-v4", "x86-64"][seed]
    actual, expected = (
        braze.compile(model, inputs, arch=arch, **options)(*inputs)
        for arch in (tuned, "native:general")
    )
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=2e-5)


@pytest.mark.parametrize(("batch", "depth"), [((), 2048), ((3,), 2 * 3 * 7 * 61), ((), 2053)])
def test_a_deep_product_of_a_transposed_matrix(batch, depth):
    args = sample(*batch, depth, 13), sample(*batch, depth, 37) / depth**0.5
    agree(lambda x, y: (x.mT @ y).relu(), args)


def test_a_part_of_a_flipped_product():
    weight = sample(12, 12)

    def model(x):
        y = (x @ weight).view(8, 3, 4)
        return y.flip(1)[0], (x + 1).view(8, 3, 4).flip(2)[-1], x.softmax(1).flip(1)[2]

    agree(model, (sample(8, 12),))


def test_a_depthwise_filter_that_is_a_product_of_weights():
    layer, grid = nn.Linear(2, 128), sample(3, 3, 1, 2)

    def model(x):
        return F.conv2d(x, layer(grid).sin().permute(3, 2, 0, 1), padding=1, groups=128)

    agree(model, (sample(1, 128, 40, 40),))


@pytest.mark.parametrize("queries", [2, 20])
def test_attention_with_endless_windows_and_a_hidden_nan(queries):
    def model(q, k, window):
        i, j = torch.arange(queries)[:, None], torch.arange(k.shape[2])[None]
        masks = (
            *((j <= i) & (i - j < most) for most in (sys.maxsize, window.item())),
            j - i <= sys.maxsize,
            (j <= sys.maxsize) & (j <= i),
            j < i - 50,
        )
        return [F.scaled_dot_product_attention(q, k, k, mask) for mask in masks]

    q, k = sample(1, 1, queries, 16), sample(1, 1, 30, 16)
    q[0, 0, 0, 0] = torch.nan
    agree(model, (q, k, torch.tensor(sys.maxsize)), (q, k, torch.tensor(3)))


def test_many_short_lines_share_their_scratch_memory():
    def model(x):
        return x.median(1).values, torch.linalg.det(x.view(-1, 2, 2))

    x = sample(100_000, 4)
    assert int(agree(model, (x,)).report().arena_bytes) < 8 * x.nbytes
    agree(model, (x[:300],), (x[:129],), (x[:1],), (x[:0],), dynamic_shapes=({0: "n"},))


def test_a_large_write_to_an_input_reaches_every_element():
    x = sample(300_001)
    expected = x * 2
    braze.compile(lambda x: x.mul_(2).sum(), x)(x)
    torch.testing.assert_close(x, expected, rtol=0, atol=0)


def test_winograd_with_a_spare_tile():
    layer, x = nn.Conv2d(32, 32, 3, padding=1).eval(), sample(1, 32, 32, 32)
    assert "[36, 65, 32]" in braze.lower(layer, x, to="legal")
    for arch in ("native", "native:general"):
        torch.testing.assert_close(
            braze.compile(layer, x, arch=arch)(x), layer(x), rtol=0, atol=2e-5
        )


def before_a_guard_page(*shape):
    """A tensor that ends where readable memory does."""
    memory, count = mmap.mmap(-1, 2 * mmap.PAGESIZE), torch.Size(shape).numel()
    whole = torch.frombuffer(memory, dtype=torch.float32)
    assert not ctypes.CDLL(None).mprotect(
        ctypes.c_void_p(whole.data_ptr() + mmap.PAGESIZE), mmap.PAGESIZE, 0
    )
    return whole[: mmap.PAGESIZE // 4][-count:].view(shape).normal_()


@pytest.mark.parametrize("columns", [33, 47, 71])
def test_a_product_reads_nothing_past_its_inputs(columns):
    weight, args = (
        sample(16, columns),
        (before_a_guard_page(6, 16), before_a_guard_page(6, columns)),
    )
    compiled = braze.compile(lambda x, rest: x @ weight + rest, args)
    torch.testing.assert_close(compiled(*args), args[0] @ weight + args[1])


def test_a_product_of_no_rows_reads_nothing():
    layer = nn.Linear(1_000_001, 2).eval()
    compiled = braze.compile(layer, sample(2, 1_000_001), dynamic_shapes=[{0: "n"}])
    assert compiled(sample(0, 1_000_001)).shape == (0, 2)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.bias = (
            nn.Parameter(sample(*shape)) for shape in ((4, 4), (4, 4), (4,))
        )

    def forward(self, x):
        q, k = x @ (self.a @ (self.a @ self.b).t()).t(), x @ self.b
        if x.sum() > 0:
            return (q + self.bias.tanh()).t()
        return (k + self.bias).t()


def test_products_that_feed_each_other_or_a_branch_are_not_merged():
    agree(Branching().eval(), (torch.ones(3, 4),), (-torch.ones(3, 4),), frontend="script")


def test_results_do_not_depend_on_the_number_of_threads():
    random.seed(0)
    parts, inputs, _ = zip(*(make() for make in KERNELS), strict=True)
    inputs = (*inputs, sample(300_001))

    def model(*xs):
        return [part(x) for part, x in zip((*parts, torch.sum), xs, strict=True)]

    results = [braze.compile(model, inputs, threads=threads)(*inputs) for threads in (1, 2, 7)]
    torch.testing.assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)


def test_an_update_in_place_from_two_transposed_operands():
    def model(x, a, b):
        x.add_(a.t()).add_(b[:, :, 0].t())
        return a * 2

    agree(model, (sample(2, 9, 256), sample(256, 9), sample(256, 9, 9)))
