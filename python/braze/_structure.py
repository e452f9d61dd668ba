"""The containers around a model's tensors, described as JSON (see docs/file-format.md)."""

from __future__ import annotations

import functools
import json
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from braze._tensors import is_tensor
from braze.errors import InputError

Structure = Any
Leaves = list[tuple[str, Any]]
"""Tensors with their paths, such as `batch.mask`."""


class Record(dict[Any, Any]):
    """A dict whose keys are attributes too, which stands in for a model's output class."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


def _child(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


def describe(value: Any, path: str, leaves: Leaves) -> Structure:
    """The structure of `value`; its tensors are added to `leaves`. Raises TypeError."""
    if is_tensor(value):
        leaves.append((path, value))
        return "tensor"
    if value is None or isinstance(value, (bool, int, float, str)):
        return {"constant": value}
    if isinstance(value, Mapping) and all(isinstance(key, (str, int)) for key in value):
        children = [describe(item, _child(path, key), leaves) for key, item in value.items()]
        return {"dict": children, "keys": list(value)}
    if isinstance(value, (tuple, list)):
        keys = getattr(value, "_fields", None)
        children = [
            describe(item, _child(path, keys[i] if keys else i), leaves)
            for i, item in enumerate(value)
        ]
        kind = "list" if isinstance(value, list) else "tuple"
        return {kind: children, "keys": list(keys)} if keys else {kind: children}
    raise TypeError(
        f"'{path}' is of type {type(value).__name__}, where Braze takes tensors, numbers, strings "
        "and None, in tuples, lists and dicts"
    )


def _is_same_constant(value: object, fixed: object) -> bool:
    # As JSON, 1, 1.0 and True all differ, and NaN equals itself.
    return isinstance(value, type(fixed)) and json.dumps(value) == json.dumps(fixed)


def collect(structure: Structure, value: Any, path: str, leaves: Leaves) -> None:
    """Adds what `value` has in the structure's tensors' places to `leaves`."""
    if structure == "tensor":
        leaves.append((path, value))
    elif "constant" in structure:
        fixed = structure["constant"]
        if not _is_same_constant(value, fixed):
            raise InputError(f"input '{path}' was fixed at {fixed!r} when compiling, got {value!r}")
    elif "dict" in structure:
        keys = structure["keys"]
        if not isinstance(value, Mapping) or set(value) != set(keys):
            got = list(value) if isinstance(value, Mapping) else type(value).__name__
            raise InputError(f"input '{path}' must be a dict with the keys {keys}, got {got}")
        for key, child in zip(keys, structure["dict"], strict=True):
            collect(child, value[key], _child(path, key), leaves)
    else:
        children = structure.get("tuple", structure.get("list"))
        if not isinstance(value, (tuple, list)) or len(value) != len(children):
            raise InputError(f"input '{path}' must be a tuple or list of {len(children)} items")
        for i, child in enumerate(children):
            collect(child, value[i], _child(path, i), leaves)


@functools.cache
def _named_tuple(fields: tuple[str, ...]) -> Callable[..., Any]:
    return namedtuple("Output", fields, rename=True)


def build(structure: Structure, leaves: Iterator[Any]) -> Any:
    """The containers of `structure` around `leaves`."""
    if structure == "tensor":
        return next(leaves)
    if structure == "number":
        return next(leaves).item()
    if "constant" in structure:
        return structure["constant"]
    kind = next(kind for kind in ("dict", "list", "tuple") if kind in structure)
    children = [build(child, leaves) for child in structure[kind]]
    if kind == "dict":
        return Record(zip(structure["keys"], children, strict=True))
    if "keys" in structure:
        return _named_tuple(tuple(structure["keys"]))(*children)
    return children if kind == "list" else tuple(children)


def replace_tensors(value: Any, tensors: Iterator[Any]) -> Any:
    """A copy of what `describe` accepts, with the next of `tensors` for each of its own."""
    if is_tensor(value):
        return next(tensors)
    if isinstance(value, Mapping):
        return {key: replace_tensors(item, tensors) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        items = [replace_tensors(item, tensors) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value
