"""Checks, before each step, that the Python state which a program has read is still the same."""

from __future__ import annotations

import collections
import contextlib
import itertools
import operator
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from types import CellType, CodeType, FrameType
from typing import Any

import numpy as np
from torch import Tensor

from braze._torch import compat, locations
from braze._torch.effects import holders
from braze._torch.effects.bytecode import list_texts
from braze._torch.effects.holders import ABSENT
from braze._torch.effects.reachable import MOST_NESTED_ITEMS, Place, Reachable
from braze._torch.effects.slots import Contents, Leaf, Slot, find_container, take_apart
from braze._torch.record.builtin_calls import BuiltinCalls

_REFLECTION = {"getattr", "vars", "__dict__", "globals", "attrgetter", "asdict", "astuple"}


def is_number(value: Any) -> bool:
    """Whether a value is a number that a program can take as an input."""
    return type(value) in (float, np.float64) or (type(value) is int and abs(value) < 2**63)


def is_log(value: Any) -> bool:
    """Whether a value is a list or deque, to which a step can append."""
    return type(value) in (list, collections.deque)


@dataclass
class Lessons:
    """What the calls so far have shown of the state that changes between steps."""

    variables: set[Leaf] = field(default_factory=set)
    """The numbers that have changed, which later programs take as inputs."""
    constants: set[Leaf] = field(default_factory=set)
    """The numbers that must stay constants, since recording failed when they were symbolic."""
    idle: set[Slot] = field(default_factory=set)
    """The attributes that no code of the step names, and whose change left the program alike."""
    growing: set[Slot] = field(default_factory=set)
    """The slots of the dicts and lists that the step adds to. It may not read such a list."""
    needs_values: bool = False
    """Whether a recording must also run the step on the example, since it reads values."""
    builtins: BuiltinCalls = field(default_factory=BuiltinCalls)


class Usage:
    """What a recording may have read."""

    def __init__(self) -> None:
        self._codes: set[CodeType] = set()
        self.names: set[Any] = set()
        """The names that occur in the code that has run."""
        self.tensors: set[int] = set()
        """The ids of the real tensors that the step has used."""
        self.computes_names = False
        """Whether the user's code may read an attribute without naming it."""

    @contextlib.contextmanager
    def observing(self, note_call: Callable[[FrameType], None]) -> Iterator[None]:
        outer = sys.gettrace()

        def note(frame: FrameType, *event: Any) -> Any:
            self._codes.add(frame.f_code)
            note_call(frame)
            local = outer(frame, *event) if outer else None
            if outer:  # coverage.py's trace function reinstalls itself whenever it is called.
                sys.settrace(note)
            return local

        try:
            sys.settrace(note)
            yield
        finally:
            sys.settrace(outer)
        for code in (x for x in self._codes if not locations.is_brazes(x.co_filename)):
            self.names.update(code.co_names, code.co_freevars, list_texts(code.co_consts))
            if locations.is_models(file := code.co_filename) and not locations.is_installed(file):
                self.computes_names |= not _REFLECTION.isdisjoint(code.co_names)


class _Glance:
    """A snapshot of every key and item in some containers, compared quickly by identity."""

    def __init__(self, containers: Iterable[Any]) -> None:
        self._containers = list({id(x): x for x in containers}.values())
        self._dicts = [x for x in self._containers if isinstance(x, dict)]
        self._lengths, self._items = list(map(len, self._containers)), list(self._walk())

    def _walk(self) -> Iterator[Any]:
        chain = itertools.chain.from_iterable
        return itertools.chain(chain(self._containers), chain(map(dict.values, self._dicts)))

    def is_current(self) -> bool:
        return list(map(len, self._containers)) == self._lengths and all(
            map(operator.is_, self._walk(), self._items)
        )


