"""The arguments that a model is compiled for."""

from __future__ import annotations

import copy
import enum
import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from inspect import Parameter
from typing import Any

import numpy as np
import torch

from braze import _integrations
from braze._integrations.transformers import shape_empty_caches
from braze._run import conversion, pytrees
from braze._run.containers import expect_inputs_within_limits
from braze._torch.dynamic_sizes import DynamicSizes
from braze.errors import InputError

_EITHER_WAY = Parameter.POSITIONAL_OR_KEYWORD


def _list_parameters(model: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Parameter]:
    """The model's parameters, or an empty list if it has no signature."""
    if isinstance(model, list):
        return [x if isinstance(x, Parameter) else Parameter(x, _EITHER_WAY) for x in model]
    try:
        signature = inspect.signature(
            model.forward if isinstance(model, torch.nn.Module) else model
        )
    except (TypeError, ValueError):  # Built-in functions have none.
        return []
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise InputError(f"the inputs do not fit the model's parameters: {error}") from None
    return list(signature.parameters.values())


def _is_known_by_its_text(value: Any) -> bool:
    if type(value) in (tuple, list):
        return all(map(_is_known_by_its_text, value))
    return pytrees.is_constant(value) or isinstance(value, (torch.dtype, torch.device, enum.Enum))


def _show(structure: pytrees.Structure, types: Iterator[str]) -> str:
    if structure == "tensor":
        return next(types)
    if "constant" in structure:
        return repr(structure["constant"])
    children = pytrees.children_of(structure)
    if "keys" in structure:
        text = "{" + ", ".join(f"{key!r}: {_show(x, types)}" for key, x in children) + "}"
    else:
        brackets = "[]" if "list" in structure else "()"
        text = brackets[0] + ", ".join(_show(x, types) for _, x in children) + brackets[1]
    return f"{structure.get('context', '')}{text}"


