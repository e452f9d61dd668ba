"""Finds the plain tensors in the values of a state dict."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from braze._run import sparse


def is_wrapper(value: Any) -> bool:
    """Whether it is a tensor that consists of others, as torchao's quantized ones do."""
    return hasattr(type(value), "__tensor_flatten__")


def expand(state: Mapping[str, Any]) -> dict[str, Any]:
    """Adds the parts of each sparse matrix or wrapper, under the names that weights have."""
    expanded = dict(state)
    for name, value in state.items():
        parts = {}
        if sparse.find_layout(value):
            parts = sparse.take_apart(value)
        elif is_wrapper(value):
            parts = expand({key: getattr(value, key) for key in value.__tensor_flatten__()[0]})
        expanded |= {f"{name}.{key}": part for key, part in parts.items()}
    return expanded
