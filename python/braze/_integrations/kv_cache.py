"""Hugging Face's `DynamicCache`, as a list of each layer's keys and values."""

from __future__ import annotations

import sys
from typing import Any

CONTEXT = "DynamicCache"
LENGTH_AXIS = 2


def is_cache(value: Any) -> bool:
    """Whether `value` is a `DynamicCache` of plain layers.

    Sliding-window layers are excluded, since they keep a count in Python that no trace follows.
    """
    caches = sys.modules.get("transformers.cache_utils")
    return bool(
        caches
        and type(value) is caches.DynamicCache
        and all(type(layer) is caches.DynamicLayer for layer in value.layers)
    )


def read(cache: Any) -> list[tuple[Any, Any]]:
    """Each layer's keys and values; empty if the cache has never been filled."""
    pairs = [(layer.keys, layer.values) for layer in cache.layers]
    return pairs if any(keys is not None and keys.ndim > 1 for keys, _ in pairs) else []


def refill(cache: Any, pairs: list[Any]) -> Any:
    cache.layers[:] = [sys.modules["transformers.cache_utils"].DynamicLayer() for _ in pairs]
    for layer, (keys, values) in zip(cache.layers, pairs, strict=True):
        layer.keys, layer.values, layer.device, layer.is_initialized = (
            keys,
            values,
            keys.device,
            True,
        )
    return cache


def make(pairs: list[Any]) -> Any:
    return refill(sys.modules["transformers.cache_utils"].DynamicCache(), pairs)