def split_inputs(
    inputs: Any, kwargs: Mapping[str, Any] | None
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if kwargs is not None and not isinstance(kwargs, Mapping):
        raise InputError(f"kwargs must be a mapping, got {type(kwargs).__name__}")
    if isinstance(inputs, Mapping):
        return (), {**inputs, **(kwargs or {})}
    if isinstance(inputs, tuple) or conversion.is_tensor(inputs):
        return inputs if isinstance(inputs, tuple) else (inputs,), dict(kwargs or {})
    raise InputError(
        "inputs must be a tensor, a tuple of arguments or a mapping of keywords; for one "
        f"{type(inputs).__name__} argument, write (value,)"
    )


def _outline(tensor: Any, name: str) -> conversion.Array:
    """An array with the tensor's shape and dtype. A GPU's values are not fetched.

    Every training step takes its arguments apart, and must not wait for a GPU to do so.
    """
    if conversion.is_torch(tensor) and tensor.is_cuda:
        tensor = torch.zeros((), dtype=tensor.dtype, device="cpu").expand(tensor.shape)
    return conversion.fetch_array(tensor, name)


class Example:
    """Arguments, taken apart into tensors and the structure that holds them."""

    def __init__(
        self, model: Any, inputs: Any, kwargs: Mapping[str, Any] | None, dynamic_shapes: Any = None
    ) -> None:
        """`model` is what is called, or the list of its parameters or of their names."""
        args, kwargs = split_inputs(inputs, kwargs)
        expect_inputs_within_limits(args, kwargs)
        declared = _list_parameters(model, args, kwargs)
        parameters = [each.name for each in declared if each.kind <= _EITHER_WAY]
        self._loose_keywords = len(kwargs.keys() - {each.name for each in declared})
        if callable(model):
            args, kwargs = shape_empty_caches(model, args, kwargs)
        names = [parameters[i] if i < len(parameters) else f"input{i}" for i in range(len(args))]
        # Keywords that fill the next parameters can be given by position as well.
        for name in parameters[len(args) :]:
            if name not in kwargs:
                break
            names.append(name)
        kwargs = {name: kwargs[name] for name in names[len(args) :]} | kwargs

        leaves: pytrees.Leaves = []
        try:
            named = dict(zip(names, args, strict=False)) | kwargs
            self.structure = pytrees.describe(named, "", leaves) | {"positional": len(names)}
        except TypeError as error:
            raise InputError(f"input {error}") from None
        self._note_defaults(model, declared, named)
        self._replace = pytrees.make_replacer((args, kwargs))
        self.tensors = [tensor for _, tensor in leaves]
        self.arrays = [(name, _outline(tensor, name)) for name, tensor in leaves]
        """Each tensor's name, with an array of its shape and dtype but not always its values."""
        self.sizes = DynamicSizes(dynamic_shapes, self.structure, dict(self.arrays))

    def _note_defaults(self, model: Any, declared: list[Parameter], given: dict[str, Any]) -> None:
        """Notes the defaults, so that a call may either spell one out or leave it out."""
        defaults = {x.name: [x.default] for x in declared if pytrees.is_constant(x.default)}
        for each in (x for x in declared if x.name not in (*given, *defaults)):
            if _is_known_by_its_text(each.default):
                defaults[each.name] = [{"text": repr(each.default)}]
        for name, value in _integrations.find_implied_keywords(model).items():
            if defaults.get(name, [None]) == [None]:
                defaults[name] = [*defaults.get(name, ()), value]
        accepted = {
            name: values
            for name, values in defaults.items()
            if name not in given or any(pytrees.is_same_constant(x, given[name]) for x in values)
        }
        if accepted:
            positions = [each.name for each in declared if each.kind <= _EITHER_WAY]
            self.structure |= {"defaults": accepted, "parameters": positions}

    def shape_of(self, name: str, array: conversion.Array) -> list[int | str]:
        symbols = self.sizes.axes.get(name, {})
        return [symbols.get(axis, size) for axis, size in enumerate(array.shape)]

    def describe_types(self) -> str:
        """Describes the argument types. Examples that one program serves get the same text."""
        types = (f"{conversion.dtype_name(x)}{self.shape_of(name, x)}" for name, x in self.arrays)
        defaults = self.structure.get("defaults", {})
        arguments = (
            x
            for x in pytrees.children_of(self.structure)
            if x[0] not in defaults or "constant" not in x[1]
        )
        return f"({', '.join(f'{name}={_show(x, types)}' for name, x in arguments)})"

    def _list_unordered(self) -> Iterator[pytrees.Structure]:
        """The dicts whose keys a call may give in another order, and the model may see that."""
        if self._loose_keywords > 1:
            yield self.structure
        waiting = list(self.structure["dict"])
        while waiting:
            if isinstance(part := waiting.pop(), dict) and "constant" not in part:
                waiting += (child for _, child in pytrees.children_of(part))
                if len(part.get("dict", ())) > 1 and "context" not in part:
                    yield part

    def count_reorderable_keys(self) -> int:
        """The largest number of keys in any dict whose keys a call may reorder."""
        return max((len(part["keys"]) for part in self._list_unordered()), default=0)

    def demand_order(self) -> pytrees.Structure:
        """The structure, for a model whose result depends on the order of a dict."""
        twin = copy.copy(self)
        twin.structure = copy.deepcopy(self.structure)
        for part in twin._list_unordered():
            part["ordered"] = True
        return twin.structure

    def name_arguments(self, args: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self.structure["keys"], args, strict=False)) | kwargs

    def copy_tensors(self) -> tuple[torch.Tensor, ...]:
        """Contiguous tensors that the model is free to change."""
        arrays = map(conversion.fetch_array, self.tensors, (name for name, _ in self.arrays))
        return tuple(conversion.to_torch(array.copy()) for array in arrays)

    def without_values(self) -> Example:
        """A copy that keeps no tensor alive, on which to call `with_tensors` later."""
        twin = self.with_tensors(())
        twin.arrays = [(k, np.broadcast_to(np.zeros((), x.dtype), x.shape)) for k, x in self.arrays]
        return twin

    def with_tensors(self, tensors: Sequence[Any]) -> Example:
        """A copy with other tensors of the same types. All arguments must be positional tensors."""
        twin = copy.copy(self)
        twin.tensors, twin._replace = list(tensors), lambda given: (tuple(given), {})
        return twin

    def arguments_with(
        self, tensors: Iterable[torch.Tensor]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        args, kwargs = self._replace(iter(tensors))
        return args, kwargs