class Table:
    """One place, with the containers in it, as they were when a program was recorded."""

    def __init__(self, place: Place, growing: Collection[Slot], *, is_open: bool) -> None:
        """An open table is a dict to which the step may add keys."""
        self.place, self.is_open = place, is_open
        self._growing = [x.key for x in growing if x.place == place]
        self.values = self._read()
        self.expected = {key: take_apart(value) for key, value in self.values.items()}
        self.current = self.expected
        """The table's contents as of the last `look`."""
        self.arrays = {
            id(x): x.copy()
            for each in self.expected.values()
            for x in each.leaves
            if type(x) is np.ndarray
        }
        self._items: list[Any] = []
        """The keys and the values at the last look."""
        self._containers: list[Any] = []
        self._glance: _Glance | None = None

    def _read(self) -> dict[Any, Any]:
        table = self.place.holder.read()
        for name in compat.MODULE_TABLES:  # They are places of their own.
            table.pop(name, None)
        # No program depends on a log's items, and a dict that grows is a table of its own.
        for key in (x for x in self._growing if x in table):
            if is_log(value := table[key]):
                table[key] = type(value)
            elif isinstance(value, dict) or isinstance(find_container(value), dict):
                table[key] = sys.intern(f"the dict at {id(value)}")
        return table

    def look(self) -> bool:
        """Updates `current`. Returns False if nothing can have changed since the last look."""
        table = self._read()
        items = [*table, *table.values()]
        is_same = len(items) == len(self._items) and all(map(operator.is_, items, self._items))
        if is_same and self._glance and self._glance.is_current():
            return bool(self.arrays)
        self.current = {key: take_apart(value) for key, value in table.items()}
        self._containers = [x for each in self.current.values() for x in each.containers]
        self._items, self._glance = items, _Glance(self._containers)
        return True

    def list_sources(self) -> list[Any] | None:
        """The containers that any change to this table must touch. None if they are not known."""
        find = self.place.holder.list_sources
        return [*find(), *self._containers] if find and not self.arrays else None

    def list_pairs(self) -> Iterator[tuple[Slot, Contents, Contents]]:
        """Each slot, as it was and as it is."""
        absent = take_apart(ABSENT)
        for key in self.expected | self.current:
            yield (
                Slot(self.place, key),
                self.expected.get(key, absent),
                self.current.get(key, absent),
            )


def list_tables(reachable: Reachable, growing: Collection[Slot]) -> list[Table]:
    """A container is watched by value, as part of the attribute that holds it."""
    grown = [x.get() for x in growing]
    tables, opened = [], {*map(id, grown), *(id(find_container(x)) for x in grown)}
    covered: set[int] = set()
    for place in reachable.places.values():
        if id(place.owner) not in covered and type(place.owner) is not np.ndarray:
            tables.append(table := Table(place, growing, is_open=id(place.owner) in opened))
            if not place.distance.library_objects:
                covered.update(id(x) for each in table.expected.values() for x in each.containers)
    return tables


