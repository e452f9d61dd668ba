"""Python's arithmetic on numbers that are known only when the compiled model runs."""

from __future__ import annotations

import enum
import math
import operator
import sys
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from braze._compiler import Handle, Size

if TYPE_CHECKING:
    from braze._torch.record.recorder import Recorder


class Origin(enum.IntEnum):
    """The most changeable thing that a value depends on."""

    CONSTANT = 0
    WEIGHT = 1
    HOST = 2
    """The inputs' sizes and a training step's settings, which are known before a call starts."""
    DATA = 3


@dataclass(eq=False, slots=True)
class Number:
    recorder: Recorder
    kind: type
    """`int`, `float` or `bool`."""
    term: Any
    """How the program computes this number. None if it cannot."""
    origin: Origin
    value_number: Hashable
    hint: Any = None
    """Its value in this run, if that is known."""
    size: Size | None = None
    """An integer's size expression. A boolean's is at least 0 exactly when the boolean is true."""
    handle: Handle | None = None
    """The evaluator's name for a number that has no `size`."""
    ratio: tuple[Any, Any] | None = None
    """Two integers whose quotient this float is, so that rounding it stays exact."""
    is_numpys: bool = False
    """Whether it stands for a `numpy.float64`, of which PyTorch makes a float64 tensor."""


def _equal(x: Size, y: Size) -> Size:
    return (x - y).min(y - x)


def negate(condition: Size) -> Size:
    return -condition - 1


class _Operator(NamedTuple):
    in_python: Callable[..., Any]
    on_sizes: Callable[..., Size] | None = None
    kind: type | None = None
    """The result's type, if it differs from the operands' type."""


FUNCTIONS = ("sqrt", "log", "log2", "log10", "exp", "sin", "cos", "tanh")
"""The functions of one float. Each has the same name in `math`, in NumPy and in ATen."""

# The keys are the names of aten operators.
OPERATORS = {
    "add": _Operator(operator.add, operator.add),
    "sub": _Operator(operator.sub, operator.sub),
    "mul": _Operator(operator.mul, operator.mul),
    "neg": _Operator(operator.neg, operator.neg),
    "abs": _Operator(abs, lambda x: x.max(-x)),
    "minimum": _Operator(min, Size.min),
    "maximum": _Operator(max, Size.max),
    "floordiv": _Operator(operator.floordiv, operator.floordiv),
    "remainder": _Operator(operator.mod, operator.mod),
    "div": _Operator(operator.truediv, kind=float),
    "pow": _Operator(operator.pow, kind=float),
    "eq": _Operator(operator.eq, _equal, bool),
    "ne": _Operator(operator.ne, lambda x, y: negate(_equal(x, y)), bool),
    "lt": _Operator(operator.lt, lambda x, y: y - x - 1, bool),
    "le": _Operator(operator.le, lambda x, y: y - x, bool),
    "gt": _Operator(operator.gt, lambda x, y: x - y - 1, bool),
    "ge": _Operator(operator.ge, operator.sub, bool),
    "__and__": _Operator(operator.and_, Size.min),
    "__or__": _Operator(operator.or_, Size.max),
    "__xor__": _Operator(operator.xor),
    "__not__": _Operator(operator.not_, negate, bool),
    "Int": _Operator(int, lambda x: (x + 1).max(0).min(1), int),
    "Float": _Operator(float, kind=float),
    "floor.float": _Operator(math.floor, kind=int),
    "ceil.float": _Operator(math.ceil, kind=int),
    "where": _Operator(lambda truth, x, y: x if truth else y, kind=float),
    "round": _Operator(lambda x: float(round(x)), kind=float),
    **{x: _Operator(getattr(math, x), kind=float) for x in FUNCTIONS},
}
_ON_BOOLEANS = ("__and__", "__or__", "__xor__", "__not__", "Int")
# Any size times a numerator below this is exact as a float.
_MOST_EXACT_FACTOR = 2**12
# A smaller product of sizes would have to grow past any memory in order to overflow.
_LEAST_LARGE_PRODUCT = 2**30


def get_kind(x: Any) -> type:
    return x.kind if type(x) is Number else type(x)


def _to_size(x: Any) -> Size | None:
    if type(x) is Number:
        return x.size
    return Size(x - 1 if type(x) is bool else x) if type(x) is not float else None


