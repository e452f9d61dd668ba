"""Checks that a compiled model behaves as eager PyTorch does."""

import os

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

import braze

DEVICE = os.environ.get("BRAZE_TEST_DEVICE", "cpu")
NAN, INF = float("nan"), float("inf")
FLOATS = [torch.float32, torch.float64]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]
DTYPES = [*FLOATS, *INTEGERS, torch.bool]
EAGER_ERRORS = (IndexError, RuntimeError, ValueError, AssertionError, TypeError)

both_frontends = pytest.mark.parametrize("frontend", ["record", "script"])
all_frontends = pytest.mark.parametrize("frontend", ["record", "trace", "script", "export"])


def sample(*shape, dtype=torch.float32):
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=dtype)
    if dtype == torch.bool:
        return torch.rand(shape) < 0.5
    return torch.randint(0 if dtype == torch.uint8 else -9, 10, shape, dtype=dtype)


def measure(actual, expected):
    return float((actual.double() - expected.double()).norm() / expected.double().norm())


def fresh(args):
    return tree_map_only(torch.Tensor, torch.clone, args)


def run_eagerly(model, args):
    with torch.no_grad():
        return model(*fresh(args))


def assert_agrees(compiled, model, args):
    """The same result and writes; or, where PyTorch raises, an ExecutionError and no writes."""
    theirs, ours = fresh(args), fresh(args)
    try:
        with torch.no_grad():
            expected = model(*theirs)
    except EAGER_ERRORS:
        with pytest.raises(braze.ExecutionError):
            compiled(*ours)
        theirs = args
    else:
        torch.testing.assert_close(compiled(*ours), expected, equal_nan=True)
    tensors = [[x for x in tree_leaves(each) if torch.is_tensor(x)] for each in (ours, theirs)]
    torch.testing.assert_close(*tensors, equal_nan=True)


def agree(model, *calls, **options):
    """Compiles for the first of `calls`, and checks them all, then the first again."""
    run_eagerly(model, calls[0])
    compiled = braze.compile(model, calls[0], **{"frontend": "record", "device": DEVICE, **options})
    for args in (*calls, calls[0]):
        assert_agrees(compiled, model, args)
    return compiled


def agree_on_each(functions, args, **options):
    """Checks, in one compilation, each of the named functions that PyTorch accepts."""
    valid = {}
    for name, function in functions.items():
        try:
            run_eagerly(function, args)
        except EAGER_ERRORS:
            continue
        valid[name] = function
    assert valid
    agree(lambda *x: {name: function(*x) for name, function in valid.items()}, args, **options)
    return set(valid)
