"""Finds the functions in which PyTorch writes an operator in terms of others."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from braze._torch import compat

# These operators depend on an operand's layout in memory, which stand-ins and copies lack.
_SEE_MEMORY = re.compile(
    r"as_strided\w*|_?resize\w*|set_?|is_set_to|_reshape_alias_copy"
    r"|(sym_)?(stride|storage_offset|is_contiguous)"
    r"|_?(values|nnz|(c?row_|c?col_)?indices)|is_coalesced"
)
# The rules for these operators refuse only uint8, which the decompositions round differently from
# PyTorch's kernels.
_DECOMPOSE_INEXACTLY = re.compile(r"_?upsample_\w+\dd(_aa)?")


def _get_name(op: Any) -> str:
    return str(compat.find_schema(op).name).removeprefix("aten::")


def sees_memory(op: Any) -> bool:
    return bool(_SEE_MEMORY.fullmatch(_get_name(op)))


def may_decompose(op: Any) -> bool:
    return not sees_memory(op) and not _DECOMPOSE_INEXACTLY.fullmatch(_get_name(op))


def find_composite(op: Any) -> Callable[..., Any] | None:
    """The function that eager PyTorch runs for a composite operator. Else None."""
    return op.decompose if may_decompose(op) and compat.is_composite(op) else None


def find_reference(op: Any) -> Callable[..., Any] | None:
    """PyTorch's decomposition of an operator, if it has one.

    Decompositions end in `prims` operators, whose `impl_aten` leads back to ATen's.
    """
    if not may_decompose(op):
        return None
    return getattr(op, "impl_aten", None) or compat.find_decomposition(op)  # type: ignore[no-any-return]