def _is_at_least(x: Any, least: int) -> bool:
    size = _to_size(x)
    return size is not None and (size - least).is_known_non_negative()


def _apply(callee: str, *operands: Any, on_hints: Callable[..., Any] | None = None) -> Any:
    """Applies an operator. The caller has converted the operands, and ruled out any error."""
    in_python, on_sizes, kind = OPERATORS[callee]
    in_python = on_hints or in_python
    unknown = [x for x in operands if type(x) is Number]
    if not unknown:
        return in_python(*operands)
    kinds, recorder = set(map(get_kind, operands)), unknown[0].recorder
    kind = kind or (float if float in kinds else int if int in kinds else bool)
    hints = [x.hint if type(x) is Number else x for x in operands]
    hint = None if any(x is None for x in hints) else kind(in_python(*hints))
    if any(type(x) is int and abs(x) >= 2**63 for x in (*hints, hint)):
        return in_python(*map(fix, operands))

    sizes = list(map(_to_size, operands))
    is_sized = all(x is not None for x in sizes) and (kinds == {bool}) == (callee in _ON_BOOLEANS)
    if callee in ("floordiv", "remainder"):
        is_sized = is_sized and _is_at_least(operands[1], 1)
    size = on_sizes(*sizes) if on_sizes and is_sized else None
    return recorder.make_number(kind, callee, operands, size, hint)


def fix(x: Any) -> Any:
    """Returns the plain value of `x`, and guards the program on that value."""
    return x.recorder.fix(x) if type(x) is Number else x


def decide(x: Any) -> bool:
    """Returns the truth of `x`. The program guards on it, unless both cases get recorded."""
    condition = x if get_kind(x) is bool else compute("ne", x, 0)
    return condition.recorder.decide(condition) if type(condition) is Number else bool(condition)


def check(condition: Any, error: Exception) -> None:
    """Makes the program fail unless `condition` holds. Raises `error` if it is false now."""
    if type(condition) is Number:
        condition = condition.recorder.check(condition, str(error))
    if not condition:
        raise error


def _find_ratio(x: Any) -> tuple[Any, Any] | None:
    if get_kind(x) is int:
        return x, 1
    if type(x) is Number:
        return x.ratio
    ratio = x.as_integer_ratio() if math.isfinite(x) else None
    return ratio if ratio and max(map(abs, ratio)) < _MOST_EXACT_FACTOR else None


def _with_ratio(result: Any, numerator: Any, denominator: Any) -> Any:
    if type(result) is Number and _to_size(numerator) is not None and _is_at_least(denominator, 0):
        result.ratio = numerator, denominator
    return result


def _multiply(x: Any, y: Any) -> Any:
    result = _apply("mul", x, y)
    for whole, factor in ((x, y), (y, x)):
        if get_kind(whole) is int and type(factor) is float and (ratio := _find_ratio(factor)):
            return _with_ratio(result, _apply("mul", whole, ratio[0]), ratio[1])
    return result


def _divide(callee: str, x: Any, y: Any) -> Any:
    check(compute("ne", y, 0), ZeroDivisionError("division by zero"))
    if callee == "div":
        result = _apply("div", _apply("Float", x), _apply("Float", y))
        top, bottom = _find_ratio(x), _find_ratio(y)
        is_whole = top and bottom and all(type(r[1]) is int and r[1] == 1 for r in (top, bottom))
        return _with_ratio(result, top[0], bottom[0]) if top and bottom and is_whole else result
    if get_kind(x) is get_kind(y) is int and _is_at_least(y, 0):
        # The divisor is never 0, and the maximum lets the size algebra prove that.
        y = _apply("maximum", y, 1)
    return _apply(callee, x, y)


def _round(callee: str, x: Any) -> Any:
    """`callee` is `floor.float`, `ceil.float`, or `Int`, which truncates."""
    if get_kind(x) is int:
        return x
    if x.ratio and (callee != "Int" or _is_at_least(x.ratio[0], 0)):
        top, bottom = x.ratio[0], _apply("maximum", x.ratio[1], 1)
        if callee == "ceil.float":
            top = _apply("add", top, _apply("sub", bottom, 1))
        return _apply("floordiv", top, bottom)
    is_finite = _apply("lt", _apply("abs", x), 2.0**63)
    check(is_finite, ValueError("a float is too large for an integer, or NaN"))
    return _apply(callee, x)


