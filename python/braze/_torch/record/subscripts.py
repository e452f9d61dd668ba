"""Rewrites the parts of a subscript for which PyTorch would need a plain value."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from braze._torch.record.operands import flatten


def _is_symbolic(value: Any) -> bool:
    return issubclass(type(value), torch.SymInt)


def _read_bound(bound: Any) -> Any:
    return bound.item() if isinstance(bound, Tensor) and not bound.is_floating_point() else bound


def _read_item(item: Any) -> Any:
    """A tensor of rank 0 selects as an integer does."""
    if type(item) is slice:
        return slice(*map(_read_bound, (item.start, item.stop, item.step)))
    if type(item) is list and any(map(_is_symbolic, item)):
        return torch.stack([torch.scalar_tensor(x, dtype=torch.int64) for x in item])
    is_integer = isinstance(item, Tensor) and item.dtype in (torch.int64, torch.int32)
    return item.item() if is_integer and item.dim() == 0 else item


def _count_axes(item: Any) -> int:
    """The number of the indexed tensor's axes that an item of a subscript consumes."""
    if item is None or item is ... or type(item) is bool:
        return 0
    if isinstance(item, (list, tuple)) and all(type(x) is bool for x in flatten(item)):
        return np.ndim(item)
    is_mask = str(getattr(item, "dtype", "")).endswith(("bool", "uint8"))
    return item.ndim if is_mask else 1


def rewrite(tensor: Tensor, subscript: Any) -> tuple[Tensor, Any]:
    """A view of `tensor` and a subscript that has no symbolic integer, for the same elements."""
    items = list(map(_read_item, subscript if type(subscript) is tuple else (subscript,)))
    if not any(map(_is_symbolic, items)):
        return tensor, tuple(items) if type(subscript) is tuple else items[0]
    counts = list(map(_count_axes, items))
    counts = [
        tensor.dim() - sum(counts) if x is ... else n for x, n in zip(items, counts, strict=True)
    ]
    for i in reversed(range(len(items))):
        if _is_symbolic(items[i]):
            tensor = tensor.select(sum(counts[:i]), items.pop(i))
    return tensor, tuple(items) or (...,)
