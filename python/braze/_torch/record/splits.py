"""Splits a dynamic axis into a Python list, whose length the model may then depend on.

Each length is reached by yes-or-no decisions, so exploration records a version for it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from braze._torch import compat
from braze._torch.record.arithmetic import Number, compute, decide
from braze._torch.record.exploration import MOST_VERSIONS
from braze._torch.record.operands import to_symbolic
from braze._torch.record.recorder import Recorder
from braze._torch.record.sym_node import unwrap

aten = compat.aten


def _find_size(recorder: Recorder, x: Tensor, axis: int) -> Number | None:
    """The size of an axis, if the inputs' dynamic sizes determine it. Else None."""
    size = unwrap(x.shape[axis]) if -x.dim() <= axis < x.dim() else None
    return size if type(size) is Number and recorder.path.is_on_inputs(size.size) else None


def _cut(recorder: Recorder, x: Tensor, each: Any, count: int, axis: int) -> Any:
    rest = compute("sub", unwrap(x.shape[axis]), compute("mul", each, count - 1))
    sizes = list(map(to_symbolic, [each] * (count - 1) + [rest]))
    return recorder.record(aten.split_with_sizes.default, (x, sizes, axis), {})


def _chunk(recorder: Recorder, x: Tensor, chunks: int, dim: int = 0) -> Any:
    if (size := _find_size(recorder, x, dim)) is None or chunks < 1:
        return NotImplemented
    each = compute("floordiv", compute("add", size, chunks - 1), chunks)
    # An empty axis gives all of the chunks too.
    is_empty = compute("le", size, 0)
    count = chunks
    while count > 1:
        has_last = compute("gt", size, compute("mul", each, count - 1))
        if decide(compute("__or__", has_last, is_empty) if count == chunks else has_last):
            break
        count -= 1
    return _cut(recorder, x, each, count, dim)


def _split(recorder: Recorder, x: Tensor, each: Any, dim: int = 0) -> Any:
    size, each = _find_size(recorder, x, dim), unwrap(each)
    hint = getattr(each, "hint", each)
    if size is None or not hint or not 0 <= size.hint <= hint * MOST_VERSIONS:
        return NotImplemented
    count = 1
    while not decide(compute("le", size, compute("mul", each, count))):
        count += 1
    return _cut(recorder, x, each, count, dim)


def _unbind(recorder: Recorder, x: Tensor, dim: int = 0) -> Any:
    """Unbinds an axis that is known to be short, with a version for each length.

    For an unbounded axis, a few versions would only hide that the model fixes its size.
    """
    if (size := _find_size(recorder, x, dim)) is None:
        return NotImplemented
    is_few = compute("le", size, MOST_VERSIONS)
    if (recorder.find_truth(is_few) if type(is_few) is Number else is_few) is not True:
        return NotImplemented
    count = 0
    while decide(compute("gt", size, count)):
        count += 1
    return [recorder.record(aten.select.int, (x, dim, i), {}) for i in range(count)]


REWRITES: dict[Any, Callable[..., Any]] = {
    aten.chunk.default: _chunk,
    aten.unsafe_chunk.default: _chunk,
    aten.split.Tensor: _split,
    aten.unsafe_split.Tensor: _split,
    aten.unbind.int: _unbind,
}
"""Each takes the recorder and the operator's arguments. NotImplemented leaves it to its rule."""
