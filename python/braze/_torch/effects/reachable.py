"""Finds the tensors and the mutable Python objects that a model can reach."""

from __future__ import annotations

import argparse
import collections
import contextlib
import functools
import os
import sys
import types
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from braze._torch import compat, locations
from braze._torch.effects import bytecode, holders, optimizer_tables
from braze._torch.effects.holders import Holder

# The standard library's other classes, such as queues and loggers, are shared with other threads.
_NAMESPACES = (
    types.SimpleNamespace,
    argparse.Namespace,
    collections.UserDict,
    collections.UserList,
    collections.ChainMap,
)
_DATA = (torch.utils.data.Dataset, torch.utils.data.DataLoader)
# The walk stops after this many library objects in a row. That is enough to reach a KV cache's
# tensors, but not a trainer's threads.
_MOST_LIBRARY_OBJECTS = 3
# A larger container is data, such as a vocabulary, and only its tensors and modules are followed.
MOST_NESTED_ITEMS = 4096

_WRAPPED: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__self__", "__func__"),
    types.BuiltinMethodType: ("__self__",),
    functools.partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget",),
}


class Distance(NamedTuple):
    """What lies between an object and the last module or optimizer on the way to it."""

    is_outside: bool = False
    """Whether there is no such module, or the way leads through a closure, a global or a hook."""
    library_objects: int = 0


@dataclass(unsafe_hash=True)
class Place:
    """A table of mutable values. Two walks give equal places for the same table."""

    owner: Any = field(compare=False)
    identity: tuple[int, object]
    """The id of the owner, and which of its tables this is."""
    holder: Holder = field(compare=False)
    path: str = field(compare=False)
    distance: Distance = field(compare=False)
    has_attributes: bool = field(compare=False)
    """Whether the keys are names of attributes or variables, and not the items of a container."""
    optimizer_part: str | None = field(default=None, compare=False)
    """Which kind of an optimizer's tables it is, if any."""


def join(path: str, key: object) -> str:
    return f"{path}.{key}" if path else str(key)


def _is_standard(module: str) -> bool:
    package = module.partition(".")[0]
    return package in sys.stdlib_module_names or package == "braze"


def _is_standard_class(kind: type) -> bool:
    """Braze's subclass of a library's class counts as that library's."""
    is_brazes = kind.__module__.partition(".")[0] == "braze"
    return _is_standard((kind.__mro__[1] if is_brazes else kind).__module__)


@functools.cache
def _is_users(module: str | None) -> bool:
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    is_torch = (module or "").partition(".")[0] == "torch"
    return not (_is_standard(module or "") or is_torch or locations.is_installed(file))


def _find_referent(reference: Any) -> Any:
    if type(reference) is weakref.ref:
        return reference()
    with contextlib.suppress(ReferenceError, AttributeError):
        return reference.__repr__.__self__
    return None


