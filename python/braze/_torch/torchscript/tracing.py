"""Traces a model, with a guard for each tensor that it turns into a Python value.

A plain trace freezes `if x.sum() > 0` or `int(t)` in silence. Here each such conversion adds a
boolean output that says whether the value is still the same, and the compiled model checks it.
The recorder sees every way to a Python value, so a trace is refused where it has missed one.
The importer hides this folder's frames, and those outside `_Wrapper.forward`.
"""

from __future__ import annotations

import dataclasses
import dis
import inspect
import sys
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, redispatch_function

from braze._compile.source import Source, Weights
from braze._compiler import Size
from braze._torch import compat, locations
from braze._torch.effects.side_effects import SideEffects
from braze._torch.example import Example
from braze._torch.flat_model import FlatModel
from braze._torch.record.exploration import Run
from braze._torch.record.inference import Recording
from braze._torch.record.terms import Formula, Output
from braze._torch.torchscript import jit
from braze._torch.torchscript.scripting import import_flat
from braze._torch.torchscript.traced_numbers import TracedNumbers
from braze.errors import CaptureError

# The first warning concerns values that are constant anyway, and iterating is guarded as `unbind`.
_HARMLESS_WARNINGS = ("results are registered as constants", "Iterating over a tensor")


def _equals(tensor: Tensor, value: Any) -> Tensor:
    return tensor.isnan() if value != value else tensor == value


def _same_truth(value: bool, tensor: Tensor) -> Tensor:
    return tensor != 0 if value else tensor == 0


def _same_integer(value: int, tensor: Tensor) -> Tensor:
    return (tensor.trunc() if tensor.is_floating_point() else tensor) == value


def _same_elements(value: Any, tensor: Tensor) -> Tensor:
    frozen = torch.tensor(value, dtype=tensor.dtype).reshape(tensor.shape)
    return (tensor == frozen) | (tensor.isnan() & frozen.isnan())


def _same_count(value: tuple[Tensor, ...], tensor: Tensor, axis: int = 0) -> Any:
    return tensor.size(axis) == len(value)


def _same_verdict(value: bool, first: Tensor, second: Tensor) -> Tensor:
    is_comparable = first.dim() == second.dim() and first.shape == second.shape
    return _same_truth(value, (first == second).all() if is_comparable else torch.zeros(()))


# For each conversion, the condition under which it gives `value` again.
_GUARDS: dict[Any, Callable[..., Any]] = {
    Tensor.__bool__: _same_truth,
    Tensor.is_nonzero: _same_truth,
    torch.is_nonzero: _same_truth,
    Tensor.__int__: _same_integer,
    Tensor.__index__: _same_integer,
    Tensor.__float__: lambda value, tensor: _equals(tensor, value),
    Tensor.item: lambda value, tensor: _equals(tensor, value),
    Tensor.unbind: _same_count,
    torch.unbind: _same_count,
    Tensor.tolist: _same_elements,
    Tensor.equal: _same_verdict,
    torch.equal: _same_verdict,
}
# Text does not reach a result, and Python passes the traced length through `__index__`.
_UNGUARDED = {Tensor.__format__, Tensor.__repr__, Tensor.__len__}
_ESCAPES = {
    Tensor.numpy,
    Tensor.__array__,
    Tensor.__dlpack__,
    Tensor.__deepcopy__,
    Tensor.allclose,
    torch.allclose,
}
_GET_DATA = Tensor.data.__get__  # type: ignore[attr-defined]
_SET_DATA = Tensor.data.__set__  # type: ignore[attr-defined]
_TYPE_READERS = {Tensor.to, torch.result_type}


def _list_numbers(value: Any) -> Iterator[Tensor]:
    """The tensors of rank 0 in an argument, which PyTorch may read as numbers."""
    if isinstance(value, slice):
        value = value.start, value.stop, value.step
    if isinstance(value, (list, tuple)):
        for element in value:
            yield from _list_numbers(element)
    elif isinstance(value, Tensor) and value.dim() == 0:
        yield value


