"""The numbers that Python computes before each step, such as a learning rate's bias correction.

They decide which program runs, and the program takes those that it needs as inputs.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from braze._compiler import Size
from braze._torch.effects.slots import Leaf
from braze._torch.record.arithmetic import OPERATORS
from braze._torch.record.terms import Formula, Input, Term, make_key
from braze._torch.train.watching import Watch


@dataclass(frozen=True)
class Variable:
    """The source of a number in the step's Python state."""

    leaf: Leaf


@dataclass(frozen=True)
class Constant:
    """The source of a number that is known, and that the compiler must not be told."""

    name: str
    value: float


@dataclass(eq=False)
class Scalars:
    """The source of a number that some tensors of rank 0 all hold."""

    name: str
    tensors: dict[int, Tensor] = field(default_factory=dict)


class Divergence(Exception):
    """The tensors of a `Scalars` are no longer equal. The text is its name."""


def _walk(term: Any) -> Iterator[Any]:
    waiting, seen = [term], set()
    while waiting:
        yield (part := waiting.pop())
        if type(part) is Formula and part not in seen:
            seen.add(part)
            waiting += part.operands


def _is_host_part(part: Any) -> bool:
    if type(part) is Formula:
        return callable(part.callee) or part.callee in OPERATORS
    if type(part) is Input:
        return type(part.source) in (Variable, Constant, Scalars)
    return not isinstance(part, Term)


def is_on_host(term: Any) -> bool:
    """Whether the host can compute a term before the program runs."""
    return all(map(_is_host_part, _walk(term)))


def is_setting(term: Any) -> bool:
    """Whether the host can compute a term without any size, so that every run knows its value."""
    return all(_is_host_part(x) and type(x) is not Size for x in _walk(term))


def _apply(callee: Any, operands: list[Any]) -> Any:
    """Applies an operator without raising.

    Where Python would raise, either one of the program's conditions fails, or the step used NumPy
    and expects an infinity or NaN.
    """
    try:
        return (callee if callable(callee) else OPERATORS[callee].in_python)(*operands)
    except (ArithmeticError, RuntimeError, TypeError, ValueError):
        ufunc = {"div": np.divide, "log": np.log, "log2": np.log2, "log10": np.log10}.get(callee)
        with np.errstate(all="ignore"):
            return ufunc(*operands) if ufunc else math.inf if callee in ("exp", "pow") else math.nan


class HostProgram:
    """Evaluates terms, each once. Equal programs compute the same from the same state."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._steps: list[tuple[Any, tuple[int, ...] | None]] = []
        """A source or a constant with None, or a callee with the numbers of its operands."""

    def add(self, term: Any) -> int:
        """Adds a term, and returns the position of its value in the result of `run`."""
        if (key := make_key(term)) not in self._numbers:
            if type(term) is Formula:
                self._steps.append((term.callee, tuple(map(self.add, term.operands))))
            else:
                self._steps.append((term.source if type(term) is Input else term, None))
            self._numbers[key] = len(self._steps) - 1
        return self._numbers[key]

    def describe(self) -> Hashable:
        return tuple((x.name if type(x) is Scalars else make_key(x), y) for x, y in self._steps)

    @staticmethod
    def _read(source: Any, sizes: Mapping[str, int], watch: Watch) -> Any:
        if type(source) is Variable:
            return watch.read(source.leaf)
        if type(source) is Scalars:
            first, *rest = (watch.find_tensor(x).item() for x in source.tensors.values())
            if any(x != first for x in rest):
                raise Divergence(source.name)
            return first
        if type(source) is Size:
            return source.evaluate(dict(sizes))
        return source.value if type(source) is Constant else source

    def run(self, sizes: Mapping[str, int], watch: Watch) -> list[Any]:
        values: list[Any] = []
        for head, operands in self._steps:
            if operands is None:
                values.append(self._read(head, sizes, watch))
            else:
                values.append(_apply(head, [values[i] for i in operands]))
        return values
