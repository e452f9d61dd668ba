"""Decides what becomes of the Python state that a call of the model changes.

A tensor that is rebound to one of the same type is state of the compiled model. Any other change
must make no difference to later calls, as a memo makes none.
"""

from __future__ import annotations

import collections
from collections.abc import Hashable, Iterable
from types import FunctionType
from typing import Any

from torch import Tensor

from braze._torch import compat
from braze._torch.effects import bytecode, holders, slots
from braze._torch.effects.holders import ABSENT
from braze._torch.effects.reachable import Reachable
from braze._torch.effects.side_effects import SideEffects
from braze._torch.effects.slots import Slot
from braze._torch.record import arithmetic, numbers
from braze._torch.record.arithmetic import Number, Origin
from braze._torch.record.model_recorder import ModelRecorder
from braze._torch.record.sym_node import unwrap
from braze._torch.record.tensors import RecordedTensor
from braze._torch.record.terms import Refusal
from braze._torch.weight_sources import identify, is_dense

aten = compat.aten
_MOST_SUMMARIZED_OBJECTS = 3

Changes = dict[Slot, Any]
"""The new value of each slot that a call has changed."""


def _is_same_type(old: Any, new: Any) -> bool:
    if not is_dense(old) or type(old) is RecordedTensor or not isinstance(new, Tensor):
        return False
    sizes = (getattr(unwrap(size), "hint", size) for size in new.shape)
    return bool(old.dtype == new.dtype and list(old.shape) == list(sizes))


def _find_rebound(old: Any, new: Any) -> list[int] | None:
    """The positions of the changed leaves. None unless each is a tensor of an unchanged type."""
    olds, news = slots.take_apart(old), slots.take_apart(new)
    if olds.form != news.form:
        return None
    pairs = enumerate(zip(olds.leaves, news.leaves, strict=True))
    changed = {i: pair for i, pair in pairs if not holders.is_same(*pair)}
    return list(changed) if all(_is_same_type(*pair) for pair in changed.values()) else None


class TensorState:
    """The tensors that a model rebinds and reads, in any of its entry points."""

    def __init__(self) -> None:
        self._rebound: dict[Slot, dict[int, Tensor]] = collections.defaultdict(dict)
        self._read: set[Hashable] = set()
        self.slots: dict[Slot, dict[int, str]] = {}
        """By slot and leaf, the name of each piece of state."""

    def __len__(self) -> int:
        return sum(map(len, self.slots.values()))

    def note_rebinding(self, slot: Slot, old: Any, new: Any) -> None:
        if not slot.place.distance.is_outside and (positions := _find_rebound(old, new)):
            leaves = slots.take_apart(old).leaves
            self._rebound[slot].update((i, leaves[i]) for i in positions)

    def note_reads(self, tensors: Iterable[Tensor]) -> None:
        """A tensor that is only ever stored, such as an attention map, needs no state."""
        self._read.update(identify(x) for x in tensors if is_dense(x))
        for slot, rebound in self._rebound.items():
            paths = slots.take_apart(slot.place.holder.saved[slot.key], slot.path).paths
            for i in (i for i, x in rebound.items() if identify(x) in self._read):
                self.slots.setdefault(slot, {}).setdefault(i, paths[i])


class RunState:
    """Puts the state into the model for one run, and has the program store what the run leaves."""

    def __init__(self, state: TensorState, recorder: ModelRecorder) -> None:
        self._state, self._recorder = state, recorder
        self._originals = {slot: slot.get() for slot in state.slots}
        self._installed: dict[Slot, list[Any]] = {}
        for slot, names in state.slots.items():
            leaves = self._installed[slot] = slots.take_apart(slot.get()).leaves
            for i, name in names.items():
                leaves[i] = recorder.add_state(name, leaves[i])
            slot.put(slots.replace_leaves(slot.get(), leaves))

    def _list_pairs(self) -> list[tuple[Slot, Tensor, RecordedTensor, Tensor]]:
        """For each piece: its slot, its first value, its tensor in this run, and its new one."""
        pairs = []
        for slot, names in self._state.slots.items():
            original, now = self._originals[slot], slot.get()
            self._state.note_rebinding(slot, original, now)
            rebound = _find_rebound(original, now)
            if rebound is None:
                raise Refusal(self._recorder.side_effects.blame_change(slot))
            olds, news = (slots.take_apart(x).leaves for x in (original, now))
            pairs += [(slot, olds[i], self._installed[slot][i], news[i]) for i in names]
        return pairs

    def _expect_unshared(self, pairs: list[tuple[Slot, Tensor, RecordedTensor, Tensor]]) -> None:
        """State has memory of its own, so a write through an alias would not reach it."""
        recorder = self._recorder
        inputs = [*recorder.arguments, *recorder.held.values()]
        written = [x for x in inputs if x.memory.last_write is not None]
        storages = collections.Counter(identify(x)[0] for x in recorder.list_held_tensors())
        news = [recorder.to_value(new).memory for *_, new in pairs]
        for (slot, first, own, _), memory in zip(pairs, news, strict=True):
            is_kept = memory is own.recorded.memory
            is_shared = news.count(memory) > 1 or storages[identify(first)[0]] > 1
            is_shared |= not is_kept and any(x.memory is memory for x in inputs)
            suspects = (own.recorded.memory, memory, *recorder.list_memories(first))
            if is_shared and any(x.memory in suspects for x in written):
                raise Refusal(
                    f"the model writes in place to {slot.path}, which shares its memory with "
                    "another tensor; assign a clone()"
                )

    def store(self, results: list[Any]) -> list[Any]:
        """Records the stores to the state, once the model has returned.

        Returns `results`, with a copy of any result that a store would overwrite.
        """
        recorder, pairs = self._recorder, self._list_pairs()
        self._expect_unshared(pairs)
        pairs = [pair for pair in pairs if pair[2] is not pair[3]]
        stale = {own.recorded.memory for _, _, own, _ in pairs}

        def keep(value: Any) -> Any:
            is_stale = isinstance(value, Tensor) and recorder.to_value(value).memory in stale
            return recorder.call(aten.clone.default, value) if is_stale else value

        for *_, new in pairs:
            for size in new.shape:
                arithmetic.fix(unwrap(size))
        results, stores = list(map(keep, results)), [(own, keep(new)) for *_, own, new in pairs]
        for own, new in stores:
            recorder.call(aten.copy_.default, own, new)
        for slot, original in self._originals.items():
            slot.put(original)
        return results


