"""The least time that this machine's cores need for an amount of arithmetic and data."""

from __future__ import annotations

import functools
from typing import NamedTuple

from braze import _runtime

BUFFER_SIZES = [(16 << 10) * 4**i for i in range(8)]
"""Buffer sizes for measuring bandwidth, from one that fits L1 to one that fits no cache."""

# Each takes some hundredths of a second, so it is measured only when a page first needs it.
measure_operations = functools.cache(_runtime.measure_peak_operations)
measure_bandwidth = functools.cache(_runtime.measure_peak_bandwidth)


class Bound(NamedTuple):
    seconds: float
    cause: str


def find_bound(cores: int, operations: float, size: float) -> Bound:
    """The roofline bound for a launch whose `size` bytes lie in the nearest cache that fits."""
    buffer = max((x for x in BUFFER_SIZES if x <= size), default=BUFFER_SIZES[0])
    return max(
        Bound(operations / measure_operations(cores), "arithmetic"),
        Bound(size / measure_bandwidth(cores, buffer), "memory"),
    )
