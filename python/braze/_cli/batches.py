"""Reads the --calibration option of braze-compile."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from braze._run.conversion import Array
from braze.errors import InputError

if TYPE_CHECKING:
    from braze._torch.example import Example


def _load(path: str) -> Array:
    try:
        return np.lib.format.open_memmap(path, "r")
    except (OSError, ValueError) as error:
        raise InputError(f"cannot use --calibration {path}: {error}") from None


def _split(array: Array, shape: Sequence[int | str]) -> Sequence[Array]:
    """Splits `array` into batches of `shape`, which may be stacked or concatenated on axis 0."""
    if array.ndim == len(shape) + 1:
        return list(array)
    size = shape[0] if array.ndim == len(shape) > 0 else None
    is_joined = isinstance(size, int) and 0 < size < len(array) and len(array) % size == 0
    return np.split(array, len(array) // int(size or 1)) if is_joined else [array]


def read_batches(options: Sequence[str], example: Example) -> Iterator[dict[str, Any]]:
    """The arguments of each call, with the constants of `example`."""
    shapes = [example.shape_of(name, x) for name, x in example.arrays]
    for option in options:
        if len(paths := option.split(",") if len(shapes) > 1 else [option]) != len(shapes):
            raise InputError(
                f"--calibration {option} must name {len(shapes)} files, one for each tensor"
            )
        parts = list(map(_split, map(_load, paths), shapes))
        if len(set(map(len, parts))) > 1:
            raise InputError(f"the files of --calibration {option} hold unequal numbers of batches")
        for tensors in zip(*parts, strict=True):
            arrays: Any = map(np.asarray, tensors)
            yield example.name_arguments(*example.arguments_with(arrays))
