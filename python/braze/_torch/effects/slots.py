"""Reads and replaces the tensors and numbers that an attribute holds, at any depth."""

from __future__ import annotations

import argparse
import collections
import contextlib
import copy
import dataclasses
import itertools
import types
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from braze._torch.effects.holders import ABSENT
from braze._torch.effects.reachable import MOST_NESTED_ITEMS, Place, join

_CONTAINERS = (dict, list, tuple, collections.deque)
# Nesting is followed only this deep, since containers may hold themselves.
_MOST_DEPTH = 4


@dataclass(frozen=True)
class Slot:
    """An attribute, a variable, or an item of a container."""

    place: Place
    key: Any

    @property
    def path(self) -> str:
        return join(self.place.path, self.key)

    def get(self) -> Any:
        return self.place.holder.read().get(self.key, ABSENT)

    def put(self, value: Any) -> None:
        table = self.place.holder.read() | {self.key: value}
        self.place.holder.write({key: x for key, x in table.items() if x is not ABSENT})

    def put_leaves(self, new: Mapping[int, Any], *, in_place: bool = False) -> None:
        """Replaces some of the leaves. `new` maps their positions to their new values."""
        value = self.get()
        leaves = (new.get(i, old) for i, old in enumerate(take_apart(value).leaves))
        self.put(replace_leaves(value, leaves, in_place=in_place))


@dataclass(frozen=True)
class Leaf:
    """A value inside the containers that a slot holds."""

    slot: Slot
    index: int

    def get(self) -> Any:
        leaves = take_apart(self.slot.get()).leaves
        return leaves[self.index] if self.index < len(leaves) else ABSENT


@contextlib.contextmanager
def replacing(table: dict[Any, Any], items: Mapping[Any, Any]) -> Iterator[None]:
    """Replaces `items` in `table` within the context.

    Unlike `mock.patch.dict`, this leaves changes to other items for the capture to find.
    """
    originals = {key: table[key] for key in items if key in table}
    try:
        table.update(items)
        yield
    finally:
        for key in items.keys() - originals.keys():
            table.pop(key, None)
        table.update(originals)


class Contents(NamedTuple):
    form: Hashable
    """Equal for values that differ only in their leaves."""
    leaves: list[Any]
    paths: list[str]
    """The path of each leaf."""
    containers: list[Any]


def find_container(value: Any) -> Any:
    """The container that has the parts of `value`. None for a leaf."""
    kind = type(value)
    is_record = dataclasses.is_dataclass(kind) and not issubclass(kind, torch.nn.Module)
    if not issubclass(kind, _CONTAINERS):
        is_namespace = is_record or issubclass(kind, (types.SimpleNamespace, argparse.Namespace))
        value = getattr(value, "__dict__", None) if is_namespace else None
    return value if value is not None and len(value) <= MOST_NESTED_ITEMS else None


def _list_items(container: Any) -> list[tuple[Any, Any]]:
    return list(dict.items(container) if isinstance(container, dict) else enumerate(container))


def take_apart(value: Any, path: str = "") -> Contents:
    found = Contents(None, [], [], [])

    def visit(part: Any, path: str, depth: int) -> Hashable:
        if depth == _MOST_DEPTH or (container := find_container(part)) is None:
            found.leaves.append(part)
            found.paths.append(path)
            return None
        found.containers.append(container)
        forms = ((k, visit(x, join(path, k), depth + 1)) for k, x in _list_items(container))
        return type(part), *forms

    return found._replace(form=visit(value, path, 0))


def replace_leaves(value: Any, leaves: Iterable[Any], *, in_place: bool = False) -> Any:
    """`value` with other leaves. With `in_place`, only tuples are copied."""

    def visit(part: Any, remaining: Iterator[Any], depth: int) -> Any:
        if depth == _MOST_DEPTH or (container := find_container(part)) is None:
            return next(remaining)
        items = _list_items(container)
        children = [visit(child, remaining, depth + 1) for _, child in items]
        changed = [new is not old for (_, old), new in zip(items, children, strict=True)]
        if isinstance(part, tuple) and any(changed):
            return getattr(part, "_make", type(part))(children)
        if any(changed) and not in_place:
            part = copy.copy(part)
        for (key, _), child in itertools.compress(zip(items, children, strict=True), changed):
            find_container(part)[key] = child
        return part

    return visit(value, iter(leaves), 0)
