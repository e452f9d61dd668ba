"""Moves tensors of any library to and from NumPy, without importing that library."""

from __future__ import annotations

import functools
import importlib
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from braze._run.sparse import find_layout
from braze.errors import InputError

Array = NDArray[Any]

# Stands for bfloat16, which NumPy lacks.
_BFLOAT16 = np.dtype([("bfloat16", "u2")])
# DLPack's kinds of device whose memory the host can read: its own and pinned.
_HOST_KINDS = (1, 3)


def is_tensor(value: object) -> bool:
    return hasattr(value, "__dlpack__") and not find_layout(value)


def is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and isinstance(value, torch.Tensor))


def is_symbolic(value: object) -> bool:
    """Whether it is a number that stands for a size or a value while a model is captured."""
    torch = sys.modules.get("torch")
    return bool(torch and issubclass(type(value), (torch.SymInt, torch.SymFloat, torch.SymBool)))


def is_on_device(value: Any) -> bool:
    """Whether it is a tensor outside the host's memory."""
    if is_torch(value):
        return bool(value.is_cuda)
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] not in _HOST_KINDS


def dtype_name(array: Array) -> str:
    return "bfloat16" if array.dtype == _BFLOAT16 else array.dtype.name


def find_dtype(name: str) -> np.dtype[Any]:
    return _BFLOAT16 if name == "bfloat16" else np.dtype(name)


def to_torch(array: Array) -> Any:
    torch = sys.modules["torch"]
    if array.dtype == _BFLOAT16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_numpy(array: Array) -> Array:
    """Converts bfloat16 to the type of `ml_dtypes` if that is installed, and else to float32."""
    if array.dtype != _BFLOAT16:
        return array
    try:
        return np.asarray(array.view(importlib.import_module("ml_dtypes").bfloat16))
    except ImportError:
        return np.asarray(array.view(np.uint16).astype(np.uint32) << np.uint32(16)).view(np.float32)


def _as_copy(array: Array) -> Array:
    """Marks a copy read-only, since the caller would never see a write to it."""
    array.flags.writeable = False
    return array


def to_array(
    value: Any, name: str, share: Callable[[Any], Array] = operator.methodcaller("numpy")
) -> Array:
    """An array that shares the tensor's memory where it can. `share` converts PyTorch's tensors."""
    torch = sys.modules.get("torch")
    try:
        if torch and isinstance(value, torch.Tensor):
            if value.is_neg() or value.is_conj():
                return _as_copy(to_array(value.resolve_neg().resolve_conj(), name))
            if value.dtype is torch.bfloat16:
                return share(value.detach().view(torch.int16)).view(_BFLOAT16)
            return share(value.detach() if value.requires_grad else value)
        if isinstance(value, np.ndarray):
            if value.dtype.kind == "V" and value.dtype.name == "bfloat16":
                return value.view(_BFLOAT16)
            native = value.dtype.newbyteorder("=")
            return value if value.dtype.isnative else _as_copy(value.astype(native))
        if is_tensor(value):
            return np.from_dlpack(value)
    except (TypeError, RuntimeError, BufferError) as error:
        raise InputError(
            f"input '{name}' must be a dense tensor on the host or the model's device, of a "
            f"dtype that Braze has: {error}"
        ) from None
    if isinstance(value, np.generic):
        return _as_copy(np.asarray(value))
    raise InputError(f"input '{name}' must be a tensor, got {type(value).__name__}")


def expect_copies_current(values: Sequence[Any], names: Sequence[str], written: list[int]) -> None:
    """Refuses a lazily conjugated or negated alias of a written input, as it is passed by copy."""
    targets = [values[i] for i in written if is_torch(values[i])]
    for value, name in zip(values if targets else (), names, strict=False):
        if is_torch(value) and (value.is_conj() or value.is_neg()):
            address = value.untyped_storage().data_ptr()
            if any(x is not value and x.untyped_storage().data_ptr() == address for x in targets):
                raise InputError(f"input '{name}' shares its memory with one that the model writes")


def fetch_array(value: Any, name: str) -> Array:
    """As `to_array`, but for reading only. It copies a tensor that is on a device."""
    if is_on_device(value):
        value = value.detach().cpu() if is_torch(value) else _fetch(value, name)
    # PyTorch's own numpy() is quicker, but leaves a tensor unable to be resized.
    return to_array(value, name, np.from_dlpack)


def _fetch(value: Any, name: str) -> Any:
    try:
        return value.numpy() if hasattr(value, "numpy") else np.from_dlpack(value, device="cpu")
    except (TypeError, RuntimeError, BufferError) as error:
        raise InputError(f"input '{name}' cannot be copied to the host: {error}") from None


def _to_library(namespace: Any, array: Array) -> Any:
    """Converts `array` to the library's type, unless that changes its dtype, as JAX may."""
    if array.dtype == _BFLOAT16:
        array = to_numpy(array).astype(np.float32)
    adopted = namespace.from_dlpack(array)
    return adopted if np.from_dlpack(adopted).dtype == array.dtype else array


def converter_like(inputs: Iterable[Any]) -> Callable[[Array], Any]:
    """Turns results into tensors of the first input's library; PyTorch's if there is none."""
    torch = sys.modules.get("torch")
    for example in inputs:
        if torch and isinstance(example, torch.Tensor):
            break
        if hasattr(example, "__array_namespace__") and not isinstance(example, np.generic):
            if isinstance(example, np.ndarray):
                return to_numpy
            return functools.partial(_to_library, example.__array_namespace__())
        if is_tensor(example):
            return to_numpy
    return to_torch if torch else to_numpy
