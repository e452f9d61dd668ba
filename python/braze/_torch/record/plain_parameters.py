"""Passes a symbolic number for a parameter that PyTorch declares a plain `int` or `float`.

PyTorch's argument parser would ask for the number's value, and so hold the program to it.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from braze._torch import compat
from braze._torch.builder import bind_operator
from braze._torch.record.arithmetic import Number
from braze._torch.record.operands import flatten, map_operands
from braze._torch.record.sym_node import unwrap

_PLAIN_TYPES = {"int", "float", "List[int]", "Optional[int]", "Optional[float]"}


def is_symbolic(value: Any) -> bool:
    return any(type(unwrap(x)) is Number for x in flatten(value))


def _is_plain(parameter: Any) -> bool:
    """Whether a parameter is a plain number. Axes do not count, since rules need constant axes."""
    return str(parameter.real_type) in _PLAIN_TYPES and not parameter.name.startswith("dim")


@functools.cache
def _find_operator(name: str) -> Any:
    """The ATen operator of this name. None unless some overload has a plain parameter."""
    packet = getattr(compat.aten, name, None) if not name.endswith("__") else None
    schemas = (compat.find_schema(getattr(packet, x)) for x in packet.overloads()) if packet else ()
    return packet if any(_is_plain(x) for each in schemas for x in each.arguments) else None


def bind_call(function: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, Any, Any] | None:
    """The operator and its arguments, if a built-in would lose one of its symbolic numbers."""
    packet = _find_operator(getattr(function, "__name__", "__"))
    if not packet or inspect.isfunction(function) or not is_symbolic((args, *kwargs.values())):
        return None

    def make_plain(x: Any) -> Any:
        return number.kind(1) if type(number := unwrap(x)) is Number else x

    plain = (
        map_operands(make_plain, args),
        {k: map_operands(make_plain, x) for k, x in kwargs.items()},
    )
    if not (op := compat.resolve_overload(packet, *plain)):
        return None
    schema = compat.find_schema(op)
    pairs = list(zip(schema.arguments, bind_operator(schema, args, kwargs).operands, strict=True))
    if not any(_is_plain(parameter) and is_symbolic(x) for parameter, x in pairs):
        return None
    # One number stands for a list of a fixed length.
    pairs = [
        (p, x if not p.N or x is None or isinstance(x, (list, tuple)) else [x] * p.N)
        for p, x in pairs
    ]
    return (
        op,
        [x for p, x in pairs if not p.kwarg_only],
        {p.name: x for p, x in pairs if p.kwarg_only},
    )


# Autograd takes no symbolic number for these settings, which training schedules often change.


def _drop_out(input: Tensor, p: Any = 0.5, training: bool = True, inplace: bool = False) -> Any:
    if not training or not is_symbolic(p) or not 0 < p < 1:
        return NotImplemented
    scale = (torch.rand_like(input, dtype=torch.float32) >= p).to(input.dtype) / (1 - p)
    return input.mul_(scale) if inplace else input * scale


def _smooth_labels(*args: Any, label_smoothing: Any = 0.0, **kwargs: Any) -> Any:
    if not is_symbolic(label_smoothing) or not 0 < label_smoothing < 1:
        return NotImplemented
    loss: Any = functools.partial(F.cross_entropy, *args, **kwargs)
    sharp, flat = loss(label_smoothing=0.0), loss(label_smoothing=1.0)
    return sharp * (1 - label_smoothing) + flat * label_smoothing


def _interpolate(function: Any, input: Tensor, end: Tensor, weight: Any, **kwargs: Any) -> Any:
    if not is_symbolic(weight):
        return NotImplemented
    return function(input, end, torch.scalar_tensor(weight, dtype=input.dtype), **kwargs)


REWRITES: dict[Any, Callable[..., Any]] = {
    F.dropout: _drop_out,
    F.cross_entropy: _smooth_labels,
    **{x: functools.partial(_interpolate, x) for x in (torch.lerp, Tensor.lerp, Tensor.lerp_)},
}
"""Each takes the function's arguments. NotImplemented lets the function run."""
