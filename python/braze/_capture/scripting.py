"""Hands TorchScript to the importer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from braze import _torchscript
from braze._capture import jit
from braze._capture.example import Example
from braze._program import Program
from braze.errors import CaptureError, InputError


def import_script(
    callee: Any,
    example: Example,
    *,
    is_flat: bool = False,
    guards: Sequence[str] = (),
    wrapper: tuple[str, str] = ("", ""),
) -> Program:
    """Imports a TorchScript function or method.

    With `is_flat`, it takes the example's tensors alone. `wrapper` gives the attribute that holds
    the user's module, and the file whose frames are not the user's.
    """
    markers = tuple(torch.empty(0) for _ in example.arrays)
    args, kwargs = (markers, {}) if is_flat else example.arguments_with(markers)
    inputs = [
        (name, array.dtype.name, shape, marker)
        for (name, array), shape, marker in zip(
            example.arrays, example.shapes, markers, strict=True
        )
    ]
    try:
        text, weights = _torchscript.import_program(callee, args, kwargs, inputs, guards, *wrapper)
    except TypeError as error:
        raise InputError(f"the inputs do not fit the model: {error}") from None
    except RuntimeError as error:
        raise CaptureError(f"cannot import the model's TorchScript: {error}") from error
    arrays = {name: tensor.numpy(force=True) for name, tensor in weights}
    return Program(text, arrays, example.structure)


def script(model: Any, example: Example) -> Program:
    try:
        scripted = jit.script(model)
    except Exception as error:
        raise CaptureError(f"scripting failed: {str(error).strip()}") from error
    callee = jit.find_callee(scripted)
    if callee is None:
        raise CaptureError(f"scripting failed: it cannot compile a {type(model).__name__}")
    return import_script(callee, example)