def _is_formatting() -> bool:
    """Whether the model is filling in an f-string, as it does with a shape in an assertion."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename == __file__:
        frame = frame.f_back
    instruction = dis.opname[frame.f_code.co_code[frame.f_lasti]] if frame else ""
    return instruction.startswith(("FORMAT_", "CONVERT_VALUE"))


class _Guarding(TorchFunctionMode):
    """Sees every call into PyTorch, also those that PyTorch's own Python makes."""

    def __init__(self, effects: SideEffects) -> None:
        super().__init__()
        self.guards: list[tuple[Tensor, str]] = []
        self.refusals: list[str] = []
        self.guarded_lines: set[locations.Line | None] = set()
        self.locator = locations.Locator(None, None)
        self._effects, self._numbers = effects, TracedNumbers()
        self._is_converting = False
        self._subscript: Any = None
        self._running: list[Any] = [None]
        self._unrecorded: list[tuple[Any, Any, tuple[Any, ...]]] = []

    def refuse(self, reason: str) -> None:
        # The refusal is noted and not raised, since the model might catch an exception.
        self.refusals.append(f"{reason}{self.locator.locate().describe()}")

    def note_warning(self, message: str) -> None:
        if not self._is_converting and not any(text in message for text in _HARMLESS_WARNINGS):
            self.refuse(f"no guard covers this: {message.partition('. ')[0]}")

    def _convert(self, function: Any, args: Any, kwargs: Any) -> Any:
        was_converting, self._is_converting = self._is_converting, True
        try:
            return function(*args, **kwargs)
        finally:
            self._is_converting = was_converting

    def _is_tracer_on(self) -> bool:
        """PyTorch may pause the tracer inside a built-in, as `torch.tensor` does."""
        return not self._running[-1] or inspect.isfunction(self._running[-1])

    def _record_guards(self) -> None:
        while self._unrecorded and self._is_tracer_on():
            func, value, operands = self._unrecorded.pop(0)
            shown = "the same items" if isinstance(value, (list, tuple)) else value
            message = (
                f"the trace holds only where {func.__name__.strip('_')}() of a tensor gives "
                f"{shown}, as it did for the example inputs"
            )
            self.guards.append((self._convert(_GUARDS[func], (value, *operands), {}), message))

    def _is_harmless(self, tensor: Tensor) -> bool:
        """Whether an integer goes into text, or somewhere that the tracer follows it."""
        if self._running[-1] == compat.PAD_PACKED_SEQUENCE:
            return True
        if self._running[-1] not in (Tensor.__getitem__, Tensor.__setitem__):
            return _is_formatting()
        parts = self._subscript if isinstance(self._subscript, tuple) else (self._subscript,)
        slices = (part for part in parts if isinstance(part, slice))
        return any(bound is tensor for s in slices for bound in (s.start, s.stop, s.step))

    def _dispatch(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if func in (Tensor.__getitem__, Tensor.__setitem__):
            self._subscript = args[1]
        if func in _UNGUARDED or (func == Tensor.__index__ and self._is_harmless(args[0])):
            return self._convert(func, args, kwargs)
        if func in _GUARDS:
            self.guarded_lines.add(self.locator.locate().line)
            value = self._convert(func, args, kwargs)
            self._unrecorded.append((func, value, (*args, *kwargs.values())))
            return value
        if func == _GET_DATA:  # The tracer would take the result for a constant.
            return args[0].detach()
        if func is torch.tensor:  # To the tracer it is one constant, which a write would change.
            return self._redispatch(func, types, args, kwargs).clone()
        if func in _ESCAPES or func == _SET_DATA:
            self.refuse(f"a trace cannot follow a tensor through {func.__name__}()")
        result = self._numbers.call(lambda f, x: self._redispatch(f, types, x, kwargs), func, args)
        # The model may read only its rank. This keeps the call, whose rule checks the sizes.
        if func in (Tensor.squeeze, torch.squeeze) and result.dim():
            self.guards.append((result.size(0) >= 0, ""))
        return result

    def _redispatch(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if func == self._running[-1]:  # A method in Python that defers to its namesake in C++.
            return func(*args, **kwargs)
        is_checked = not inspect.isfunction(func) and func not in _TYPE_READERS
        is_checked &= self._is_tracer_on() and not self._is_converting
        # A method's own tensor is never read as a number.
        operands = args if inspect.isbuiltin(func) and len(args) > 1 else args[1:]
        numbers = list(_list_numbers((operands, *kwargs.values()))) if is_checked else []
        uses = list(map(compat.count_traced_uses, numbers))
        self._running.append(func)
        try:
            with self:
                result = redispatch_function(func, types, args, kwargs)  # type: ignore[no-untyped-call]
        finally:
            self._running.pop()
        # The tracer takes some numbers for constants, such as the shift of `roll`.
        for number, count in zip(numbers, uses, strict=True):
            if result is not number and compat.count_traced_uses(number) == count:
                self._dispatch(Tensor.item, (), (number,), {})
        return result

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        self._effects.note_reads([*args, *kwargs.values()])
        result = self._dispatch(func, types, args, kwargs)
        self._record_guards()
        return result


class _Wrapper(FlatModel):
    """The model as a function from tensors to tensors and guards."""

    def __init__(self, model: Any, example: Example) -> None:
        super().__init__(model, example)
        self.effects = SideEffects(model)
        self.mode = _Guarding(self.effects)

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        self.mode.locator.root = sys._getframe()
        results = self.run(tensors, self.mode)
        # A last guard that always holds keeps the tuple from being empty, which the tracer refuses.
        self.mode.guards.append((torch.ones((), dtype=torch.bool), ""))
        return (*results, *(holds for holds, _ in self.mode.guards))


def _is_guarded(term: Any, lines: set[locations.Line | None]) -> bool:
    """Whether a number comes only from conversions on `lines`, at which the trace has guards."""
    if type(term) is Formula:
        return all(_is_guarded(operand, lines) for operand in term.operands)
    return term.step.site.line in lines if type(term) is Output else not isinstance(term, Size)


def _list_frozen(run: Run, lines: set[locations.Line | None]) -> list[str]:
    """Where the recorder has seen the model take a plain value, and the trace has no guard."""
    fixings = (x for x in run.path.decisions if x.fixed_at is not None and not x.is_in_script)
    sites = [
        x.site for x in fixings if x.site.line not in lines and not _is_guarded(x.condition, lines)
    ]
    return [
        f"it would freeze a size or a value{x.describe()}"
        for x in (*run.details.untraceable, *sites)
    ]


def trace(
    recording: Recording, name: str, model: Any, example: Example, earlier: Weights
) -> Source:
    jit.expect_available()
    # The recorder runs first, since some of the models that it refuses crash the tracer.
    try:
        run, arguments = recording.examine(name, model, example)
    except CaptureError as error:
        raise CaptureError(f"tracing failed, since {error}") from error
    wrapper = _Wrapper(model, example)
    mode, show = wrapper.mode, warnings.showwarning

    def on_warning(message: Warning | str, category: type[Warning], *rest: Any) -> None:
        if issubclass(category, jit.tracer_warning()):
            mode.note_warning(str(message))
        else:
            show(message, category, *rest)

    with wrapper.effects, torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("always", jit.tracer_warning())
        warnings.showwarning = on_warning  # type: ignore[assignment]
        try:
            traced = jit.trace(wrapper, example.copy_tensors())
        except Exception as error:
            place = locations.locate_error(error).describe()
            raise CaptureError(f"tracing failed{place}: {type(error).__name__}: {error}") from error
        if reasons := [*mode.refusals, *wrapper.effects.find_lost()]:
            raise CaptureError(f"tracing failed: {'; '.join(dict.fromkeys(reasons))}")

    if reasons := _list_frozen(run, mode.guarded_lines):
        raise CaptureError(f"tracing failed: {'; '.join(dict.fromkeys(reasons))}")

    program = import_flat(
        name,
        jit.find_callee(traced, "forward"),
        example,
        earlier,
        [message for _, message in mode.guards],
        ("model", __file__),
    )
    return dataclasses.replace(wrapper.describe(program), arguments=arguments)
