"""Follows tensors of rank 0 as numbers, for as long as no data reaches them.

An optimizer counts its steps in such tensors, and branches on them. The host reads them before a
step and writes them after it, so those branches cost a program nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from braze._torch import compat
from braze._torch.gpu_tensors import LENT
from braze._torch.record import arithmetic
from braze._torch.record.arithmetic import Number
from braze._torch.record.operands import flatten, to_symbolic
from braze._torch.record.sym_node import unwrap
from braze._torch.record.tensors import Memory, RecordedTensor, TensorValue
from braze._torch.record.terms import Input, Term
from braze._torch.train import host_numbers
from braze._torch.train.host_numbers import Scalars

if TYPE_CHECKING:
    from braze._torch.train.step_recorder import StepRecorder


class _Known(NamedTuple):
    """The value of a tensor."""

    term: Any
    hint: Any
    last_write: Hashable = None


@dataclass(frozen=True)
class _Operand:
    dtype: torch.dtype | None
    """None for a Python number."""


@dataclass(frozen=True)
class _Evaluation:
    """An operator as a function of numbers. PyTorch runs it, and so rounds as it always does."""

    op: Any
    operands: tuple[Any, ...]
    keywords: tuple[str, ...]
    """The names of the last operands."""

    def __call__(self, *numbers: Any) -> Any:
        remaining = iter(numbers)

        def fill(operand: Any) -> Any:
            if type(operand) is not _Operand:
                return operand
            number = next(remaining)
            return (
                torch.tensor(number, dtype=operand.dtype, device="cpu") if operand.dtype else number
            )

        filled = list(map(fill, self.operands))
        count = len(filled) - len(self.keywords)
        keywords = dict(zip(self.keywords, filled[count:], strict=True))
        return self.op(*filled[:count], **keywords).item()


class ScalarInputs:
    """What the runs of one recording share."""

    def __init__(self) -> None:
        self.names: dict[int, str] = {}
        """Each tensor's name, by its id. Equal tensors of one name, like `step`, are one number."""
        self.in_optimizers: set[int] = set()
        self.terms: dict[Term, Input] = {}
        """For each input of the recording that is passed by value, the number that it holds."""

    def is_passed_by_value(self, tensor: Tensor) -> bool:
        """Whether the host reads a tensor as a number before each step.

        Reading from a GPU waits for it, which is worthwhile only for an optimizer's tensors.
        """
        if type(tensor) is RecordedTensor or tensor.dim() or tensor.requires_grad:
            return False
        is_alone = tensor.untyped_storage().nbytes() == tensor.dtype.itemsize
        is_near = tensor not in LENT or id(tensor) in self.in_optimizers
        return is_alone and is_near and not isinstance(tensor, torch.nn.Parameter)


def _is_pure(op: Any) -> bool:
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    return op.namespace == "aten" and not is_random and "empty" not in op.__name__


class ScalarFollower:
    def __init__(self, recorder: StepRecorder, inputs: ScalarInputs) -> None:
        self._recorder, self._inputs = recorder, inputs
        self._known: dict[tuple[Memory, torch.dtype], _Known] = {}
        self._held: dict[int, tuple[TensorValue, torch.dtype]] = {}
        """The tensors that are passed by value, by the ids of their storages."""

    def adopt(self, tensor: Tensor, value: TensorValue) -> TensorValue:
        """Starts following a real tensor if it is passed by value. Returns the value to use."""
        with compat.without_modes():
            if not value.handle or not self._inputs.is_passed_by_value(tensor):
                return value
            if (storage := compat.identify_storage(tensor.untyped_storage())) not in self._held:
                hint, name = tensor.item(), self._inputs.names.get(id(tensor))
                key = (name, tensor.dtype, repr(hint)) if name and hint == hint else id(tensor)
                term = self._recorder.terms.get_input((Scalars, key), Scalars(name or "a tensor"))
                term.source.tensors[id(tensor)] = tensor
                self._inputs.terms[value.term] = term
                self._known[value.memory, tensor.dtype] = _Known(term, hint)
                self._held[storage] = value, tensor.dtype
        return self._held[storage][0]

    def _find(self, value: TensorValue, dtype: torch.dtype) -> _Known | None:
        known = self._known.get((value.memory, dtype))
        return known if known and known.last_write == value.memory.last_write else None

    def list_written(self) -> dict[Term, Any]:
        """For each input that the run has written, the term of its last value. None for data."""
        written = (x for x in self._held.values() if x[0].memory.last_write is not None)
        return {x[0].term: known.term if (known := self._find(*x)) else None for x in written}

    def _read_operands(self, operands: list[Any]) -> tuple[list[Any], list[_Known]] | None:
        """A pattern for `_Evaluation`, and the numbers that fill it. None if one is not known."""
        pattern: list[Any] = []
        numbers: list[_Known] = []
        for operand in map(unwrap, operands):
            known: _Known | None = None
            if isinstance(operand, Tensor):
                value = self._recorder.to_value(operand)
                known = None if value.shape else self._find(value, operand.dtype)
            elif type(operand) is Number:
                is_known = operand.term is not None and host_numbers.is_setting(operand.term)
                known = _Known(operand.term, operand.hint) if is_known else None
            elif type(operand) in (bool, int, float):
                known = _Known(operand, operand)
            elif not flatten(operand) or not isinstance(operand, (list, tuple)):
                pattern.append(() if isinstance(operand, list) else operand)
                continue
            if known is None:
                return None
            pattern.append(_Operand(operand.dtype if isinstance(operand, Tensor) else None))
            numbers.append(known)
        return pattern, numbers

    def _note(self, result: Any, make: Callable[[], _Known]) -> None:
        if type(result) is RecordedTensor and not result.dim() and not result.is_complex():
            value = result.recorded
        elif isinstance(result, Tensor) and not result.dim():
            value = self._recorder.to_value(result)
        else:
            return
        # A view of a known tensor is known already.
        if not self._find(value, result.dtype):
            with compat.without_modes():
                known = make()._replace(last_write=value.memory.last_write)
            self._known[value.memory, result.dtype] = known

    def record(self, op: Any, args: Any, kwargs: dict[str, Any], record: Callable[[], Any]) -> Any:
        """`record` writes the call down, which is not needed for one that only reads a number."""
        if op is compat.aten.lift_fresh.default and type(args[0]) is not RecordedTensor:
            self._note(result := record(), lambda: _Known(args[0].item(), args[0].item()))
            return result
        if not _is_pure(op) or not (found := self._read_operands([*args, *kwargs.values()])):
            return record()
        pattern, numbers = found
        if op in compat.READING_A_NUMBER:
            term, hint, _ = numbers[0]
            number = self._recorder.add_number(term, hint) if isinstance(term, Term) else hint
            is_test = op is compat.aten.is_nonzero.default
            return arithmetic.decide(number) if is_test else to_symbolic(number)

        def evaluate() -> _Known:
            evaluation = _Evaluation(op, tuple(pattern), tuple(kwargs))
            hint, terms = evaluation(*(x.hint for x in numbers)), [x.term for x in numbers]
            is_constant = not any(isinstance(x, Term) for x in terms)
            term = hint if is_constant else self._recorder.terms.get_formula(evaluation, *terms)
            return _Known(term, hint)

        self._note(result := record(), evaluate)
        return result
