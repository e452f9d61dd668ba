"""Elementwise rules, for every dtype and at the edges of each."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from agreement import (
    DTYPES,
    FLOATS,
    INF,
    INTEGERS,
    NAN,
    agree,
    agree_on_each,
    all_frontends,
    both_frontends,
    sample,
)
from torch import tensor

import braze

UNARY_NAMES = """
abs neg sign floor ceil round trunc sqrt rsqrt reciprocal square exp expm1 log log1p tanh erf
sin cos sigmoid relu isnan isinf isfinite logical_not bitwise_not nan_to_num
"""
ACTIVATION_NAMES = """
relu6 hardtanh silu mish hardswish hardsigmoid leaky_relu elu softplus
"""
BINARY_NAMES = """
add sub mul div floor_divide remainder fmod minimum maximum eq ne lt le gt ge logical_and
logical_or logical_xor bitwise_and bitwise_or bitwise_xor
"""

UNARY = {
    **{name: getattr(torch, name) for name in UNARY_NAMES.split()},
    **{name: getattr(F, name) for name in ACTIVATION_NAMES.split()},
    "clamp": lambda x: (x.clamp(1, 3), x.clamp(min=0.5), x.clamp(max=2), x.clamp(3, 1)),
    "clamp beyond the range": lambda x: (x.clamp(min=-300), x.clamp(max=300), x.clamp_min(-1)),
    "nan_to_num(1, inf, -3)": lambda x: x.nan_to_num(1.0, INF, -3.0),
    "nan_to_num(inf)": lambda x: x.nan_to_num(INF),
    "with an int": lambda x: (x + 2, 3 * x, x / 2, x // 2, x % 3, x < 1, x == 0),
    "with a float": lambda x: (x + 0.5, x * -0.5, x // 0.25, x >= 0.5),
    "from a number": lambda x: (1 - x, 2 / x, x - 1.5),
    **{f"** {p}": lambda x, p=p: x**p for p in (0, 1, 2, 3, 5, 0.5, -0.5, -1.0, -2.0, 1.7)},
    "masked_fill": lambda x: x.masked_fill(x > 0, 1),
    "where": lambda x: (
        torch.where(x > 0, x, 2),
        torch.where(x > 0, 1.5, 0),
        torch.where(x > 0, 1, 0),
    ),
    "to": lambda x: (x.bool(), x.float(), x.double()),
}

BINARY = {
    **{name: getattr(torch, name) for name in BINARY_NAMES.split()},
    "alpha": lambda x, y: torch.add(x, y, alpha=2),
    "trunc": lambda x, y: torch.div(x, y, rounding_mode="trunc"),
    "floor": lambda x, y: torch.div(x, y, rounding_mode="floor"),
    "where": lambda x, y: torch.where(x > y, x, y),
    "clamp": lambda x, y: x.clamp(min=y),
}
EDGES = [NAN, INF, -INF, 0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 1e-8, 1e-40, -1e30, 88.0, -104.0, 1e9]


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_unary(dtype):
    x = sample(37, dtype=dtype)
    if dtype.is_floating_point:
        x = torch.cat([x * 3, tensor(EDGES, dtype=dtype)])
    checked = agree_on_each(UNARY, (x,))
    if dtype.is_floating_point:
        assert checked == set(UNARY) - {"bitwise_not"}


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_gelu(dtype):
    x = torch.linspace(-12, 12, 1001, dtype=dtype)
    agree(lambda x: (F.gelu(x), F.gelu(x, approximate="tanh")), (x,))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        *((dtype, dtype) for dtype in DTYPES),
        (torch.uint8, torch.int8),
        (torch.int64, torch.float32),
        (torch.bool, torch.int32),
        (torch.float32, torch.float64),
    ],
    ids=str,
)
def test_binary_with_broadcasting(left, right):
    x, y = sample(3, 1, 11, dtype=left), sample(2, 11, dtype=right)
    agree_on_each(BINARY, (x, y.masked_fill(y == 0, 1)))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_binary_at_the_edges(dtype):
    edges = tensor([e for e in EDGES if not 1e8 < abs(e) < INF and e != 1e-40], dtype=dtype)
    agree_on_each({**BINARY, "pow": torch.pow}, (edges[:, None], edges))


def test_tensors_of_rank_zero_give_way_in_promotion():
    args = tuple(sample(*shape, dtype=dtype) for shape in ((), (3,)) for dtype in DTYPES)
    agree(lambda *x: [a * b for a, b in itertools.combinations(x, 2)], args)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_conversions(dtype):
    x = sample(19, dtype=dtype)
    x = x.abs() * 9 if dtype.is_floating_point else x
    agree(lambda x: [x.to(target) for target in DTYPES], (x,))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integer_powers_wrap(dtype):
    agree(torch.pow, (sample(9, 1, dtype=dtype), sample(13, dtype=dtype)))


@pytest.mark.parametrize("function", [torch.floor_divide, torch.remainder, torch.fmod])
def test_integer_division_by_zero_is_an_error(function):
    x = tensor([7, -7, 7, -7, 0])
    agree(function, (x, tensor([2, 2, -2, -2, 5])), (x, tensor([2, 2, 0, -2, 5])))


def test_the_smallest_integer_divided_by_minus_one_does_not_trap():
    args = tensor([-(2**63), 6]), tensor([-1, -1])
    quotient, rest = braze.compile(lambda x, y: (x // y, x % y), args)(*args)
    assert (quotient.tolist(), rest.tolist()) == ([-(2**63), -6], [0, 0])


def in_place_and_out(x, y):
    z = x.clone()
    z += y
    z.mul_(2).clamp_(min=-1.0).sigmoid_()
    w = torch.empty_like(x)
    torch.sub(z, y, out=w)
    mask = x > 0
    mask &= y > 0
    return z, w, mask


@both_frontends
def test_in_place_and_out_forms(frontend):
    agree(in_place_and_out, (sample(4, 5), sample(5)), frontend=frontend)


class UsesTheDefault(torch.nn.Module):
    def forward(self, i):
        made = torch.ones(3), torch.full([2], 0.1), torch.arange(0, 1, 0.25), torch.eye(2)
        # Its dtype would not give a wrong default away.
        hidden = (i / 3).double()
        return i.sin(), i * 0.5, made, hidden, torch.linspace(0, 1, 5), torch.randn(2) * 0 + 1


@all_frontends
@pytest.mark.parametrize("default", [torch.float64, torch.bfloat16])
def test_the_default_dtype_is_that_at_compile_time(frontend, default):
    torch.set_default_dtype(default)
    try:
        agree(UsesTheDefault(), (torch.arange(7),), frontend=frontend)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("shape", [(), (37,), (300, 256)], ids=str)
def test_maps_that_share_a_kernel_read_before_they_write(shape):
    def rotate(x, y, z):
        first, second, flipped = x + y, x - y, z.flip(list(range(z.dim())))
        x.copy_(second)
        y.copy_(first)
        z.copy_(flipped * first)
        return first > second, (first * second).double()

    agree(rotate, (sample(*shape), sample(*shape), sample(*shape)))
