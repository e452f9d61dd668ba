"""Reads and rewrites the contents of any mutable Python object, as a table."""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import pickle
import random
import types
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from braze._torch import compat

Table = dict[Any, Any]

ABSENT = object()
"""The value of a key that a table lacks."""
# The special methods through which a class may run the model's code.
_CLASS_HOOKS = ("__call__", "__getattr__", "__getitem__")
_PLAIN = (int, float, complex, str, bytes, np.number, np.bool_)


def is_plain(value: Any) -> bool:
    """Whether a value is None, a number or a string.

    This uses `type`, since the recorder's symbolic numbers fool `isinstance`.
    """
    return value is None or issubclass(type(value), _PLAIN)


def is_same(old: Any, new: Any) -> bool:
    return old is new or (is_plain(old) and type(old) is type(new) and old == new)


def has_same_leaves(old: Any, new: Any) -> bool:
    """As `is_same`, but a copy of a container counts as that container."""
    olds, news = compat.tree_leaves(old), compat.tree_leaves(new)
    return len(olds) == len(news) and all(map(is_same, olds, news))


@dataclass
class Holder:
    """Remembers the contents that an object has when this is made."""

    read: Callable[[], Table]
    write: Callable[[Table], object]
    list_sources: Callable[[], list[Any]] | None = None
    """If given, `read` depends on nothing but the items of these containers."""

    def __post_init__(self) -> None:
        self.saved = self.read()

    def list_changes(self) -> Iterator[tuple[Any, Any, Any]]:
        """Each key that has changed, with its old and its new value."""
        now = self.read()
        for key in self.saved | now:
            old, new = self.saved.get(key, ABSENT), now.get(key, ABSENT)
            if not is_same(old, new):
                yield key, old, new

    def restore(self) -> None:
        if any(self.list_changes()) or list(self.read()) != list(self.saved):
            self.write(self.saved)


def hold_items(container: Any) -> Holder | None:
    """A holder for a mutable container's items. None for any other value.

    It calls the built-in class's methods, since a subclass's may forbid or add things.
    """
    kinds = (collections.OrderedDict, dict, list, collections.deque, set)
    kind: Any = next((each for each in kinds if issubclass(type(container), each)), None)
    if kind is None:
        return None

    def read() -> Table:
        is_keyed = issubclass(kind, dict)
        return dict(kind.items(container) if is_keyed else enumerate(kind.__iter__(container)))

    def write(table: Table) -> None:
        if not issubclass(kind, dict) or list(table) != list(kind.keys(container)):
            kind.clear(container)
        if issubclass(kind, dict):
            for key, value in table.items():
                kind.__setitem__(container, key, value)
        else:
            (kind.update if kind is set else kind.extend)(container, table.values())

    return Holder(read, write, lambda: [container])


def _hold_named(
    names: Iterable[str],
    get: Callable[[str], Any],
    assign: Callable[[str, Any], object],
    delete: Callable[[str], object],
) -> Holder:
    names = list(names)

    def read() -> Table:
        table = {}
        for name in names:
            with contextlib.suppress(AttributeError, KeyError, ValueError):
                table[name] = get(name)
        return table

    def write(table: Table) -> None:
        now = read()
        for name in names:
            if name in now and name not in table:
                delete(name)
            elif name in table and not is_same(table[name], now.get(name, ABSENT)):
                assign(name, table[name])

    return Holder(read, write)


def hold_globals(scope: dict[str, Any], names: Iterable[str]) -> Holder:
    return _hold_named(names, scope.__getitem__, scope.__setitem__, scope.__delitem__)


def hold_cell(name: str, cell: types.CellType) -> Holder:
    return _hold_named(
        [name],
        lambda _: cell.cell_contents,
        lambda _, value: setattr(cell, "cell_contents", value),
        lambda _: delattr(cell, "cell_contents"),
    )


def hold_environment() -> Holder:
    """A holder that never restores the environment, which belongs to the whole process."""
    return Holder(lambda: dict(os.environ), lambda _: None)


def hold_slots(owner: Any) -> Holder:
    slots = {
        name: slot
        for kind in type(owner).__mro__
        if "__slots__" in vars(kind)
        for name, slot in vars(kind).items()
        if isinstance(slot, types.MemberDescriptorType)
    }
    return _hold_named(
        slots,
        lambda name: slots[name].__get__(owner),
        lambda name, value: slots[name].__set__(owner, value),
        lambda name: slots[name].__delete__(owner),
    )


def hold_class(kind: type) -> Holder:
    def list_names() -> list[str]:
        return [name for name in vars(kind) if name in _CLASS_HOOKS or not name.startswith("__")]

    def write(table: Table) -> None:
        assign, delete = functools.partial(setattr, kind), functools.partial(delattr, kind)
        _hold_named({*table, *list_names()}, vars(kind).__getitem__, assign, delete).write(table)

    return Holder(lambda: {name: vars(kind)[name] for name in list_names()}, write)


def hold_script_attributes(compiled: Any, names: Iterable[str]) -> Holder:
    """A holder for a TorchScript module's attributes.

    TorchScript keeps them in C++, and gives a new copy of a container at each read.
    """

    def get(name: str) -> Any:
        try:
            return compiled.getattr(name)
        except RuntimeError:  # A file may hold objects of classes that Python does not have.
            return None

    return _hold_named(names, get, compiled.setattr, lambda _: None)


def _hold_state(get: Callable[[], Any], assign: Callable[[Any], object]) -> Holder:
    return Holder(
        lambda: {"state": pickle.dumps(get())}, lambda table: assign(pickle.loads(table["state"]))
    )


def hold_array(value: Any) -> Holder | None:
    """A holder for a writable NumPy array's numbers. None for any other value."""
    if type(value) is np.ndarray and value.flags.writeable and not value.dtype.hasobject:
        return _hold_state(lambda: value, functools.partial(np.copyto, value))
    return None


def hold_generator(value: Any) -> Holder | None:
    """A holder for a random number generator's state. None for any other value."""
    kind = type(value)
    if kind is random.Random or value is random:
        return _hold_state(value.getstate, value.setstate)
    if kind is np.random.RandomState or value is np.random:
        return _hold_state(lambda: value.get_state(legacy=False), value.set_state)
    if kind is np.random.Generator:
        bits = value.bit_generator
        return _hold_state(lambda: bits.state, functools.partial(setattr, bits, "state"))
    if kind is torch.Generator:
        return _hold_state(
            lambda: value.get_state().numpy(), lambda x: value.set_state(torch.from_numpy(x))
        )
    return None
