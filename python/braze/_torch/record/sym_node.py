"""Presents a `Number` to PyTorch, as the node inside a `torch.SymInt`.

PyTorch gets no hint, so its own code treats the number as unbacked: it takes a general path
where it can, and asks for a guard only where it must.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

# Importing it gives `torch.SymInt` its arithmetic.
import torch.fx.experimental.sym_node

from braze._compiler import Size
from braze._torch.record import arithmetic
from braze._torch.record.arithmetic import Number, compute, get_kind

# Maps each method of a node to the operator of `arithmetic` that implements it.
_METHODS = {
    **{x: x for x in ("add", "sub", "mul", "neg", "abs", "eq", "ne", "lt", "le", "gt", "ge")},
    **dict.fromkeys(("truediv", "int_truediv", "float_truediv"), "div"),
    **dict.fromkeys(("pow", "float_pow", "pow_by_natural"), "pow"),
    **dict.fromkeys(("floordiv", "int_floordiv"), "floordiv"),
    **dict.fromkeys(("sym_and", "bitwise_and"), "__and__"),
    **dict.fromkeys(("sym_or", "bitwise_or"), "__or__"),
    **dict.fromkeys(("trunc", "sym_int"), "Int"),
    "mod": "remainder",
    "sym_min": "minimum",
    "sym_max": "maximum",
    "sym_not": "__not__",
    "sym_float": "Float",
    "sym_sqrt": "sqrt",
    "sym_log2": "log2",
    "floor": "floor.float",
    "ceil": "ceil.float",
}


class _ShapeEnvironment:
    """Answers `guard_or_false` and `statically_known_true` in Python, as PyTorch's own does."""

    def evaluate_sym_node(self, node: SymNode, *, fallback_value: bool, **_: Any) -> bool:
        known = node.find_truth()
        return fallback_value if known is None else known

    def _maybe_evaluate_static(self, node: SymNode) -> bool | None:
        return node.find_truth()


def _is_dense(sizes: list[SymNode], strides: list[SymNode], *, in_any_order: bool) -> bool:
    """Whether the strides can be proved to leave no gaps and no overlaps."""
    axes = [(x.to_size(), y.to_size()) for x, y in zip(sizes, strides, strict=True)]
    axes, step = [axis for axis in reversed(axes) if axis[0] != Size(1)], Size(1)
    while axes:
        found = [axis for axis in (axes if in_any_order else axes[:1]) if axis[1] == step]
        if not found or found[0][0] is None:
            return False
        axes.remove(found[0])
        step *= found[0][0]
    return True


class SymNode:
    __slots__ = ("value",)

    shape_env = _ShapeEnvironment()
    hint = constant = _hint = None
    # What PyTorch asks of a SymPy expression.
    free_symbols: frozenset[Any] = frozenset()
    is_number = is_Boolean = False

    def __init__(self, value: Any) -> None:
        self.value = value
        """A `Number`, or a plain one."""

    @property
    def expr(self) -> SymNode:
        return self

    def to_size(self) -> Size | None:
        return self.value.size if self.is_symbolic() else Size(self.value)

    def find_truth(self) -> bool | None:
        """The truth of this boolean, if it is known without a new guard. Else None."""
        return self.value.recorder.find_truth(self.value) if self.is_symbolic() else self.value  # type: ignore[no-any-return]

    def wrap_int(self, value: Any) -> SymNode:
        return SymNode(value)

    wrap_float = wrap_bool = wrap_int

    def clone(self) -> SymNode:
        return self

    def is_int(self) -> bool:
        return get_kind(self.value) is int

    def is_float(self) -> bool:
        return get_kind(self.value) is float

    def is_bool(self) -> bool:
        return get_kind(self.value) is bool

    def is_symbolic(self) -> bool:
        return type(self.value) is Number

    def is_constant(self) -> bool:
        return not self.is_symbolic()

    def is_nested_int(self) -> bool:
        return False

    has_hint = is_constant

    def maybe_as_int(self) -> Any:
        return None if self.is_symbolic() else self.value

    def guard_int(self, *_: Any) -> Any:
        return arithmetic.fix(self.value)

    guard_float = int_ = guard_int

    def guard_bool(self, *_: Any) -> bool:
        return arithmetic.decide(self.value)

    guard_size_oblivious = bool_ = guard_bool

    def guard_or_false(self, *_: Any) -> bool:
        return self.find_truth() is True

    statically_known_true = guard_or_false

    def guard_or_true(self, *_: Any) -> bool:
        return self.find_truth() is not False

    def expect_true(self, *_: Any) -> bool:
        if self.is_symbolic():
            return self.value.recorder.check(self.value, "the sizes or values fail a check")  # type: ignore[no-any-return]
        return bool(self.value)

    def sym_ite(self, if_true: SymNode, if_false: SymNode) -> SymNode:
        return if_true if self.guard_bool() else if_false

    def sym_sum(self, terms: list[SymNode]) -> SymNode:
        return SymNode(
            functools.reduce(functools.partial(compute, "add"), (x.value for x in terms))
        )

    def is_contiguous(self, sizes: list[SymNode], strides: list[SymNode]) -> SymNode:
        return SymNode(_is_dense(sizes, strides, in_any_order=False))

    def is_non_overlapping_and_dense(self, sizes: list[SymNode], strides: list[SymNode]) -> SymNode:
        return SymNode(_is_dense(sizes, strides, in_any_order=True))

    def is_channels_last_strides_2d(self, *_: Any) -> SymNode:
        """PyTorch asks only to pick a kernel or a result's layout, and neither changes a value."""
        return SymNode(False)

    is_channels_last_strides_3d = is_channels_last_strides_2d
    is_channels_last_contiguous_2d = is_channels_last_contiguous_3d = is_channels_last_strides_2d

    def str(self) -> Any:
        """For the text of PyTorch's errors."""
        return self.value.recorder.describe(self.value) if self.is_symbolic() else repr(self.value)

    _graph_repr = str


def _make_method(callee: str) -> Callable[..., SymNode]:
    return lambda *nodes: SymNode(compute(callee, *(node.value for node in nodes)))


for _name, _callee in _METHODS.items():
    setattr(SymNode, _name, _make_method(_callee))

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def unwrap(value: Any) -> Any:
    """The `Number` inside one of PyTorch's symbolic numbers. Anything else is left as it is."""
    return value.node.value if issubclass(type(value), SYMBOLIC) else value