class Watch:
    """Tells whether the state that one program takes for granted is still as it was recorded."""

    def __init__(
        self, tables: list[Table], usage: Usage, lessons: Lessons, variables: Mapping[Leaf, Leaf]
    ) -> None:
        """`variables` maps each symbolic number's leaf to the leaf that the program reads."""
        self._usage, self._lessons, self._variables = usage, lessons, variables
        self._tables = {x.place: x for x in tables if self._may_be_read(x)}
        self._changes: dict[Place, list[Slot]] = {}
        self._restless: dict[Place, Table] = {}
        """The tables that have changed before, which are looked at one by one."""
        self._movable: set[int] = set()
        """The ids of the values that the tables in `_restless` held when recorded."""
        self._glance: _Glance | None = None
        """A snapshot of all the tables that are not in `_restless`."""
        self._homes: dict[int, list[Leaf]] = {}
        """By a tensor's id, the leaves that hold it. A tensor of the same type may replace it."""
        for table in self._tables.values():
            for key, contents in table.expected.items():
                for i, value in enumerate(contents.leaves):
                    if self._is_replaceable(value):
                        self._homes.setdefault(id(value), []).append(
                            Leaf(Slot(table.place, key), i)
                        )
        self._shared_homes = [
            x for k, x in self._homes.items() if len(x) > 1 and k in usage.tensors
        ]

    def _may_be_read(self, table: Table) -> bool:
        place, names = table.place, self._usage.names
        if type(place.owner) is CellType:
            return not names.isdisjoint(table.values)
        if place.optimizer_part:
            return True
        if not place.has_attributes and (
            place.distance.library_objects or len(table.values) > MOST_NESTED_ITEMS
        ):
            return place.path.rpartition(".")[2] in names
        return True

    @staticmethod
    def _is_replaceable(value: Any) -> bool:
        return isinstance(value, Tensor) and not (value.requires_grad and value.is_leaf)

    def _is_like(self, leaf: Leaf, old: Any, new: Any) -> bool:
        if type(old) is np.ndarray and type(new) is np.ndarray:
            if not self._is_named(leaf.slot):  # Comparing a large one takes long.
                return True
            saved = self._tables[leaf.slot.place].arrays[id(old)]
            return (saved.shape, saved.dtype, saved.tobytes()) == (
                new.shape,
                new.dtype,
                new.tobytes(),
            )
        if old is new:
            return True
        if self._is_replaceable(old) and self._is_replaceable(new):
            has_graph = old.requires_grad or new.requires_grad
            is_alike = (old.dtype, old.shape) == (new.dtype, new.shape) and not has_graph
            return is_alike or id(old) not in self._usage.tensors
        if leaf in self._variables:
            return is_number(new) and isinstance(new, int) == isinstance(old, int)
        return holders.is_plain(old) and (type(old), repr(old)) == (type(new), repr(new))

    def _is_named(self, slot: Slot) -> bool:
        """Whether the step's code has a way to read a slot. Any item of a container counts."""
        usage = self._usage
        return slot.key in usage.names or usage.computes_names or not slot.place.has_attributes

    def _is_watched(self, slot: Slot) -> bool:
        """A library may compute a name too, so an attribute is watched until it proves idle."""
        if self._is_named(slot):
            return True
        if any(slot.place.distance):
            return False
        # PyTorch calls a container's modules without naming them.
        table = self._tables[slot.place]
        contents = (x[slot.key] for x in (table.expected, table.current) if slot.key in x)
        return slot not in self._lessons.idle or any(
            callable(x) for y in contents for x in y.leaves
        )

    def _has_changed(self, slot: Slot, old: Contents, new: Contents) -> bool:
        pairs = enumerate(zip(old.leaves, new.leaves, strict=False))
        return old.form != new.form or not all(
            (x is y and type(x) is not np.ndarray) or self._is_like(Leaf(slot, i), x, y)
            for i, (x, y) in pairs
        )

    def look(self) -> None:
        """Brings `read` and `find_tensor` up to date."""
        is_quiet = self._glance is not None and self._glance.is_current()
        sources: list[Any] = []
        for place, table in (self._restless if is_quiet else self._tables).items():
            if is_new := table.look():
                pairs = table.list_pairs()
                self._changes[place] = [x for x, *pair in pairs if self._has_changed(x, *pair)]
            if is_quiet or place in self._restless:
                continue
            if (own := table.list_sources()) is None or (is_new and self._glance):
                self._restless[place] = table
                self._movable.update(id(x) for y in table.expected.values() for x in y.leaves)
            else:
                sources += own
        if not is_quiet:
            self._glance = _Glance(sources)

    def list_changes(self) -> list[Slot]:
        """The state that the program takes for granted, and that is no longer so."""
        self.look()
        changes = [x for x in itertools.chain(*self._changes.values()) if self._is_watched(x)]
        for leaf, source in self._variables.items() if not changes else ():
            if leaf != source and not holders.is_same(self.read(leaf), self.read(source)):
                changes.append(leaf.slot)
        # The program takes one tensor for all the places that held it.
        for homes in self._shared_homes if not changes else ():
            if len({id(self.read(x)) for x in homes}) > 1:
                changes.append(homes[0].slot)
        return changes

    def read(self, leaf: Leaf) -> Any:
        """The leaf's value as of the last `look`."""
        table = self._tables.get(leaf.slot.place)
        contents = table.current.get(leaf.slot.key) if table else None
        return (
            contents.leaves[leaf.index] if contents and leaf.index < len(contents.leaves) else None
        )

    def find_tensor(self, tensor: Any) -> Any:
        """The tensor that is now where `tensor` was."""
        if id(tensor) not in self._movable:
            return tensor
        homes = self._homes.get(id(tensor))
        found = self.read(homes[0]) if homes else None
        return tensor if found is None else found

    def list_changed_numbers(self) -> Iterator[Leaf]:
        for slot in filter(self._is_watched, itertools.chain(*self._changes.values())):
            table = self._tables[slot.place]
            old, new = table.expected.get(slot.key), table.current.get(slot.key)
            if old and new and old.form == new.form:
                for i, pair in enumerate(zip(old.leaves, new.leaves, strict=True)):
                    if all(map(is_number, pair)) and not holders.is_same(*pair):
                        yield Leaf(slot, i)