class Reachable:
    """Walks the objects that some roots reach, and saves each table's present contents."""

    def __init__(
        self, roots: Iterable[Any], excluded: Iterable[Any] = (), *, is_strict: bool = False
    ) -> None:
        """With `is_strict`, it also holds the NumPy arrays of closures and globals."""
        self._is_strict = is_strict
        self.places: dict[tuple[int, object], Place] = {}
        self.tensors: dict[int, tuple[str, torch.Tensor]] = {}
        self.modules: list[torch.nn.Module] = []
        self.optimizers: list[torch.optim.Optimizer] = []
        self.schedulers: dict[int, torch.optim.lr_scheduler.LRScheduler] = {}
        self.functions: list[types.FunctionType] = []
        """The functions that are the user's own, and not a library's."""
        self.generators: list[tuple[str, Holder]] = []
        """The random number generators, with their paths."""
        self.arrays: list[np.ndarray[Any, Any]] = []
        self.has_iterators = False
        self._python_modules: list[types.ModuleType] = []
        self._names: dict[str, None] = {}
        """Every name that occurs in `functions`."""
        self._globals: dict[int, dict[str, None]] = {}
        """By the id of a scope, the names that are held."""
        self._seen = {id(value): (Distance(), value) for value in excluded}
        self._waiting: collections.deque[tuple[Any, str, Distance]] = collections.deque()
        # Roots are explored one at a time, so that an object's path is the shortest from the first
        # root that reaches it.
        for root in roots:
            self._explore(root)

    def is_outside(self, value: Any) -> bool:
        """Whether a value has been reached, but is part of no module."""
        return id(value) in self._seen and self._seen[id(value)][0].is_outside

    def _explore(self, root: Any) -> None:
        self._waiting.append((root, "", Distance(is_outside=True)))
        while self._waiting:
            value, path, distance = self._waiting.popleft()
            if issubclass(type(value), torch.nn.Module) or optimizer_tables.has_own_tables(value):
                distance = Distance()
            if id(value) not in self._seen or distance < self._seen[id(value)][0]:
                self._seen[id(value)] = distance, value
                self._visit(value, path, distance)
            # Any function may read a variable of any Python module that is within reach.
            for module in () if self._waiting else self._python_modules:
                self._add_globals(vars(module), (x for x in self._names if x in vars(module)))

    def _follow(self, items: Iterable[tuple[Any, Any]], path: str, distance: Distance) -> None:
        self._waiting.extend(
            (value, join(path, key) if isinstance(key, (str, int)) else path, distance)
            for key, value in items
            if not holders.is_plain(value)
        )

    def _hold(self, owner: Any, role: object, *details: Any) -> Place:
        place = self.places[id(owner), role] = Place(owner, (id(owner), role), *details)
        return place

    def _add(self, owner: Any, role: object, *details: Any) -> None:
        place = self._hold(owner, role, *details)
        items: Iterable[tuple[Any, Any]] = place.holder.saved.items()
        if len(place.holder.saved) > MOST_NESTED_ITEMS:
            items = (x for x in items if isinstance(x[1], (torch.Tensor, torch.nn.Module)))
        self._follow(items, place.path, place.distance)

    def _add_items(self, container: Any, path: str, distance: Distance, *, named: bool) -> None:
        if holder := holders.hold_items(container):
            self._add(container, "items", holder, path, distance, named)

    def _visit(self, value: Any, path: str, distance: Distance) -> None:
        kind, outside = type(value), distance._replace(is_outside=True)
        if issubclass(kind, torch.nn.Module):
            self._visit_module(value, path)
        elif issubclass(kind, torch.Tensor):
            self.tensors.setdefault(id(value), (path, value))
            self._add_items(vars(value), path, distance, named=False)
            for name in compat.HOOK_TABLES:
                self._visit_hooks(getattr(value, name), path)
        elif optimizer_tables.has_own_tables(value):
            self._visit_optimizer(value, path or kind.__name__)
        elif kind is compat.ScriptMethod:
            self._visit_script(value.owner, path)
        elif kind is types.FunctionType:
            self._visit_function(value, outside)
        elif kind in _WRAPPED:
            self._follow(((None, getattr(value, name)) for name in _WRAPPED[kind]), path, distance)
        elif issubclass(kind, type):
            for base in value.__mro__:
                if _is_users(base.__module__):
                    self._add(base, "class", holders.hold_class(base), "", outside, True)
        elif issubclass(kind, types.ModuleType):
            self._python_modules += [value] if _is_users(value.__name__) else []
        elif kind in (weakref.ref, *weakref.ProxyTypes):
            self._follow([(None, _find_referent(value))], path, distance)
        elif issubclass(kind, _DATA):
            # Its attributes are watched, but the data behind them is too much to follow.
            if holder := holders.hold_items(vars(value)):
                self._hold(value, "items", holder, path, Distance(True, 1), True)
        else:
            self._visit_object(value, path, distance)

    def _visit_module(self, module: torch.nn.Module, path: str) -> None:
        own, outside, attributes = Distance(), Distance(is_outside=True), vars(module)
        self.modules.append(module)
        self._follow([(None, type(module))], path, outside)
        if (compiled := compat.find_script_object(module)) is not None:
            self._visit_script(compiled, path)
            return
        if holder := holders.hold_items(attributes):
            self._hold(attributes, "items", holder, path, own, True)
        for name, value in attributes.items():
            if name in compat.MODULE_TABLES:
                self._add_items(value, path, own, named=True)
            elif name in compat.MODULE_INTERNALS:
                self._visit_hooks(value, join(path, name))
            else:
                self._follow([(name, value)], path, own)

    def _visit_optimizer(self, optimizer: torch.optim.Optimizer, path: str) -> None:
        """Follows all of an optimizer's state, even a library's, since it affects the next step."""
        self.optimizers.append(optimizer)
        self._follow([(None, type(optimizer))], path, Distance(is_outside=True))
        for role, name, holder in optimizer_tables.hold_tables(optimizer):
            own = join(path, name) if name else path
            self._add(optimizer, role, holder, own, Distance(), False, role[0])

    def _visit_script(self, compiled: Any, path: str) -> None:
        attributes, modules = compat.list_script_members(compiled)
        holder = holders.hold_script_attributes(compiled, attributes)
        self._add(holder, "script", holder, path, Distance(), True)
        for name in modules:
            self._visit_script(compiled.getattr(name), join(path, name))

    def _visit_hooks(self, table: Any, path: str) -> None:
        """The table is PyTorch's own, and what is in it comes from outside the model."""
        if holder := holders.hold_items(table):
            self._hold(table, "items", holder, path, Distance(library_objects=1), False)
            self._follow(holder.saved.items(), path, Distance(is_outside=True))

    def _visit_function(self, function: types.FunctionType, outside: Distance) -> None:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        if not _is_users(function.__globals__.get("__name__")):
            # A library's function may wrap the user's, but its caches are its own.
            items = (x for pair in cells.items() for x in holders.hold_cell(*pair).saved.items())
            self._follow((x for x in items if callable(x[1]) or torch.is_tensor(x[1])), "", outside)
            return
        self.functions.append(function)
        for name, cell in cells.items():
            self._add(cell, "cell", holders.hold_cell(name, cell), "", outside, True)
        self._add_items(vars(function), function.__name__, outside, named=True)
        defaults = function.__defaults__, function.__kwdefaults__
        self._follow([(function.__name__, defaults)], "", outside)
        own, names, imports = bytecode.list_names(function.__code__)
        self._names.update(dict.fromkeys(names))
        self._add_globals(function.__globals__, own)
        self._follow(((None, sys.modules.get(name)) for name in imports), "", outside)
        if "environ" in names or "getenv" in names:
            self._hold(os, "environment", holders.hold_environment(), "", outside, True)

    def _add_globals(self, scope: dict[str, Any], names: Iterable[str]) -> None:
        """A scope is one place, however many functions use it."""
        known = self._globals.setdefault(id(scope), {})
        if new := [name for name in names if name not in known]:
            known.update(dict.fromkeys(new))
            outside = Distance(is_outside=True)
            self._hold(scope, "globals", holders.hold_globals(scope, known), "", outside, True)
            self._follow(((name, scope.get(name)) for name in new), "", outside)

    def _visit_object(self, value: Any, path: str, distance: Distance) -> None:
        kind = type(value)
        self._add_items(value, path, distance, named=False)
        if issubclass(kind, (tuple, frozenset)):
            self._follow(enumerate(value), path, distance)
        self.arrays += [value] if kind is np.ndarray else []
        if issubclass(kind, torch.optim.lr_scheduler.LRScheduler):
            self.schedulers[id(value)] = value
        self.has_iterators |= hasattr(kind, "__next__")
        is_own = not distance.library_objects and (self._is_strict or not distance.is_outside)
        if is_own and (holder := holders.hold_array(value)):
            self._add(value, "numbers", holder, path, distance, False)
        if not distance.library_objects and (holder := holders.hold_generator(value)):
            self.generators.append((path, holder))
        if _is_users(kind.__module__):
            self._follow([(None, kind)], path, distance)
        elif not issubclass(kind, _NAMESPACES):
            if _is_standard_class(kind) or distance.library_objects == _MOST_LIBRARY_OBJECTS:
                return
            distance = distance._replace(library_objects=distance.library_objects + 1)
        self._add(value, "slots", holders.hold_slots(value), path, distance, True)
        if kind.__dictoffset__:
            self._add_items(object.__getattribute__(value, "__dict__"), path, distance, named=True)
