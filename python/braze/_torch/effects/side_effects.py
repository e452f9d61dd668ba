"""Undoes what running a model changes, and finds the changes that a program would lose."""

from __future__ import annotations

import contextlib
import dis
import enum
import random
import weakref
from collections.abc import Callable, Container, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from braze._run.interrupts import cleanly_interrupted
from braze._torch.compat import FakeTensor, tree_leaves, without_modes
from braze._torch.effects import holders
from braze._torch.effects.holders import ABSENT
from braze._torch.effects.reachable import Place, Reachable
from braze._torch.effects.saved_tensors import SavedTensors
from braze._torch.effects.slots import Slot, take_apart
from braze.errors import CaptureError

_MOST_COMPARED_OBJECTS = 3


class StandIn:
    """The base of the tensors and numbers that exist only during a capture."""

    __slots__ = ()


def find_owner(callee: Any) -> torch.nn.Module | None:
    """The module that `callee` is, or is a method of."""
    owner = callee if isinstance(callee, torch.nn.Module) else getattr(callee, "__self__", None)
    return owner if isinstance(owner, torch.nn.Module) else None


def _has_weights(value: Any) -> bool:
    if isinstance(value, torch.nn.Module):
        return next(value.parameters(), None) is not None
    return isinstance(value, torch.nn.Parameter)


