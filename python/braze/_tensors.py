"""Moves tensors of any library to and from NumPy, without importing that library."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from braze.errors import InputError

Array = NDArray[Any]


def is_tensor(value: object) -> bool:
    return hasattr(value, "__dlpack__")


def to_array(value: Any, name: str) -> Array:
    """An array that shares the tensor's memory where it can."""
    if isinstance(value, np.ndarray):
        return value if value.dtype.isnative else value.astype(value.dtype.newbyteorder("="))
    torch = sys.modules.get("torch")
    try:
        if torch and isinstance(value, torch.Tensor):
            needs_copy = value.requires_grad or value.is_neg()
            return value.numpy(force=needs_copy and value.is_cpu)  # type: ignore[no-any-return]
        if is_tensor(value):
            return np.from_dlpack(value)
    except (TypeError, RuntimeError, BufferError) as error:
        raise InputError(
            f"input '{name}' must be a dense tensor in host memory, of dtype float32, float64, "
            f"bool or an integer: {error}"
        ) from None
    if isinstance(value, np.generic):
        return np.asarray(value)
    raise InputError(f"input '{name}' must be a tensor, got {type(value).__name__}")


def converter_like(example: Any) -> Callable[[Array], Any]:
    """Turns results into tensors of the example's library; PyTorch's if there is no example."""
    torch = sys.modules.get("torch")
    if torch and (example is None or isinstance(example, torch.Tensor)):
        return torch.from_numpy  # type: ignore[no-any-return]
    if isinstance(example, (np.ndarray, np.generic)) or not hasattr(example, "__array_namespace__"):
        return np.asarray
    return example.__array_namespace__().from_dlpack  # type: ignore[no-any-return]
