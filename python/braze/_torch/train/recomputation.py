"""Keeps the compiler from merging a checkpoint's second run with its first.

It would otherwise compute equal values once, and so hold them until the backward pass. The second
run therefore starts from its inputs times a 1 that is known only at run time.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from braze._torch import compat
from braze._torch.record.arithmetic import Origin
from braze._torch.record.operands import flatten
from braze._torch.record.recorder import Recorder
from braze._torch.record.tensors import Memory, RecordedTensor


def _is_activation(value: Any) -> bool:
    is_float = type(value) is RecordedTensor and value.dtype.is_floating_point
    return is_float and value.dim() > 0 and value.recorded.origin > Origin.WEIGHT


class Recomputation:
    def __init__(self, recorder: Recorder, one: Tensor) -> None:
        self._recorder, self._one = recorder, one
        self._memories: dict[int, Memory] = {}
        """The memory of each tensor that a checkpoint has recomputed, by its id."""

    @staticmethod
    def is_under_way() -> bool:
        return torch.is_grad_enabled() and compat.find_running_node_number() is not None

    def _is_recomputed(self, value: Any) -> bool:
        return type(value) is RecordedTensor and id(value.recorded.memory) in self._memories

    def _separate(self, args: Any) -> Any:
        """Returns the operands with one that differs from the first run's, or None if none can."""
        if any(map(self._is_recomputed, flatten(args))):
            return args
        for i, operand in enumerate(args):
            if _is_activation(operand):
                same = self._recorder.record(compat.aten.mul.Tensor, (operand, self._one), {})
                return (*args[:i], same, *args[i + 1 :])
        return None

    def record(self, op: Any, args: Any, record: Callable[[Any], Any]) -> Any:
        """`record` takes the operands. Those of a view or a write stay as they are."""
        has_aliases = any(each.alias_info for each in compat.find_schema(op).arguments)
        if has_aliases or not (operands := self._separate(args)):
            return record(args)
        result = record(operands)
        for tensor in (x for x in flatten(result) if type(x) is RecordedTensor):
            self._memories[id(tensor.recorded.memory)] = tensor.recorded.memory
        return result
