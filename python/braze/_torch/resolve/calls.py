"""Reads the compiler's description of a call."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from braze._torch import compat
from braze._torch.builder import CODES, Value
from braze._torch.record.tensors import RecordedTensor
from braze._torch.record.terms import Refusal

Unknown = dict[str, Any]
"""A tensor or a number that only a running program has; see docs/architecture.md."""

_ENUMS = {"ScalarType": torch.dtype, "Layout": torch.layout, "MemoryFormat": torch.memory_format}


def find_operator(callee: str) -> Any:
    """None for TorchScript's own operators, which PyTorch's dispatcher does not have."""
    name, _, overload = callee.partition(".")
    namespace, _, name = name.rpartition("::")
    packet = getattr(getattr(torch.ops, namespace or "aten"), name, None)
    op: Any = getattr(packet, overload or "default", None)
    return op if op and compat.is_dispatched(op) else None


def _unpack(kind: str, parts: dict[str, Any]) -> Any:
    """A complex number or a sparse tensor, which the compiler holds only as its parts."""
    if kind == "complex" and all(type(parts[x]) is float for x in ("real", "imag")):
        return complex(parts["real"], parts["imag"])
    if any(type(part) in (Value, RecordedTensor) for part in parts.values()):
        raise Refusal(f"it takes a {kind}")
    if not kind.startswith("sparse"):
        raise Refusal(f"it takes a {kind or 'dict'}")
    indices = torch.stack([parts["rows"], parts["columns"]])
    matrix = torch.sparse_coo_tensor(
        indices, parts["values"], parts["shape"], check_invariants=False
    ).coalesce()
    return matrix.to_sparse_csr() if kind.startswith("sparse_csr") else matrix


def _decode(operand: Any, make: Callable[[Unknown], Any]) -> Any:
    if isinstance(operand, list):
        return [_decode(element, make) for element in operand]
    if not isinstance(operand, dict):
        return operand
    if "class" in operand:
        items = _decode(operand["items"], make)
        return _unpack(operand["class"], dict(zip(items[::2], items[1::2], strict=True)))
    return float(operand["float"]) if "float" in operand else make(operand)


def _convert(value: Any, parameter: Any) -> Any:
    """Restores the dtypes, layouts and devices that the aten dialect holds as plain constants."""
    kind = str(parameter.real_type).removeprefix("Optional[").removesuffix("]")
    if value is not None and kind in _ENUMS:
        return next(x for x, code in CODES.items() if code == value and type(x) is _ENUMS[kind])
    if isinstance(value, int) and parameter.N:
        return [value] * parameter.N
    return torch.device(value) if kind == "Device" and value is not None else value


@dataclass(frozen=True)
class Request:
    """A call that the compiler asks about."""

    op: Any
    operands: list[Any]

    @property
    def schema(self) -> Any:
        return compat.find_schema(self.op)

    def bind(self, make: Callable[[Unknown], Any]) -> tuple[list[Any], dict[str, Any]]:
        """The arguments, with what `make` gives for each unknown, which it gets in order."""
        args, kwargs = [], {}
        for parameter, operand in zip(self.schema.arguments, self.operands, strict=False):
            value = _convert(_decode(operand, make), parameter)
            if parameter.kwarg_only:
                kwargs[parameter.name] = value
            else:
                args.append(value)
        return args, kwargs

    def list_unknowns(self, operand: Any = ...) -> list[Unknown]:
        """The unknown tensors and numbers in the call, or in one of its operands."""
        operand = self.operands if operand is ... else operand
        if isinstance(operand, dict) and "items" not in operand:
            return [] if "float" in operand else [operand]
        elements = operand["items"] if isinstance(operand, dict) else operand
        if not isinstance(elements, list):
            return []
        return [unknown for element in elements for unknown in self.list_unknowns(element)]

    def list_results(self, returned: Any) -> list[Any]:
        """One value for each result in the schema."""
        count = len(self.schema.returns)
        results = [returned] if count == 1 else list(returned or ())
        if len(results) != count:
            raise Refusal(f"it gives {len(results)} results, where the operator has {count}")
        return results