def _raise_to(base: Any, exponent: Any) -> Any:
    if get_kind(base) is get_kind(exponent) is int:
        # The exponent decides whether the result is an integer, and whether it fits 64 bits.
        exponent = fix(exponent)
        if type(base) is int or exponent > 4:
            return fix(base) ** exponent
        if exponent >= 0:
            return _multiply(base, _raise_to(base, exponent - 1)) if exponent else 1
    is_zero_division = compute("__and__", compute("eq", base, 0), compute("lt", exponent, 0))
    check(
        compute("__not__", is_zero_division), ZeroDivisionError("0 is raised to a negative power")
    )
    if get_kind(exponent) is float and decide(compute("lt", base, 0)):
        return fix(base) ** fix(exponent)
    return _apply("pow", _apply("Float", base), _apply("Float", exponent))


def _apply_function(callee: str, x: Any) -> Any:
    if callee == "exp":
        is_large = compute("gt", x, math.log(sys.float_info.max))
        check(compute("__not__", is_large), OverflowError("math range error"))
    elif callee != "tanh":
        if callee in ("sin", "cos"):
            is_outside = get_kind(x) is float and compute("eq", compute("abs", x), math.inf)
        else:
            is_outside = compute("lt" if callee == "sqrt" else "le", x, 0)
        check(compute("__not__", is_outside), ValueError("math domain error"))
    return _apply(callee, _apply("Float", x))


def compute(callee: str, *operands: Any) -> Any:
    """What Python gives for one of `OPERATORS`, on plain numbers and `Number`s."""
    unknown = [x for x in operands if type(x) is Number]
    if not unknown:
        return OPERATORS[callee].in_python(*operands)
    if stale := next((x for x in unknown if x.recorder.has_ended), None):
        hints = (x.hint if type(x) is Number else x for x in operands)
        hint = OPERATORS[callee].in_python(*hints)
        return Number(stale.recorder, type(hint), None, Origin.DATA, object(), hint)

    kinds = set(map(get_kind, operands))
    if callee in _ON_BOOLEANS and kinds == {bool}:
        return _apply(callee, *operands)

    x, *rest = (_apply("Int", x) if get_kind(x) is bool else x for x in operands)
    if callee == "mul":
        return _multiply(x, *rest)
    if callee in ("div", "floordiv", "remainder"):
        return _divide(callee, x, *rest)
    if callee in ("Int", "floor.float", "ceil.float"):
        return _round(callee, x)
    if callee == "Float":
        return x if get_kind(x) is float else _with_ratio(_apply("Float", x), x, 1)
    if callee == "pow":
        return _raise_to(x, *rest)
    if callee in FUNCTIONS:
        return _apply_function(callee, x)
    return _apply(callee, x, *rest)


def choose_float(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Selects one of two floats at run time, so that no decision is needed."""
    if type(condition) is not Number or condition.recorder.has_ended:
        return if_true if decide(condition) else if_false
    return _apply("where", condition, if_true, if_false)


def compute_as_numpy(callee: str, ufunc: np.ufunc, *operands: Any) -> Any:
    """Like `compute`, but gives an infinity or NaN where Python would raise, as NumPy does."""
    if callee not in (*FUNCTIONS, "div") or any(
        x.recorder.has_ended for x in operands if type(x) is Number
    ):
        return compute(callee, *operands)
    with np.errstate(all="ignore"):
        return _apply(callee, *(compute("Float", x) for x in operands), on_hints=ufunc)


def multiply_without_wrapping(x: Any, y: Any) -> Any:
    """Python's integers have no limit, so a product that may pass 64 bits is checked."""
    product = compute("mul", x, y)
    if type(product) is Number and product.kind is int and not product.recorder.has_ended:
        is_large = product.hint is not None and abs(product.hint) >= _LEAST_LARGE_PRODUCT
        if is_large or (product.origin is Origin.DATA and not _is_at_least(product, 0)):
            exact = compute("mul", compute("Float", x), compute("Float", y))
            check(
                compute("lt", compute("abs", exact), 2.0**63),
                OverflowError("a product passes 64 bits"),
            )
    return product
