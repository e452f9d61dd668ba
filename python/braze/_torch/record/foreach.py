"""Turns a `torch._foreach_` function into a call for each tensor, which fusion then joins."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_PREFIX = "_foreach_"
# These take a tensor in place of a list as it is. Other functions read it as Python numbers.
_TAKING_A_TENSOR = ("add", "mul", "div")


def _find_norm(x: Tensor, ord: Any = 2, dtype: torch.dtype | None = None) -> Any:
    return torch.linalg.vector_norm(x, ord, dtype=dtype)


def _find_function(name: str) -> Any:
    name = name.replace("maximum", "clamp_min").replace("minimum", "clamp_max")
    return {"norm": _find_norm, "pow": torch.pow}.get(name) or getattr(Tensor, name, None)


def is_foreach(function: Any) -> bool:
    name = getattr(function, "__name__", "")
    return name.startswith(_PREFIX) and _find_function(name.removeprefix(_PREFIX)) is not None


def unroll(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    name = function.__name__.removeprefix(_PREFIX)
    operands, kwargs = list(args), dict(kwargs)
    operands += (kwargs.pop(x) for x in ("scalar", "scalars", "weight", "other") if x in kwargs)
    lengths = {len(x) for x in operands if isinstance(x, (list, tuple))}
    if len(lengths) != 1 or 0 in lengths:
        raise RuntimeError(f"{function.__name__}() needs lists of one length, which is not 0")
    (count,) = lengths

    def spread(operand: Any) -> Any:
        if isinstance(operand, Tensor) and name.rstrip("_") not in _TAKING_A_TENSOR:
            operand = operand.tolist()
        return operand if isinstance(operand, (list, tuple)) else [operand] * count

    def call(*each: Any) -> Any:
        if name.startswith("addc") and len(each) == 4:
            return _find_function(name)(*each[:3], value=each[3])
        return _find_function(name)(*each, **kwargs)

    results = tuple(map(call, *map(spread, operands)))
    return args[0] if name.endswith("_") else results
