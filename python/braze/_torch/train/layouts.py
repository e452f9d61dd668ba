"""Notices where a step depends on strides that only a run on the example can show.

Whether `reshape()` or `contiguous()` copies depends on the strides, and autograd goes by the
recorder's guess. That matters only if the memory is then written, or a gradient is asked of it.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from braze._torch.places import Run
from braze._torch.record.operands import flatten
from braze._torch.record.tensors import Memory, RecordedTensor

_VIEWS_OR_COPIES = (
    *(Tensor.contiguous, Tensor.reshape, Tensor.reshape_as, Tensor.flatten, Tensor.ravel),
    *(torch.reshape, torch.flatten, torch.ravel),
)
_GRADIENT_READERS = (Tensor.register_hook, Tensor.retain_grad, torch.autograd.grad)


class GuessedLayouts:
    def __init__(self) -> None:
        self._last_writes: dict[Memory, Hashable] = {}
        """For each memory that a reshape may or may not have copied, its last write before that."""
        self._is_gradient_read = False

    def intercept(self, run: Run, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        may_copy = function in _VIEWS_OR_COPIES
        if may_copy or function in _GRADIENT_READERS:
            operands = flatten((args, list(kwargs.values())))
            for value in (x.recorded for x in operands if type(x) is RecordedTensor):
                if not may_copy:
                    self._is_gradient_read |= value.memory in self._last_writes
                elif value.has_guessed_strides:
                    self._last_writes.setdefault(value.memory, value.memory.last_write)
        return run(function, args, kwargs)

    def do_matter(self) -> bool:
        is_written = any(x.last_write != then for x, then in self._last_writes.items())
        return is_written or self._is_gradient_read