def summarize(value: Any, depth: int = 0) -> Hashable:
    """A key that is equal for values that two calls have computed in the same way."""
    contents = slots.take_apart(value)

    def of_leaf(leaf: Any) -> Any:
        if type(leaf) is RecordedTensor:
            return leaf.recorded.value_number
        if type(number := unwrap(leaf)) is Number:
            return number.value_number
        if holders.is_plain(leaf):
            return repr(leaf)
        if isinstance(leaf, Tensor) or depth == _MOST_SUMMARIZED_OBJECTS:
            return id(leaf)
        return type(leaf), summarize(getattr(leaf, "__dict__", None), depth + 1)

    return contents.form, *map(of_leaf, contents.leaves)


def _depends_on_the_call(value: Any) -> bool:
    leaves = slots.take_apart(value).leaves
    return any(type(x) is RecordedTensor and x.recorded.origin > Origin.WEIGHT for x in leaves)


def _is_read(path: str, functions: Iterable[FunctionType]) -> bool:
    name = path.rpartition(".")[2]
    return any(bytecode.reads_beyond_appending(x.__code__, name) for x in functions)


def expect_nothing_handed_out(recorder: ModelRecorder, changes: Changes) -> None:
    """Refuses a hook that collects activations for the caller, since compiled code runs no hook."""
    effects, started = recorder.side_effects, recorder.locator.functions
    outside = [
        slot
        for slot, value in changes.items()
        if slot.place.distance.is_outside and _depends_on_the_call(value)
    ]
    if outside and effects.owner is not None:
        tables = [compat.list_forward_hooks(x) for x in (None, *effects.owner.modules())]
        hooks = Reachable(tables)
        others = [
            x
            for x in effects.reachable.functions
            if (x.__code__.co_filename, x.__code__.co_firstlineno) in started
            and x not in hooks.functions
        ]
        for slot in (x for x in outside if x.place.identity in hooks.places):
            # The model itself may be the one that the hook collects for.
            if not _is_read(name := slot.place.path or slot.key, others):
                raise Refusal(
                    f"a hook keeps a tensor in {name}, where a compiled model cannot put it; "
                    "remove the hook, or compile a function that returns the tensor"
                )


def expect_logs_unread(effects: SideEffects, changes: Changes) -> None:
    """A list outside the model may grow with each call, as long as the model only adds to it."""
    for slot in changes:
        place = slot.place
        is_sequence = isinstance(place.owner, (list, collections.deque))
        has_grown = is_sequence and slot.key not in place.holder.saved
        if has_grown and not is_own(slot) and _is_read(place.path, effects.reachable.functions):
            raise Refusal(effects.blame_change(slot))


def is_own(slot: Slot) -> bool:
    """Whether a slot is part of a module, and neither the caller's nor a library's."""
    return not any(slot.place.distance)


def hide_counters(changes: Changes, recorder: ModelRecorder) -> None:
    """Replaces each changed number outside the model with one that no program can compute.

    A caller's counter may thus keep changing, but a model that computes with it is refused.
    """
    for slot, value in changes.items():
        old = slot.place.holder.saved.get(slot.key, ABSENT)
        if not is_own(slot) and type(value) in (int, float) and old is not ABSENT:
            slot.put(numbers.wrap(Number(recorder, type(value), None, Origin.DATA, slot, value)))
