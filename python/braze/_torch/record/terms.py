"""The values and the operator calls of a recording.

Terms are interned, so two runs of a model that do the same have the very same steps.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

from braze._torch.builder import Call
from braze._torch.locations import Site


class Refusal(Exception):
    """Says why the code cannot be recorded."""


class Crash(Refusal):
    """The code has raised on the example, perhaps only because it was being recorded."""


class ProgramError(RuntimeError):
    """An operator fails on its operands, as it does in eager PyTorch."""


class Term:
    """A value of the program. An operand is a term, a `Size`, a constant or a list of those."""

    __slots__ = ()


@dataclass(frozen=True, eq=False, slots=True)
class Input(Term):
    """An argument, a weight or a constant tensor."""

    source: Any


@dataclass(frozen=True, eq=False, slots=True)
class Formula(Term):
    """A call without effects, which is written down only where its value is needed."""

    callee: Any
    """An operator's name. A formula that is never written down may have a function instead."""
    operands: tuple[Any, ...]


@dataclass(frozen=True, eq=False, slots=True)
class Step:
    """A call that happens at one point of a run."""

    call: Call
    site: Site


@dataclass(frozen=True, eq=False, slots=True)
class Output(Term):
    step: Step
    index: int


_Made = TypeVar("_Made")


def make_key(operand: Any) -> Hashable:
    """Tells apart what Python takes for equal, such as 1, 1.0 and True, or 0.0 and -0.0."""
    if isinstance(operand, (list, tuple)):
        return tuple(map(make_key, operand))
    return (repr(operand),) * 2 if type(operand) in (bool, float) else operand


class TermTable:
    """Shared by the runs of one capture."""

    def __init__(self) -> None:
        self.inputs: dict[Hashable, Input] = {}
        """The inputs by key, in the order of their first use."""
        self.axis_orders: dict[Term, list[int]] = {}
        """How PyTorch laid out a result, where the rules do not know that."""
        self._terms: dict[Hashable, Any] = {}
        self._numbers: dict[Hashable, int] = {}

    def _intern(self, key: Hashable, make: Callable[[], _Made]) -> _Made:
        if key not in self._terms:
            self._terms[key] = make()
        return self._terms[key]  # type: ignore[no-any-return]

    def get_input(self, key: Hashable, source: Any) -> Input:
        return self.inputs.setdefault(key, Input(source))

    def get_formula(self, callee: Hashable, *operands: Any) -> Formula:
        return self._intern((callee, make_key(operands)), lambda: Formula(callee, operands))

    def get_step(self, previous: Step | None, call: Call, site: Site) -> Step:
        key = previous, call.callee, make_key(call.operands)
        return self._intern(key, lambda: Step(call, site))

    def get_output(self, step: Step, index: int = 0) -> Output:
        return self._intern((index, step), lambda: Output(step, index))

    def number(self, *parts: Any) -> tuple[int]:
        """Value numbering: what is computed alike from equal values gets one value number."""
        return (self._numbers.setdefault(make_key(parts), len(self._numbers)),)