class SideEffects:
    """A context that puts a model back as it was, however the run inside it ends.

    Outside modules, as in closures and globals, it undoes only changes to tensors that the run has
    used. The rest are the caller's own counters and logs, or the work of other threads.
    """

    def __init__(
        self,
        callee: Any,
        *others: Any,
        written: Container[int] | None = None,
        is_strict: bool = False,
        excluded: Iterable[Any] = (),
    ) -> None:
        """`others` are functions and objects that the run uses besides.

        If `written` is given, the run writes to no storages but those with these ids, and no others
        are copied. With `is_strict`, closures and globals count as part of the model. The run must
        not use the `excluded` objects.
        """
        self._roots, self._excluded = (callee, *others), excluded
        self._written, self._is_strict = written, is_strict
        self.owner = find_owner(callee)
        self._model = torch.nn.Module() if self.owner is None else self.owner
        # The tensors that the model has read, by id. A freed tensor leaves the table, because a
        # new object may take its id.
        self._read = weakref.WeakValueDictionary[int, torch.Tensor]()

    def walk(self) -> Reachable:
        """Walks the objects again. The attribute `reachable` describes them as at the start."""
        return Reachable(self._roots, self._excluded, is_strict=self._is_strict)

    def __enter__(self) -> None:
        self.reachable = self.walk()
        self._tensors = SavedTensors(self._written)
        for path, tensor in self.reachable.tensors.values():
            if torch.nn.parameter.is_lazy(tensor):
                raise CaptureError(f"{path} is not initialized yet; run the model once first")
            self._tensors.add(tensor)
        self._owned = {id(parameter) for parameter in self._model.parameters()}
        self._borrowed: set[int] = set()
        self._paused: list[torch.Tensor] = []
        shared = filter(None, map(holders.hold_generator, (random, np.random)))
        self._generators = [*(("random", x) for x in shared), *self.reachable.generators]
        self._own_generator: Any = holders.hold_generator(torch.default_generator)
        self._ending = contextlib.ExitStack()
        self._ending.callback(self._forget)
        self.retry_interrupt = self._ending.enter_context(cleanly_interrupted())
        self._ending.callback(self.undo)

    def __exit__(self, *_: object) -> None:
        self._ending.close()

    def _forget(self) -> None:
        """Frees the copies, which are as large as the model, since a traceback may keep `self`."""
        del self.reachable, self._tensors

    def borrow(self, tensor: torch.Tensor) -> None:
        """Saves a tensor and clears its gradient, the first time that this run borrows it."""
        if id(tensor) not in self._borrowed:
            self._borrowed.add(id(tensor))
            with without_modes():
                self._tensors.add(tensor)
                if tensor.requires_grad and tensor.is_leaf:
                    tensor.grad = None

    def note_use(self, tensor: torch.Tensor) -> None:
        """Saves a tensor before its first use, however it is reached."""
        self._read[id(tensor)] = tensor
        with without_modes():
            self._tensors.add(tensor)

    def note_reads(self, values: Iterable[Any]) -> None:
        """Notes the tensors among the operands of a call into PyTorch as read."""
        for value in values:
            if isinstance(value, (tuple, list)):
                self.note_reads(value)
            elif isinstance(value, torch.Tensor) and id(value) not in self._read:
                self._read[id(value)] = value
                # The tracer takes a function's weights for constants, which may have no gradient.
                if value.requires_grad and value.is_leaf and id(value) not in self._owned:
                    self._paused.append(value)
                    value.requires_grad = False

    def rehearse(self, run: Callable[[], object]) -> None:
        """Learns which tensors outside modules `run` uses, before a run that cannot be watched."""
        if any(self.reachable.is_outside(x) for _, x in self.reachable.tensors.values()):
            with self.watching():
                run()
            used = self._read.copy()
            self.undo()
            self._read = used

    def watching(self) -> TorchFunctionMode:
        """A context that notes the tensors which are read in it."""
        return _ReadWatcher(self)

    def _blame(self, deed: str, path: str) -> str:
        """Finds the first line of the model's code that uses the last name in `path`."""
        functions = [*self._roots, *(type(m).forward for m in self.reachable.modules)]
        functions += (x for x in self.reachable.functions if x.__name__ != "__init__")
        codes = [function.__code__ for function in functions if hasattr(function, "__code__")]
        for name in reversed(path.split(".")):
            for code in codes:
                uses = [i for i in dis.get_instructions(code) if i.argval == name and i.positions]
                if uses:
                    use = next((i for i in uses if i.opname == "STORE_ATTR"), uses[0])
                    line = use.positions and use.positions.lineno
                    return f"the model {deed} at {Path(code.co_filename).name}:{line}"
        return f"the model {deed}"

    def _is_models(self, place: Place) -> bool:
        return self._is_strict or not place.distance.is_outside

    def _is_lost(self, place: Place, old: Any, new: Any) -> bool:
        if place.optimizer_part:
            return True
        olds, news = tree_leaves(old), tree_leaves(new)
        pairs = [pair for pair in zip(olds, news, strict=False) if not holders.is_same(*pair)]
        if any(isinstance(x, torch.Tensor) and id(x) in self._read for x, _ in pairs):
            return True
        # A library fills in its own objects on first use, as with a model's configuration.
        if place.distance.library_objects or not self._is_models(place):
            return False
        if old is ABSENT or new is ABSENT:
            return not place.has_attributes or holders.is_plain(old) or _has_weights(new)
        return len(olds) != len(news) or any(self._may_matter(*pair) for pair in pairs)

    def _may_matter(self, old: Any, new: Any, depth: int = 0) -> bool:
        """Whether the next call may notice that `old` has been replaced by `new`."""
        if holders.is_same(old, new) or depth == _MOST_COMPARED_OBJECTS:
            return False
        if isinstance(old, torch.Tensor):
            return id(old) in self._read
        if holders.is_plain(old) or isinstance(old, (enum.Enum, np.ndarray)):
            return True
        olds, news = (take_apart(getattr(x, "__dict__", None)).leaves for x in (old, new))
        return any(self._may_matter(*pair, depth + 1) for pair in zip(olds, news, strict=False))

    def list_changes(self) -> list[tuple[Slot, Any, Any]]:
        """The Python state that has changed so far, with its old and its new value."""
        with without_modes():
            return [
                (Slot(place, key), old, new)
                for place in self.reachable.places.values()
                for key, old, new in place.holder.list_changes()
            ]

    def blame_change(self, slot: Slot) -> str:
        place = slot.place
        path = slot.path if place.has_attributes else place.path
        kind = "the variable" if place.distance.is_outside else "its attribute"
        return self._blame(f"changes {kind} {path}", path)

    def find_irreparable(self) -> list[str]:
        """The changes so far that no program can make."""
        reasons = []
        for path, tensor in self.reachable.tensors.values():
            if change := self._tensors.describe_change(tensor):
                reasons.append(self._blame(f"gives {path} {change}", path))
        for path, generator in self._generators:
            if any(generator.list_changes()):
                deed = "draws random numbers from Python, NumPy or a generator of its own"
                reasons.append(self._blame(deed, path))
        return list(dict.fromkeys(reasons))

    def find_lost(self) -> list[str]:
        """The changes so far that would make PyTorch's next call differ from this one."""
        lost = (x for x, old, new in self.list_changes() if self._is_lost(x.place, old, new))
        return [*dict.fromkeys(map(self.blame_change, lost)), *self.find_irreparable()]

    def _is_used(self, value: Any) -> bool:
        is_stand_in = issubclass(type(value), (FakeTensor, StandIn))
        return is_stand_in or id(value) in self._read or id(value) in self._borrowed

    def undo(self) -> None:
        for place in self.reachable.places.values():
            changes = (pair for _, *pair in place.holder.list_changes())
            leaves = (leaf for pair in changes for leaf in take_apart(pair).leaves)
            is_own = self._is_strict and not place.distance.library_objects
            if is_own or not place.distance.is_outside or any(map(self._is_used, leaves)):
                place.holder.restore()
        for tensor in self._paused:
            tensor.requires_grad = True
        self._paused.clear()
        self._tensors.restore(lambda x: self._is_used(x) or not self.reachable.is_outside(x))
        self._read.clear()
        self._borrowed.clear()
        self._own_generator.restore()
        for _, generator in self._generators:
            generator.restore()


class _ReadWatcher(TorchFunctionMode):
    def __init__(self, effects: SideEffects) -> None:
        super().__init__()
        self._effects = effects

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        # Dynamo traces this method inside `torch.cond`, whose operands are noted when it runs.
        if not torch.compiler.is_dynamo_compiling():
            self._effects.note_reads([*args, *(kwargs or {}).values()])
        return func(*args, **(kwargs or {}))
