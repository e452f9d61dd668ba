"""Has a compiled step assign the tensors and numbers that the model assigns in Python."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from braze._run import pytrees
from braze._run.conversion import is_symbolic
from braze._torch import compat
from braze._torch.effects import holders, slots
from braze._torch.effects.holders import ABSENT
from braze._torch.effects.reachable import Reachable
from braze._torch.effects.side_effects import SideEffects
from braze._torch.effects.slots import Contents, Leaf, Slot
from braze._torch.record.arithmetic import Number, Origin
from braze._torch.record.tensors import RecordedTensor
from braze._torch.train.watching import Table, is_log, is_number


@dataclass(frozen=True)
class Store:
    slot: Slot
    positions: tuple[int, ...] | None
    """The leaves that change. None if the whole value is new."""
    in_place: bool = False

    def save(self) -> Callable[[], None]:
        """Returns a function that puts the slot's present contents back."""
        value = self.slot.get()
        leaves = slots.take_apart(value).leaves
        return lambda: self.slot.put(slots.replace_leaves(value, leaves, in_place=True))

    def apply(self, values: list[Any]) -> None:
        if self.positions is None:
            self.slot.put(values[0])
        else:
            self.slot.put_leaves(
                dict(zip(self.positions, values, strict=True)), in_place=self.in_place
            )


def _is_storable(value: Any) -> bool:
    if isinstance(value, torch.Tensor):
        return not isinstance(value, torch.nn.Parameter)
    return is_symbolic(value) or pytrees.is_constant(value)


def _is_memo(tensor: RecordedTensor) -> bool:
    """Whether a tensor follows from dynamic sizes alone, as a cached mask does."""
    return tensor.recorded.origin in (Origin.CONSTANT, Origin.HOST) and Number in map(
        type, tensor.recorded.shape
    )


def _list_state(table: Table) -> list[tuple[Slot, Contents, Contents]]:
    """The slots whose changes a compiled step must repeat, with their old and new contents.

    In a library's object only numbers and flags count, unless the step gives the object a tensor
    that is not a memo. Its other attributes may then say how to use that tensor.
    """
    pairs = list(table.list_pairs())
    if not table.place.distance.library_objects:
        return pairs
    if not table.place.has_attributes and not table.is_open:
        return []
    tensors = (x for *_, new in pairs for x in new.leaves if type(x) is RecordedTensor)
    if not all(map(_is_memo, tensors)):
        return pairs
    firsts = (table.values.get(slot.key) for slot, *_ in pairs)
    return [
        x for x, first in zip(pairs, firsts, strict=True) if is_number(first) or type(first) is bool
    ]


def _plan(
    table: Table, slot: Slot, first: Any, old: Contents, new: Contents, changed: list[int]
) -> Store | None:
    """None for a change that a step cannot repeat, such as a list that grows."""
    if slots.take_apart(first).form != old.form or not all(
        _is_storable(new.leaves[i]) for i in changed
    ):
        return None
    if old.form == new.form and first is not ABSENT:
        return Store(slot, tuple(changed), in_place=slot.get() is first)
    takes_keys = slot.place.has_attributes or slot.place.optimizer_part is not None
    takes_keys |= table.is_open and isinstance(slot.key, str)
    is_first_use = first is None or (first is ABSENT and takes_keys)
    return Store(slot, None) if is_first_use or slot.get() is None else None


def _has_grown(table: Table, slot: Slot, old: Contents, new: Contents) -> bool:
    """Whether a slot holds the same list, record or dict as before, with a changed structure."""
    first = table.values.get(slot.key)
    parts = slots.find_container(first)
    is_named = isinstance(parts, dict) and bool(parts) and all(isinstance(x, str) for x in parts)
    is_own = slot.place.has_attributes or table.is_open
    return is_own and (is_log(first) or is_named) and first is slot.get() and old.form != new.form


def _find_slots(tables: list[Table], grown: set[int]) -> set[Slot]:
    """The slots that hold the containers with ids in `grown`, unless those are also nested."""
    contents = [(Slot(x.place, key), x) for x in tables for key in x.values]
    nested = (y for slot, x in contents for y in x.expected[slot.key].containers[1:])
    alone = grown.difference(map(id, nested))
    return {slot for slot, table in contents if id(table.values[slot.key]) in alone}


def list_leftovers(effects: SideEffects) -> list[tuple[Slot, Any, Any]]:
    """The changes so far that leave a library's object with a tensor that is more than a memo."""

    def is_state(tensor: torch.Tensor) -> bool:
        if type(tensor) is not RecordedTensor:
            return False
        memory = tensor.recorded.memory
        return memory.origin in (Origin.WEIGHT, Origin.DATA) or memory.last_write is not None

    def holds_state(value: Any) -> bool:
        found = Reachable([value], effects.reachable.modules).tensors.values()
        return any(is_state(x) for _, x in found)

    with compat.without_modes():
        changes = (x for x in effects.list_changes() if x[0].place.distance.library_objects)
        found = [(slot, old, new) for slot, old, new in changes if holds_state(new)]
        # The object may have dropped the container since, as a GradScaler does.
        kept = effects.walk().places if found else {}
    return [x for x in found if x[0].place.identity in kept]


class Assignments:
    """The assignments of one run that a compiled step can repeat.

    Making this undoes them, so that any change which is left can be refused.
    """

    def __init__(self, tables: list[Table], installed: Mapping[Leaf, Any]) -> None:
        """`installed` has the symbolic numbers that the run has started with."""
        self.stores: list[Store] = []
        self.values: list[list[Any]] = []
        self.counters: set[Leaf] = set()
        """The plain numbers that the run has changed."""
        reverts = []
        grown: set[int] = set()
        for table in tables:
            table.look()
            for slot, old, new in _list_state(table):
                first = table.values.get(slot.key, ABSENT)
                if self._add(table, slot, first, old, new, installed):
                    reverts.append((slot, first, old))
                elif _has_grown(table, slot, old, new):
                    grown.add(id(first))
        self.growing = _find_slots(tables, grown) if grown else set()
        """The slots of the lists and the dicts that the run has added to."""
        for slot, first, old in reverts:
            slot.put(
                slots.replace_leaves(first, old.leaves, in_place=True)
                if old.form and not isinstance(first, tuple)
                else first
            )

    def _add(
        self,
        table: Table,
        slot: Slot,
        first: Any,
        old: Contents,
        new: Contents,
        installed: Mapping[Leaf, Any],
    ) -> bool:
        changed = list(range(len(new.leaves)))
        if old.form == new.form:
            starts = [installed.get(Leaf(slot, i), x) for i, x in enumerate(old.leaves)]
            changed = [i for i in changed if not holders.is_same(starts[i], new.leaves[i])]
        if not changed or not (store := _plan(table, slot, first, old, new, changed)):
            return False
        self.stores.append(store)
        self.values.append(
            [slot.get()] if store.positions is None else [new.leaves[i] for i in changed]
        )
        self.counters.update(
            Leaf(slot, i)
            for i in store.positions or ()
            if is_number(old.leaves[i]) and is_number(new.leaves[i])
        )
        return True
