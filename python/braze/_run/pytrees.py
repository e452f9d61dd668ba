"""The containers around a model's tensors, described as JSON (see docs/file-format.md)."""

from __future__ import annotations

import functools
import json
import numbers
from collections import namedtuple
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from braze._integrations import kv_cache
from braze._run.containers import Parts, Rebuild, Record, edit, find_excess, split
from braze._run.conversion import is_symbolic, is_tensor
from braze.errors import InputError

Structure = Any
Leaves = list[tuple[str, Any]]
"""Tensors with their paths, such as `batch.mask`."""

NUMBERS: dict[str, Any] = {"integer": np.int64, "real": np.float64}
"""The structures of Python numbers that are inputs, with their tensors' types."""


ABSENT = object()
"""The placeholder for each tensor of a KV cache that has never been filled."""


def child_path(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


def children_of(structure: Structure) -> list[tuple[Any, Structure]]:
    """The keys and structures inside a container."""
    children = structure[_kind_of(structure)]
    return list(zip(structure.get("keys", range(len(children))), children, strict=True))


def has_mark(structure: Structure, mark: str) -> bool:
    """Whether it, or a container in it, has a key such as `edits`."""
    if isinstance(structure, str) or "constant" in structure:
        return False
    return mark in structure or any(has_mark(child, mark) for _, child in children_of(structure))


def is_constant(value: Any) -> bool:
    return value is None or isinstance(value, (bool, int, float, str))


def is_same_constant(fixed: Any, value: Any) -> bool:
    """As JSON, 1, 1.0 and True all differ, and NaN equals itself."""
    return isinstance(value, type(fixed)) and json.dumps(value) == json.dumps(fixed)


def fingerprint(structure: Structure) -> str:
    """Equal for structures that are the same, down to the types of their constants."""
    return json.dumps(structure)


def _kind_of(structure: Structure) -> str:
    return next(kind for kind in ("dict", "list", "tuple") if kind in structure)


def describe(
    value: Any,
    path: str,
    leaves: Leaves,
    rebuilds: list[Rebuild] | None = None,
    updated: dict[int, str] | None = None,
) -> Structure:
    """The structure of `value`; its tensors are added to `leaves`. Raises TypeError.

    For a result, `rebuilds` receives the makers of its containers, outermost first. `updated`
    has the paths of the arguments that the model has changed, by id; those found are removed.
    """
    if is_tensor(value):
        leaves.append((path, value))
        return "tensor"
    if is_symbolic(value):
        leaves.append((path, value))
        return "number"
    if is_constant(value):
        return {"constant": value}
    parts = split(value, any_object=rebuilds is not None)
    if parts is None:
        raise TypeError(
            f"'{path}' is of type {type(value).__name__}, where Braze takes tensors, numbers, "
            "strings and None, in tuples, lists, dicts, dataclasses and registered pytrees"
        )
    if rebuilds is not None:
        rebuilds.append(parts.rebuild)
    children = [
        describe(
            child, child_path(path, parts.keys[i] if parts.keys else i), leaves, rebuilds, updated
        )
        for i, child in enumerate(parts.children)
    ]
    structure: dict[str, Any] = {parts.kind: children}
    if parts.keys is not None:
        structure["keys"] = parts.keys
    if updated and id(value) in updated:
        structure["updates"] = updated.pop(id(value))
    return structure | {"context": parts.context} if parts.context else structure


def describe_result(
    value: Any,
    path: str,
    leaves: Leaves,
    rebuilds: list[Rebuild],
    updated: dict[int, str] | None = None,
) -> Structure:
    """As `describe`, for what a model has made, which may be past a limit or hold itself."""
    if excess := find_excess(value, any_object=True):
        raise TypeError(f"'{path}' {excess}")
    return describe(value, path, leaves, rebuilds, updated)


def find_containers(value: Any, path: str = "") -> dict[str, Any]:
    """By path, `value` and the containers in it. The parts of a KV cache are left out."""
    if kv_cache.is_cache(value):
        return {path: value}
    if not (parts := None if hasattr(value, "__dlpack__") else split(value)):
        return {}
    found = {path: value}
    for i, child in enumerate(parts.children):
        found |= find_containers(child, child_path(path, parts.keys[i] if parts.keys else i))
    return found


def find_caches(value: Any) -> dict[str, Any]:
    return {path: x for path, x in find_containers(value).items() if kv_cache.is_cache(x)}


def list_identities(tensors: Sequence[Any]) -> list[int]:
    """For each tensor, the first position that has this very object."""
    firsts: dict[int, int] = {}
    return [firsts.setdefault(id(tensor), i) for i, tensor in enumerate(tensors)]


def _to_number(structure: str, value: Any, path: str) -> Any:
    is_integer = isinstance(value, numbers.Integral) and -(2**63) <= int(value) < 2**63
    if not is_integer and not (structure == "real" and isinstance(value, float)):
        raise InputError(f"input '{path}' must be a 64-bit {structure} number, got {value!r}")
    return NUMBERS[structure](value)


def collect(structure: Structure, value: Any, path: str, leaves: Leaves) -> None:
    """Checks `value` against `structure`, and appends its tensors and numbers to `leaves`."""
    if isinstance(structure, str):
        leaves.append(
            (path, value if structure == "tensor" else _to_number(structure, value, path))
        )
        return
    if "constant" in structure:
        fixed = structure["constant"]
        if not is_same_constant(fixed, value):
            raise InputError(f"input '{path}' was fixed at {fixed!r} when compiling, got {value!r}")
        return

    parts, expected = split(value), children_of(structure)
    keys = [key for key, _ in expected]
    if structure.get("context") == kv_cache.CONTEXT and (parts or value is None):
        # A loaded model gives and takes a cache as a plain list.
        pairs = (parts and parts.children) or [(ABSENT, ABSENT)] * len(keys)
        parts = Parts("list", None, pairs, list, kv_cache.CONTEXT)
    if "dict" in structure:
        if not parts or parts.kind != "dict" or set(parts.keys or ()) != set(keys):
            got = parts.keys if parts and parts.keys else type(value).__name__
            raise InputError(f"input '{path}' must have the keys {keys}, got {got}")
        if "ordered" in structure and parts.keys != keys:
            raise InputError(
                f"the model depends on the order of {repr(path) if path else 'its keywords'}, "
                f"which was {keys} when compiling, got {parts.keys}"
            )
        by_key = dict(zip(parts.keys or (), parts.children, strict=True))
        items = [by_key[key] for key in keys]
    elif not parts or parts.kind == "dict" or len(parts.children) != len(keys):
        raise InputError(f"input '{path}' must be a tuple or list of {len(keys)} items")
    else:
        items = parts.children
    if parts.context != structure.get("context", ""):
        raise InputError(f"input '{path}' was fixed at {structure.get('context')} when compiling")
    for (key, child), item in zip(expected, items, strict=True):
        collect(child, item, child_path(path, key), leaves)


def apply_defaults(arguments: Structure, given: dict[str, Any]) -> dict[str, Any]:
    """Fills in omitted defaults, and checks and drops arguments that were fixed at theirs."""
    names, given = arguments["keys"], dict(given)
    for name, values in arguments.get("defaults", {}).items():
        if name in names:
            child = arguments["dict"][names.index(name)]
            given.setdefault(name, values[0] if isinstance(child, str) else child["constant"])
        elif name in given:
            value = given.pop(name)
            texts = [x["text"] if isinstance(x, dict) else repr(x) for x in values]
            if repr(value) not in texts:
                raise InputError(
                    f"input '{name}' was fixed at {texts[-1]} when compiling, got {value!r}"
                )
    return given


def relabel(structure: Structure, labels: Iterator[str]) -> Structure:
    """`structure`, with the next of `labels` in the place of each `"tensor"`."""
    if isinstance(structure, str) or "constant" in structure:
        return next(labels) if structure == "tensor" else structure
    kind = _kind_of(structure)
    return structure | {kind: [relabel(child, labels) for child in structure[kind]]}


@functools.cache
def _named_tuple(fields: tuple[str, ...]) -> Callable[..., Any]:
    return namedtuple("Output", fields, rename=True)


def build(
    structure: Structure, leaves: Iterator[Any], rebuilds: Iterator[Rebuild], given: dict[str, Any]
) -> Any:
    """The containers of `structure` around `leaves`; plain ones once `rebuilds` runs out.

    `given` has the arguments' containers by path, which are changed as the model would.
    """
    if structure == "tensor":
        return next(leaves)
    if structure == "number":
        number = next(leaves)
        return (number if hasattr(number, "item") else number.numpy()).item()
    if "constant" in structure:
        return structure["constant"]
    kind, rebuild = _kind_of(structure), next(rebuilds, None)
    children = [build(child, leaves, rebuilds, given) for child in structure[kind]]
    if "updates" in structure and kv_cache.is_cache(cache := given.get(structure["updates"])):
        return kv_cache.refill(cache, children)
    if (path := structure.get("edits")) in given:
        try:
            edit(
                given[path],
                dict(zip(structure["keys"], children, strict=True)),
                structure["removes"],
            )
        except (AttributeError, TypeError) as error:
            raise InputError(f"the model changes its input '{path}', but {error}") from None
    if "first" in structure:
        return children[0]
    if rebuild:
        return rebuild(children)
    if kind == "dict":
        return Record(zip(structure["keys"], children, strict=True))
    if "keys" in structure:
        return _named_tuple(tuple(structure["keys"]))(*children)
    return children if kind == "list" else tuple(children)


def make_replacer(value: Any) -> Callable[[Iterator[Any]], Any]:
    """A function that copies `value`, with the next of some tensors for each of its own.

    It never touches the original's tensors, which a tracer would see.
    """
    if is_tensor(value):
        return next
    parts = split(value)
    if parts is None:
        return lambda _: value
    replacers = [make_replacer(child) for child in parts.children]
    return lambda tensors: parts.rebuild([replace(tensors) for replace in replacers])
