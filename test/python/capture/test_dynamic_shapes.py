"""One compilation for many sizes, and sizes that come from data."""

import ast
import inspect

import pytest
import torch
import torch.nn.functional as F
from agreement import NAN, agree, all_frontends, both_frontends, sample
from torch import nn, tensor
from torch.export import Dim

import braze


@both_frontends
def test_sizes_reach_zero_and_one(frontend):
    model = nn.Sequential(nn.Linear(5, 19), nn.LayerNorm(19), nn.Softmax(1)).eval()
    calls = [(sample(b, n, 5),) for b, n in [(2, 3), (1, 1), (0, 4), (3, 0), (1, 67), (5, 8)]]
    agree(model, *calls, dynamic_shapes=({0: "b", 1: "n"},), frontend=frontend)


@all_frontends
def test_images_of_any_size(frontend):
    layers = nn.Conv2d(3, 8, 3, 2, 1), nn.Conv2d(8, 8, 3, groups=8), nn.MaxPool2d(2, ceil_mode=True)
    model = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(2)).eval()
    calls = [(sample(*shape),) for shape in [(2, 3, 20, 24), (3, 3, 17, 41), (2, 3, 32, 32)]]
    agree(model, *calls, dynamic_shapes={"input": {0: "b", -2: "h", -1: "w"}}, frontend=frontend)


def test_an_undeclared_size_shows_the_shapes_that_accept_it():
    def model(batch, bias):
        return batch["x"] * batch["mask"] + bias

    def inputs(n):
        return {"x": sample(n, 3), "mask": sample(n, 1)}, sample(3)

    with pytest.raises(braze.InputError, match="dynamic_shapes=") as raised:
        braze.compile(model, inputs(4))(*inputs(6))
    shapes = ast.literal_eval(str(raised.value).partition("dynamic_shapes=")[2])
    assert shapes == {"batch": {"x": {0: "n0"}, "mask": {0: "n0"}}}
    agree(model, inputs(4), inputs(6), dynamic_shapes=shapes)


def test_a_shape_in_a_message_fixes_nothing():
    def model(x):
        torch._assert(x.dim() == 1, f"got {x.shape}")
        return x[1 : x.size(0) - 1]

    agree(model, (sample(4),), (sample(7),), dynamic_shapes=({0: "n"},))


def fixes_its_size(x):
    return x.view(2, 3)


@all_frontends
def test_a_size_that_the_model_fixes(frontend):
    with pytest.raises(braze.InputError, match=r"'n' was declared dynamic.* at 6") as raised:
        braze.compile(fixes_its_size, sample(6), dynamic_shapes=({0: "n"},), frontend=frontend)
    if frontend != "export":
        assert f"py:{inspect.getsourcelines(fixes_its_size)[1] + 1}" in str(raised.value)
    compiled = agree(fixes_its_size, (sample(6),), dynamic_shapes=([Dim.AUTO],), frontend=frontend)
    assert compiled.inputs[0].shape == (6,)


def test_bounds_and_guards_are_checked_and_reported():
    table = sample(9)

    def model(x):
        return x + table[: x.size(0)] if x.size(0) != 5 else x

    shapes = ({0: Dim("n", min=2, max=20)},)
    calls = (sample(3),), (sample(9),), (sample(10),)
    agree(model, *calls, (sample(5),), dynamic_shapes=shapes)
    compiled = agree(model, *calls, dynamic_shapes=shapes, frontend="trace")
    assert [g.condition for g in compiled.report().guards] == [
        "n >= 2",
        "n <= 20",
        "n != 5",
        "n <= 9",
    ]
    for size in (1, 5, 21):
        with pytest.raises(braze.InputError):
            compiled(sample(size))


@pytest.mark.parametrize(
    "shapes",
    [({0: "n"},), ({3: "n"}, None), ({0: "n"}, {0: "n"}), {"z": {0: "n"}}, ({0: "a b"}, None), "n"],
    ids=str,
)
def test_wrong_dynamic_shapes(shapes):
    with pytest.raises(braze.InputError, match="dynamic"):
        braze.compile(lambda x, y: x.sum() + y, (sample(2), sample(3)), dynamic_shapes=shapes)


def from_data(x, counts):
    values, inverse, totals = torch.unique(x, return_inverse=True, return_counts=True)
    runs, lengths = torch.unique_consecutive(x, return_counts=True)
    repeated = x.repeat_interleave(counts), x.repeat_interleave(2), torch.repeat_interleave(counts)
    return values, inverse, totals, runs, lengths, repeated, x.masked_select(x > 0), x.nonzero()


@both_frontends
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
def test_sizes_from_data(frontend, dtype):
    calls = [(sample(n, dtype=torch.int8).to(dtype), torch.randint(3, (n,))) for n in (9, 2, 70, 1)]
    calls.append((calls[0][0], -calls[0][1] - 1))
    agree(from_data, *calls, dynamic_shapes=({0: "n"}, {0: "n"}), frontend=frontend)


@pytest.mark.parametrize("descending", [False, True])
def test_sorting_is_stable_and_puts_nan_last(descending):
    def model(x):
        return [tuple(x.sort(dim=axis, descending=descending, stable=True)) for axis in (0, 1)]

    calls = [(sample(*shape).round(),) for shape in [(5, 40), (1, 1), (0, 2), (33, 2)]]
    calls[0][0][::2, ::7] = NAN
    agree(model, *calls, dynamic_shapes=({0: "m", 1: "n"},))


def test_an_absurd_size_is_an_error():
    compiled = agree(torch.repeat_interleave, (sample(2), tensor([1, 2])))
    with pytest.raises(braze.ExecutionError, match="cannot be repeated"):
        compiled(sample(2), tensor([2**62, 2**62]))


def test_attention_over_any_length():
    def model(q, k):
        return F.scaled_dot_product_attention(q, k, k, is_causal=True)

    calls = [(sample(2, m, 8), sample(2, n, 8)) for m, n in [(5, 7), (1, 1), (33, 40), (8, 17)]]
    agree(model, *calls, dynamic_shapes=({1: "m"}, {1: "n"}))


def chunk_means(x):
    return torch.stack([part.sum(0) for part in x.chunk(3)])


@pytest.mark.parametrize("frontend", ["record", "script"])
def test_a_dynamic_axis_may_give_fewer_chunks(frontend):
    calls = [(sample(rows, 2),) for rows in (9, 7, 4, 2, 1, 0)]
    agree(chunk_means, *calls, dynamic_shapes=[{0: "rows"}], frontend=frontend)


def test_the_recorder_makes_a_version_for_each_number_of_parts():
    def model(x):
        return sum(part.sum() * i for i, part in enumerate(x.split(4))) + sum(x.unbind(1)).sum()

    calls = [(sample(*shape),) for shape in [(6, 2), (4, 1), (11, 2)]]
    shapes = [{0: torch.export.Dim("rows", max=12), 1: torch.export.Dim("columns", min=1, max=2)}]
    agree(model, *calls, dynamic_shapes=shapes)


def test_an_automatic_size_settles_where_an_operator_needs_it_fixed():
    def model(x, weight):
        return torch.conv2d(x, weight)

    free = dict.fromkeys(range(4), torch.export.Dim.AUTO)
    calls = [(sample(batch, 2, side, side), sample(3, 2, 3, 3)) for batch, side in ((2, 6), (3, 9))]
    agree(model, *calls, dynamic_shapes=(free, free))
