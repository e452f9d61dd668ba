"""Offsets into the storage of an argument or a weight, of which a program sees only the elements.

A weight's own offset is known. An argument's offset must be 0, which each call checks.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from torch import Tensor

from braze._torch import compat
from braze._torch.record.arithmetic import check, compute
from braze._torch.record.operands import to_symbolic
from braze._torch.record.sym_node import unwrap
from braze._torch.record.tensors import TensorValue

if TYPE_CHECKING:
    from braze._torch.record.model_recorder import ModelRecorder

aten = compat.aten


def _find_input(recorder: ModelRecorder, x: Tensor) -> tuple[TensorValue, int] | None:
    """The input that `x` is a view of, and where that starts in its storage."""
    memory = recorder.to_value(x).memory
    for held, value in zip(recorder.list_held_tensors(), recorder.held.values(), strict=True):
        if value.memory is memory:
            return value, int(held.storage_offset())
    for index, value in enumerate(recorder.arguments):
        if value.memory is memory and recorder.storage_starters is not None:
            recorder.storage_starters.add(index)
            return value, 0
    return None


def _read_offset(recorder: ModelRecorder, x: Tensor) -> Any:
    if not (found := _find_input(recorder, x)):
        return NotImplemented
    inner = recorder.record_rule("braze::offset_in_input", x)
    return to_symbolic(compute("add", inner, found[1]))


def _view(recorder: ModelRecorder, x: Tensor, size: Any, stride: Any, offset: Any = None) -> Any:
    if offset is None or not (found := _find_input(recorder, x)):
        return NotImplemented
    skipped = compute("sub", unwrap(offset), found[1])
    check(compute("ge", skipped, 0), RuntimeError("a view starts before its tensor's elements"))
    base = recorder.wrap(found[0], x.dtype)
    flat = recorder.record(aten.as_strided.default, (base, [base.numel()], [1]), {})
    rest = recorder.record(aten.slice.Tensor, (flat, 0, to_symbolic(skipped)), {})
    return recorder.record(aten.as_strided.default, (rest, size, stride), {})


def _copy(recorder: ModelRecorder, *args: Any) -> Any:
    view = _view(recorder, *args)
    return view if view is NotImplemented else recorder.record(aten.clone.default, (view,), {})


def _scatter(recorder: ModelRecorder, x: Tensor, source: Tensor, *layout: Any) -> Any:
    """Records `as_strided_scatter` on a whole input with offset 0, taken as the whole storage."""
    if not (found := _find_input(recorder, x)) or found[1] or recorder.to_value(x) is not found[0]:
        return NotImplemented
    whole = recorder.record(aten.as_strided.default, (x, x.shape, x.stride()), {})
    copy = recorder.record(aten.clone.default, (whole,), {})
    return recorder.record(aten.as_strided_scatter.default, (copy, source, *layout), {})


REWRITES: dict[Any, Callable[..., Any]] = {
    aten.sym_storage_offset.default: _read_offset,
    aten.as_strided.default: _view,
    aten.as_strided_copy.default: _copy,
    aten.as_strided_scatter.default: _scatter,
}
"""Each takes the recorder and the operator's arguments. NotImplemented leaves it to its rule."""
