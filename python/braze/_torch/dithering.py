"""Runs a model with slight noise, which shows how much rounding can change its results."""

from __future__ import annotations

from typing import Any

import torch

from braze._torch import compat

CODE_NOISE = 2**-8
"""Half a step of the greatest 8-bit code."""
FLOAT_NOISE = 2**-18
"""What another order of a long sum changes in float32."""


class Dithering(compat.DispatchMode):
    """Within this, each new tensor of floats is moved at random."""

    def __init__(self, seed: int, amplitude: float) -> None:
        super().__init__()
        self._amplitude = amplitude
        self._generator = torch.Generator().manual_seed(seed)

    def _move(self, value: torch.Tensor) -> torch.Tensor:
        noise = torch.rand(value.shape, generator=self._generator).to(value) * 2 - 1
        return value * (1 + self._amplitude * noise)

    def convert(self, value: Any) -> Any:
        if type(value) is not torch.Tensor or not value.is_floating_point() or value.is_sparse:
            return value
        # Whole numbers may be codes, indices or masks.
        return value.where(value == value.round(), self._move(value))

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if "::quantize_per_" in compat.find_schema(func).name:
            args = self._move(args[0]), *args[1:]
        result = func(*args, **(kwargs or {}))
        is_new = not func.is_view and not compat.find_schema(func).is_mutable
        return compat.tree_map(self.convert, result) if is_new else result
