"""Moves tensors of any library to and from NumPy, without importing that library."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from braze.errors import InputError

Array = NDArray[Any]


def is_tensor(value: object) -> bool:
    return hasattr(value, "__dlpack__")


def _as_copy(array: Array) -> Array:
    """A model must not write to a copy, where the caller would never see it."""
    array.flags.writeable = False
    return array


def to_array(value: Any, name: str) -> Array:
    """An array that shares the tensor's memory where it can."""
    torch = sys.modules.get("torch")
    try:
        if torch and isinstance(value, torch.Tensor):
            if value.is_neg():
                return _as_copy(value.detach().resolve_neg().numpy())
            return (value.detach() if value.requires_grad else value).numpy()  # type: ignore[no-any-return]
        if isinstance(value, np.ndarray):
            native = value.dtype.newbyteorder("=")
            return value if value.dtype.isnative else _as_copy(value.astype(native))
        if is_tensor(value):
            return np.from_dlpack(value)
    except (TypeError, RuntimeError, BufferError) as error:
        raise InputError(
            f"input '{name}' must be a dense tensor in host memory, of dtype float32, float64, "
            f"bool or an integer: {error}"
        ) from None
    if isinstance(value, np.generic):
        return _as_copy(np.asarray(value))
    raise InputError(f"input '{name}' must be a tensor, got {type(value).__name__}")


def converter_like(inputs: Iterable[Any]) -> Callable[[Array], Any]:
    """Turns results into tensors of the first input's library; PyTorch's if there is none."""
    torch = sys.modules.get("torch")
    for example in inputs:
        if torch and isinstance(example, torch.Tensor):
            break
        if hasattr(example, "__array_namespace__") and not isinstance(example, np.generic):
            is_numpy = isinstance(example, np.ndarray)
            return np.asarray if is_numpy else example.__array_namespace__().from_dlpack
        if is_tensor(example):
            return np.asarray
    return torch.from_numpy if torch else np.asarray
