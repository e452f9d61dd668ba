"""Calls that a step makes once its program has run, such as those that log its loss."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

from braze._run import containers, pytrees
from braze._run.conversion import is_symbolic, is_tensor
from braze._torch import compat
from braze._torch.effects import holders
from braze._torch.effects.slots import Slot, take_apart
from braze._torch.record import recorder
from braze._torch.record.tensors import RecordedTensor
from braze._torch.record.terms import Refusal

_USES = """getattr bool int index float format str len iter getitem contains eq ne lt le gt ge neg
    add radd sub rsub mul rmul mod floordiv truediv rtruediv pow rpow"""


def refuse(reason: str) -> NoReturn:
    """Refuses the step that is being recorded, at the line that is running."""
    if running := recorder.find_running():
        running.refuse(reason)
    raise Refusal(reason)


class Unusable:
    """A placeholder that refuses the step when it is used in any way."""

    __slots__ = ("_reason",)

    def __init__(self, reason: str) -> None:
        self._reason = reason

    def _refuse(self, *_: Any) -> NoReturn:
        refuse(self._reason)

    __hash__ = object.__hash__


for _use in _USES.split():
    setattr(Unusable, f"__{_use}__", Unusable._refuse)


class _Result(Unusable):
    """The result of a deferred call. It can only be passed to another such call, or be returned."""

    __slots__ = ("_number",)

    def __init__(self, reason: str, number: int) -> None:
        super().__init__(reason)
        self._number = number


@dataclass(frozen=True)
class _Computed:
    number: int


def snapshot(value: Any) -> Any:
    """A copy without gradients, which later writes to its tensors do not reach."""
    if is_tensor(value):
        return value.detach().clone()
    is_plain = is_symbolic(value) or pytrees.is_constant(value)
    parts = None if is_plain else containers.split(value, any_object=True)
    return parts.rebuild(list(map(snapshot, parts.children))) if parts else value


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """Only Python's own dicts, tuples and lists are opened."""
    if type(value) is dict:
        return {key: map_leaves(function, x) for key, x in value.items()}
    if type(value) in (tuple, list):
        return type(value)(map_leaves(function, x) for x in value)
    return function(value)


def _is_computed(value: Any) -> bool:
    if is_tensor(value) or is_symbolic(value) or containers.split(value) is not None:
        return True
    with compat.without_modes():
        parts = () if callable(value) else take_apart(getattr(value, "__dict__", None)).leaves
    return any(type(x) is RecordedTensor for x in parts)


def _give(value: Any) -> Any:
    return value


class Script:
    """The deferred calls of one run. The last gives the step's result."""

    def __init__(self) -> None:
        self._calls: list[tuple[Callable[..., Any], Any]] = []
        self.values: list[Any] = []
        """The values that the program must compute as arguments for the calls."""
        self.has_plain_floats = False

    def add(self, function: Callable[..., Any], args: Any, kwargs: Any, reason: str) -> Any:
        """`reason` is the refusal for a step that computes with what this returns."""

        def note(value: Any) -> Any:
            self.has_plain_floats |= type(value) is float
            if type(value) is _Result or holders.is_plain(value):
                return value
            if function is not _give and not _is_computed(value):
                return value
            self.values.append(snapshot(value))
            return _Computed(len(self.values) - 1)

        self._calls.append((function, map_leaves(note, (args, kwargs))))
        return _Result(reason, len(self._calls) - 1)

    def finish(self, result: Any) -> None:
        self.add(_give, (result,), {}, "")

    def describe(self) -> Hashable:
        """A key that is equal for scripts that do the same with the same values."""

        def identify(x: Any) -> Any:
            if type(x) is _Result:
                return ("result", x._number)
            return x if type(x) is _Computed or holders.is_plain(x) else ("object", id(x))

        return tuple((function, repr(map_leaves(identify, x))) for function, x in self._calls)

    def replay(self, values: list[Any]) -> Any:
        results: list[Any] = []

        def fill(x: Any) -> Any:
            if type(x) is _Result:
                return results[x._number]
            return values[x.number] if type(x) is _Computed else x

        for function, arguments in self._calls:
            args, kwargs = map_leaves(fill, arguments)
            results.append(function(*args, **kwargs))
        return results[-1]


def deferred(function: Callable[..., Any], reason: str) -> Callable[..., Any]:
    """Stands for `function` while a step is recorded. See `Script.add` for `reason`."""

    def defer(*args: Any, **kwargs: Any) -> Any:
        running: Any = recorder.find_running()
        return running.script.add(function, args, kwargs, reason)

    return defer


@dataclass(frozen=True)
class _Extension:
    slot: Slot

    def __call__(self, values: list[Any]) -> None:
        self.slot.get().extend(values)


class _Log(Unusable):
    """Stands for a list that the step only adds to."""

    __slots__ = ("_kind", "_slot")

    def __init__(self, slot: Slot) -> None:
        super().__init__(
            f"it adds to {slot.path} and reads it too; read it outside the step, or keep a "
            "tensor of a fixed shape in its place,"
        )
        self._slot, self._kind = slot, type(slot.get())

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._kind

    def append(self, value: Any) -> None:
        self.extend([value])

    def extend(self, values: Iterable[Any]) -> None:
        deferred(_Extension(self._slot), "")(list(values))

    def __iadd__(self, values: Iterable[Any]) -> _Log:
        self.extend(values)
        return self


@contextlib.contextmanager
def deferring_additions(slots: Iterable[Slot]) -> Iterator[None]:
    """Each of `slots` holds a list that grows."""

    def restore(slot: Slot, original: Any, log: _Log) -> None:
        is_replaced = slot.get() is not log
        slot.put(original)
        if is_replaced:
            log._refuse()

    with contextlib.ExitStack() as stack:
        for slot in slots:
            stack.callback(functools.partial(restore, slot, slot.get(), log := _Log(slot)))
            slot.put(log)
        yield
