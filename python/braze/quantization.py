"""The settings of quantization."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from braze.errors import InputError

FORMATS = {16: "bfloat16", 8: "int8", 4: "int4"}
_GROUP_SIZES = {8: 64, 4: 32}


@dataclass(frozen=True, kw_only=True)
class Quantization:
    """A value for the option `quantize`, where the name of a format does not say enough."""

    bits: int = 8
    """16, 8 or 4, for `"bfloat16"`, `"int8"` or `"int4"`."""
    group_size: int | None = None
    """How many weights share a scale. The kernels take 64 for 8 bits, and 32 for 4."""
    exclude: Sequence[Any] = ()
    """The modules that stay in float, or their names."""
    max_error: float | None = None
    """The worst layers stay in float until the model's relative error is at most this."""

    def __post_init__(self) -> None:
        if type(self.bits) is not int or self.bits not in FORMATS:
            raise InputError(f"bits must be 16, 8 or 4; got {self.bits!r}")
        if self.group_size not in (None, size := _GROUP_SIZES.get(self.bits)):
            raise InputError(
                f"with {self.bits} bits, group_size must be {size}; got {self.group_size!r}"
            )
        if not isinstance(self.exclude, (list, tuple, set, frozenset)):
            raise InputError(f"exclude must be a list of modules or names; got {self.exclude!r}")
        error = self.max_error
        if error is not None and not (isinstance(error, (int, float)) and error >= 0):
            raise InputError(f"max_error must be a number that is not negative; got {error!r}")

    @property
    def format(self) -> str:
        return FORMATS[self.bits]
