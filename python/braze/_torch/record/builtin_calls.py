"""Lets `int(t)`, `len(x)` and their like give symbolic numbers.

Python makes these return plain values, so each would fix a size or a value. Once a run has met
such a call, its function runs with a copy of its code that calls a replacement. On plain
operands the replacements act as the originals, so other threads see no difference.
"""

from __future__ import annotations

import builtins
import contextlib
import dis
import functools
import gc
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FrameType, FunctionType, SimpleNamespace
from typing import Any

import torch

from braze._torch import compat, locations
from braze._torch.effects.bytecode import list_names
from braze._torch.record import numbers
from braze._torch.record.arithmetic import FUNCTIONS, Number, choose_float, compute, get_kind
from braze._torch.record.recorder import find_running
from braze._torch.record.sym_node import unwrap
from braze._torch.record.tensors import RecordedTensor


def _converting(original: Callable[..., Any], callee: str) -> Callable[..., Any]:
    def convert(*args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and not kwargs:
            is_held = isinstance(args[0], torch.Tensor) and find_running() and args[0].dim() <= 1
            is_read = type(args[0]) is RecordedTensor or (is_held and args[0].numel() == 1)
            number = unwrap(args[0].item() if is_read else args[0])
            if type(number) is Number:
                return numbers.wrap(compute(callee, number))
        return original(*args, **kwargs)

    return convert


def _choosing(original: Callable[..., Any], callee: str, beats: str) -> Callable[..., Any]:
    def keep_better(best: Any, other: Any) -> Any:
        """As in Python, the answer depends on the order if one is NaN."""
        return choose_float(compute(beats, other, best), other, best)

    def choose(*args: Any, **kwargs: Any) -> Any:
        values = args[0] if len(args) == 1 else args
        if not kwargs and isinstance(values, (list, tuple)) and values:
            operands = list(map(unwrap, values))
            kinds = set(map(get_kind, operands))
            if kinds == {int}:
                return numbers.wrap(functools.reduce(functools.partial(compute, callee), operands))
            if kinds == {float} and not any(map(numbers.is_numpys, values)):
                return numbers.wrap(functools.reduce(keep_better, operands))
        return original(*args, **kwargs)

    return choose


def _measure(value: Any) -> Any:
    return value.size(0) if isinstance(value, torch.Tensor) and value.dim() else len(value)


def _find_type(*args: Any, **kwargs: Any) -> Any:
    if len(args) != 1:
        return type(*args, **kwargs)
    if type(number := unwrap(args[0])) is Number:
        return number.kind
    return torch.Tensor if type(args[0]) is RecordedTensor else type(args[0])


def _raise_to(base: Any, exponent: Any) -> Any:
    is_symbolic = Number in (type(unwrap(base)), type(unwrap(exponent)))
    return (base * 1.0) ** exponent if is_symbolic else math.pow(base, exponent)


def _testing(original: Callable[[Any], bool], test: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def apply(value: Any) -> Any:
        is_read = type(value) is RecordedTensor
        number = unwrap(value.item() if is_read else value)
        return (
            numbers.wrap(test(compute("Float", number)))
            if type(number) is Number
            else original(value)
        )

    return apply


_MATH = {name: _converting(getattr(math, name), name) for name in FUNCTIONS} | {
    "pow": _raise_to,
    "isnan": _testing(math.isnan, lambda x: compute("ne", x, x)),
    "isinf": _testing(math.isinf, lambda x: compute("eq", compute("abs", x), math.inf)),
    "isfinite": _testing(math.isfinite, lambda x: compute("lt", compute("abs", x), math.inf)),
}
# The keys are the ids of the original functions and modules.
_REPLACEMENTS = {
    id(int): _converting(int, "Int"),
    id(float): _converting(float, "Float"),
    id(min): _choosing(min, "minimum", "lt"),
    id(max): _choosing(max, "maximum", "gt"),
    id(len): _measure,
    id(type): _find_type,
    id(math): SimpleNamespace(**vars(math) | _MATH),
    **{id(getattr(math, name)): replacement for name, replacement in _MATH.items()},
}


def _find_replacement(value: Any) -> Any:
    """TorchScript's interpreter needs plain sizes, so a scripted function runs as its Python."""
    original = compat.find_python_original(value)
    if type(original) is FunctionType and "is_scripting" not in original.__code__.co_names:
        return original
    return _REPLACEMENTS.get(id(value))


def _list_calls(code: CodeType, scope: dict[str, Any]) -> Iterator[tuple[dis.Instruction, Any]]:
    """The instructions that load an original in order to call it, with its replacement."""
    for each, following in itertools.pairwise(dis.get_instructions(code)):
        if each.opname == "LOAD_GLOBAL" and each.arg is not None:
            value = scope.get(each.argval, vars(builtins).get(each.argval))
            # The lowest bit of the argument says that a call follows.
            is_called = each.arg & 1 and following.opname != "LOAD_ATTR"
            if (is_called or value is math) and (replacement := _find_replacement(value)):
                yield each, replacement


def _redirect(code: CodeType, scope: dict[str, Any]) -> CodeType:
    names, instructions = list(code.co_names), bytearray(code.co_code)
    for call, replacement in _list_calls(code, scope):
        # No Python source can spell this name, so it hides nothing.
        if (name := f"<braze {id(replacement)}>") not in names:
            names.append(name)
            vars(builtins)[name] = replacement
        # A larger argument would need another instruction.
        if (argument := names.index(name) << 1 | (call.arg or 0) & 1) < 256:
            instructions[call.offset + 1] = argument
    constants = (_redirect(x, scope) if isinstance(x, CodeType) else x for x in code.co_consts)
    return code.replace(
        co_names=tuple(names), co_code=bytes(instructions), co_consts=tuple(constants)
    )


class BuiltinCalls:
    """The functions of one capture whose calls are redirected."""

    def __init__(self) -> None:
        self._seen: set[tuple[str, int]] = set()
        self._new: list[CodeType] = []
        self._redirected: dict[FunctionType, CodeType] = {}

    def note(self, root: FrameType | None) -> None:
        """Notes the running function, if it may have just fixed a number by a built-in call."""
        frames = list(locations.walk_frames(root))
        frames = [x for x in frames if locations.computes_with_numbers(x.f_code.co_filename)]
        if not frames or (line := (frames[0].f_code.co_filename, frames[0].f_lineno)) in self._seen:
            return
        self._seen.add(line)
        calls = _list_calls(frames[0].f_code, frames[0].f_globals)
        if any(x.positions and x.positions.lineno == line[1] for x, _ in calls):
            # A comprehension or an inner function is made anew from the code around it.
            self._new += (x.f_code for x in frames if x.f_code.co_filename == line[0])

    def learn(self) -> bool:
        """Redirects the noted functions in later runs. Returns whether any of them is new."""
        codes, self._new = self._new, []
        count = len(self._redirected)
        for owner in gc.get_referrers(*codes) if codes else ():
            if type(owner) is FunctionType and owner not in self._redirected:
                self._redirected[owner] = _redirect(owner.__code__, owner.__globals__)
        return len(self._redirected) > count

    @contextlib.contextmanager
    def redirecting(self, functions: Iterable[FunctionType]) -> Iterator[None]:
        """Runs the redirected code within the context.

        A call of `type` fixes no number, so no run reveals it. `functions` are searched for it.
        """
        for function in functions:
            if function not in self._redirected and "type" in list_names(function.__code__).globals:
                self._redirected[function] = _redirect(function.__code__, function.__globals__)
        originals = {function: function.__code__ for function in self._redirected}
        try:
            for function, code in self._redirected.items():
                function.__code__ = code
            yield
        finally:
            for function, code in originals.items():
                function.__code__ = code
