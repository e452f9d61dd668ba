"""Hands TorchScript to the importer."""

from __future__ import annotations

import json
import re
import types
from collections.abc import Sequence
from typing import Any

import torch

from braze._compile.source import Source, Weights
from braze._run.conversion import dtype_name
from braze._torch import compat, locations
from braze._torch.effects.bytecode import list_names
from braze._torch.effects.reachable import Reachable
from braze._torch.effects.side_effects import SideEffects, find_owner
from braze._torch.example import Example
from braze._torch.torchscript import jit
from braze.errors import CaptureError, InputError

# For a parameter's type: its structure, and its tensor's dtype.
_NUMBERS = {"int": ("integer", "int64"), "float": ("real", "float64")}
# These are sought in the imported text, since PyTorch never frees a graph that it has inlined.
_DICT_ITERATION = re.compile(r'aten\.call "(keys|values|items|popitem)[."]')
_LOOP = "aten.loop "

# A name, a dtype, a shape, a tensor that stands for it, and a number's position.
_Input = tuple[str, str, list[int | str], torch.Tensor, int | None]


def _tensor_inputs(example: Example) -> list[_Input]:
    return [
        (name, dtype_name(array), example.shape_of(name, array), torch.empty(0), None)
        for name, array in example.arrays
    ]


def _import(name: str, callee: Any, *arguments: Any) -> tuple[str, Weights]:
    jit.expect_available()
    from braze import _torchscript

    try:
        text, weights = _torchscript.import_program(name, callee, *arguments)
    except TypeError as error:
        raise InputError(f"the inputs do not fit the model: {error}") from None
    except RuntimeError as error:
        raise CaptureError(f"cannot import the model's TorchScript: {error}") from error
    return text, dict(weights)


def import_flat(
    name: str,
    callee: Any,
    example: Example,
    earlier: Weights,
    guards: Sequence[str],
    wrapper: tuple[str, str],
) -> Source:
    """Imports a trace that takes the example's tensors alone.

    `wrapper` gives the attribute that holds the user's module, and the file that traced it.
    """
    inputs = _tensor_inputs(example)
    markers = tuple(each[3] for each in inputs)
    text, weights = _import(
        name, callee, markers, {}, inputs, [*earlier.items()], guards, *wrapper, False
    )
    return Source(text, "trace", weights, example.structure, has_loops=_LOOP in text)


def import_script(
    name: str,
    callee: Any,
    example: Example,
    earlier: Weights,
    *,
    fixes_numbers: bool,
    is_python: bool,
) -> Source:
    """Imports a TorchScript function or method, whose int and float arguments may vary.

    `is_python` says that the user's model is Python, whose caller sees changes to a list or dict.
    """
    if '"context"' in json.dumps(example.structure):
        raise CaptureError("scripting failed: it takes no sparse input, cache or registered pytree")
    tensors, parameters = _tensor_inputs(example), jit.parameters_of(callee)
    args, kwargs = example.arguments_with(each[3] for each in tensors)
    inputs: list[_Input] = []
    numbers: dict[int, str] = {}
    for i, key in enumerate(example.structure["keys"]):
        position, kind = parameters.get(key, (0, ""))
        if kind in _NUMBERS and "constant" in example.structure["dict"][i] and not fixes_numbers:
            numbers[i], dtype = _NUMBERS[kind]
            inputs.append((key, dtype, [], torch.empty(0), position))
        inputs += [each for each in tensors if each[0].partition(".")[0] == key]
    text, weights = _import(
        name, callee, args, kwargs, inputs, [*earlier.items()], [], "", "", not is_python
    )
    structure = example.demand_order() if _DICT_ITERATION.search(text) else example.structure
    children = [numbers.get(i, child) for i, child in enumerate(structure["dict"])]
    return Source(text, "script", weights, structure | {"dict": children}, has_loops=_LOOP in text)


def _is_decorated(function: Any) -> bool:
    """TorchScript compiles the source of the innermost function, without its decorators."""
    function = getattr(function, "__func__", function)
    while type(function) is types.FunctionType and hasattr(function, "__wrapped__"):
        # PyTorch's own decorators only turn gradients on and off, except for autocast.
        if not locations.is_pytorchs(function.__code__.co_filename):
            return True
        if "autocast" in function.__code__.co_name:
            return True
        function = function.__wrapped__
    return False


def expect_plain_call(model: Any) -> None:
    """Raises CaptureError if calling `model` runs more than the `forward` that gets imported."""
    if isinstance(model, torch.nn.Module):
        tables = (*compat.list_forward_hooks(model), *compat.list_forward_hooks(None))
        if any(tables):
            raise CaptureError("scripting failed: it would drop the model's forward hooks")


def _expect_scriptable(callee: Any, reachable: Reachable) -> None:
    expect_plain_call(callee)
    modules = [x for x in reachable.modules if not jit.is_torchscript(x)]
    for function in (callee, *reachable.functions, *(type(x).forward for x in modules)):
        if _is_decorated(function):
            raise CaptureError(
                f"scripting failed: it would drop the decorator of {function.__name__}()"
            )
    for module in modules:
        kind = type(module)
        replaced = (name for name, x in vars(module).items() if callable(x) and hasattr(kind, name))
        own_call = "__call__" if kind.__call__ is not torch.nn.Module.__call__ else None
        if name := next(replaced, own_call):
            raise CaptureError(f"scripting failed: it would drop the {name}() of a {kind.__name__}")


def script(callee: Any, is_asked_for: bool) -> Any:
    """The TorchScript function or method for a Python one.

    Unless the user has asked for a script, it must not differ from the Python on purpose.
    """
    owner, effects = find_owner(callee), SideEffects(callee, written=())
    with effects:
        _expect_scriptable(callee, effects.reachable)
        codes = () if is_asked_for else (x.__code__ for x in effects.reachable.functions)
        if any("is_scripting" in list_names(code).all for code in codes):
            raise CaptureError("scripting failed: the model acts otherwise when it is scripted")
        try:
            scripted = jit.script(callee if owner is None else owner)
        except Exception as error:
            raise CaptureError(f"scripting failed: {str(error).strip()}") from error
    if not jit.is_torchscript(scripted):
        raise CaptureError(f"scripting failed: it cannot compile a {type(callee).__name__}")
    return jit.find_callee(scripted, "forward" if callee is owner else callee.__name__)
