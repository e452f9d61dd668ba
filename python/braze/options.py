"""The types of the options that several of Braze's functions take."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

Arch = str | Sequence[str]
"""An architecture, or several of which loading picks the best."""

Decompositions = Mapping[Any, Callable[..., Any]] | None
"""By operator, a function that computes it from other operators."""

DeviceOptions = Mapping[str, Any] | None
"""A mapping with the optional keys `"wait"` and `"tensor_cores"`."""
