"""Walks and converts the operands of a recorded call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from braze._torch.builder import Call
from braze._torch.record.arithmetic import Number
from braze._torch.record.sym_node import SymNode

_SEQUENCES = list, tuple
_SYMBOLIC: dict[type, Any] = {int: torch.SymInt, float: torch.SymFloat, bool: torch.SymBool}


def map_operands(function: Callable[[Any], Any], value: Any) -> Any:
    """Operands nest only in lists."""
    if not isinstance(value, _SEQUENCES):
        return function(value)
    return [map_operands(function, x) if isinstance(x, _SEQUENCES) else function(x) for x in value]


def flatten(value: Any) -> list[Any]:
    leaves: list[Any] = []
    map_operands(leaves.append, value)
    return leaves


def to_symbolic(value: Any) -> Any:
    return _SYMBOLIC[value.kind](SymNode(value)) if type(value) is Number else value


def find_written_operand(schema: Any, call: Call, result: Any) -> Any:
    aliases = result.alias_info.before_set
    return next(
        call.operands[i]
        for i in call.writes
        if schema.arguments[i].alias_info.before_set == aliases
    )
