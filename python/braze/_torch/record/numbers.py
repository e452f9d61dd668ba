"""The numbers that a model sees in the place of dynamic sizes and of a tensor's `item()`.

They act as Python's own. Whatever needs a plain value gets one under a guard.
"""

from __future__ import annotations

import dataclasses
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from braze import _integrations
from braze._torch import locations
from braze._torch.effects.side_effects import StandIn
from braze._torch.record import arithmetic, statements
from braze._torch.record.arithmetic import Number, compute, get_kind
from braze._torch.record.sym_node import SymNode, unwrap

_UFUNCS: dict[np.ufunc, str] = {
    **{getattr(np, name): name for name in arithmetic.FUNCTIONS},
    **{np.add: "add", np.subtract: "sub", np.multiply: "mul", np.divide: "div"},
    **{np.floor: "floor.float", np.ceil: "ceil.float"},
}


class _Symbolic(StandIn):
    node: Any

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The model's `isinstance(size, int)` holds, as it does in eager PyTorch."""
        knows_symbols = locations.takes_symbolic_numbers(sys._getframe(1).f_code.co_filename)
        return type(self) if knows_symbols else get_kind(unwrap(self))

    def _fix(self) -> Any:
        return arithmetic.fix(unwrap(self))

    def __bool__(self) -> bool:
        return arithmetic.decide(unwrap(self))

    def __int__(self) -> int:
        return int(arithmetic.fix(compute("Int", unwrap(self))))

    def __float__(self) -> float:
        return float(self._fix())

    def __hash__(self) -> int:
        if _integrations.expects_unhashable_sizes(sys._getframe(1).f_globals.get("__name__", "")):
            raise TypeError("a dynamic size has no hash")
        return hash(self._fix())

    def __format__(self, style: str) -> str:
        number = unwrap(self)
        if statements.is_making_message():
            return number.recorder.describe(number, style)  # type: ignore[no-any-return]
        return format(self._fix(), style)

    def __repr__(self) -> str:
        return format(self)

    def __array__(self, *options: Any, **more: Any) -> Any:
        return np.asarray(self._fix(), *options, **more)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *values: Any, **options: Any) -> Any:
        operands, callee = list(map(to_operand, values)), _UFUNCS.get(ufunc)
        # NumPy's narrower scalars would narrow the result.
        is_wide = all(x.itemsize == 8 for x in values if issubclass(type(x), np.generic))
        if callee and method == "__call__" and not options and is_wide and None not in operands:
            result = arithmetic.compute_as_numpy(callee, ufunc, *operands)
            is_rounded = callee.endswith(".float") and get_kind(operands[0]) is float
            return wrap(mark_as_numpys(compute("Float", result) if is_rounded else result))
        return getattr(ufunc, method)(*(arithmetic.fix(unwrap(x)) for x in values), **options)

    def __reduce_ex__(self, _: Any) -> Any:
        return get_kind(unwrap(self)), (self._fix(),)

    def __copy__(self, *_: Any) -> Any:
        return self

    __deepcopy__ = __copy__

    def __pos__(self) -> Any:
        return self * 1  # type: ignore[operator]

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __round__(self, digits: Any = None) -> Any:
        if digits is not None:
            return round(self._fix(), digits)
        number = unwrap(self)
        return wrap(compute("Int", compute("round", number) if number.kind is float else number))

    def __getattr__(self, name: str) -> Any:
        """Provides the methods of `int` and `float`, such as `bit_length`, by fixing the value."""
        kind = (
            np.float64 if not name.startswith("_") and is_numpys(self) else get_kind(unwrap(self))
        )
        if not hasattr(kind, name):
            raise AttributeError(name)
        return getattr(kind(self._fix()), name)


class Integer(_Symbolic, torch.SymInt):
    def __index__(self) -> int:
        return int(self)

    def __invert__(self) -> Any:
        return -self - 1


class Real(_Symbolic, torch.SymFloat):
    def is_integer(self) -> Any:
        return self % 1 == 0


class Boolean(_Symbolic, torch.SymBool):
    def _fix(self) -> bool:
        return bool(self)

    def __index__(self) -> int:
        return int(bool(self))

    __int__ = __index__


_CLASSES: dict[type, Any] = {int: Integer, float: Real, bool: Boolean}


def wrap(value: Any) -> Any:
    """What the model sees for a `Number`. Anything else is left as it is."""
    if type(value) is not Number:
        return value
    may_branch = value.recorder.path.plan.sizes is not None
    # No object can pass for a bool in `is True`, so only PyTorch gets a symbolic one.
    if value.kind is bool and may_branch and locations.find_caller():
        return arithmetic.decide(value)
    return _CLASSES[value.kind](SymNode(value))


def to_operand(value: Any) -> Any:
    """Converts a value to a `Number` or a plain Python number. None if it is neither."""
    value = unwrap(value)
    if type(value) is Number:
        return value
    value = value.item() if issubclass(type(value), np.generic) else value
    return next((kind(value) for kind in (bool, int, float) if isinstance(value, kind)), None)


def is_numpys(value: Any) -> bool:
    return type(value) is np.float64 or getattr(unwrap(value), "is_numpys", False)


def mark_as_numpys(value: Any) -> Any:
    return (
        dataclasses.replace(value, is_numpys=True)
        if type(value) is Number and value.kind is float
        else value
    )


def _make_operator(apply: Callable[..., Any], *, is_reflected: bool = False) -> Callable[..., Any]:
    def method(*values: Any) -> Any:
        operands = [to_operand(x) for x in (values[::-1] if is_reflected else values)]
        if any(x is None for x in operands):
            return NotImplemented
        result = apply(*operands)
        return wrap(mark_as_numpys(result) if any(map(is_numpys, values)) else result)

    return method


def _shift(direction: Callable[[Any, Any], Any], callee: str) -> Callable[[Any, Any], Any]:
    def apply(value: Any, count: Any) -> Any:
        count = arithmetic.fix(count)
        return (
            compute(callee, value, 1 << count) if type(value) is Number else direction(value, count)
        )

    return apply


def _install_operators() -> None:
    def computing(callee: str) -> Callable[..., Any]:
        return lambda *operands: compute(callee, *operands)

    binary = {
        **{name: computing(name) for name in ("add", "sub", "floordiv", "pow")},
        "mul": arithmetic.multiply_without_wrapping,
        **{name: computing(f"__{name}__") for name in ("and", "or", "xor")},
        "truediv": computing("div"),
        "mod": computing("remainder"),
        "lshift": _shift(operator.lshift, "mul"),
        "rshift": _shift(operator.rshift, "floordiv"),
    }
    others = {
        **{name: name for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs")},
        **{"trunc": "Int", "floor": "floor.float", "ceil": "ceil.float"},
        **{"sym_min": "minimum", "sym_max": "maximum", "sym_not": "__not__", "sym_float": "Float"},
    }
    for name, apply in binary.items():
        setattr(_Symbolic, f"__{name}__", _make_operator(apply))
        setattr(_Symbolic, f"__r{name}__", _make_operator(apply, is_reflected=True))
    for name, callee in others.items():
        setattr(_Symbolic, f"__{name}__", _make_operator(computing(callee)))


_install_operators()
