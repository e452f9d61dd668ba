"""Runs a model with slight noise, which shows how much rounding can change its results."""

from __future__ import annotations

from typing import Any, ClassVar

import torch

from braze._torch import compat

# These only pick or move values, so they give the same bits everywhere. Noise after one would
# break ties that the model relies on, as between a maximum and the element that it came from.
_EXACT_NAMES = """
    _to_copy _unique2 _unsafe_index _unsafe_view abs adaptive_max_pool2d adaptive_max_pool3d amax
    amin aminmax cat clamp clamp_max clamp_min clone constant_pad_nd cummax cummin embedding flip
    fmax fmin full full_like gather hardtanh index index_put index_select kthvalue masked_fill
    masked_scatter masked_select max max_pool2d_with_indices max_pool3d_with_indices maximum median
    min minimum mode nan_to_num nanmedian neg relu repeat roll scalar_tensor scatter sort stack
    take topk tril triu unique_consecutive unique_dim where
"""
_EXACT = frozenset(f"aten::{name}" for name in _EXACT_NAMES.split())


class Dithering(compat.DispatchMode):
    """Within this, each tensor of floats that an operator has rounded is moved at random."""

    # This is about the relative change that reordering a long sum makes in float32.
    _amplitude: ClassVar = 2.0**-18
    _spared: ClassVar = _EXACT

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed)

    def _move(self, value: torch.Tensor) -> torch.Tensor:
        noise = torch.rand(value.shape, generator=self._generator).to(value) * 2 - 1
        return value * (1 + self._amplitude * noise)

    def _dither(self, value: Any) -> Any:
        if type(value) is not torch.Tensor or not value.is_floating_point() or value.is_sparse:
            return value
        # Whole numbers may be codes, indices or masks.
        return value.where(value == value.round(), self._move(value))

    def convert(self, value: Any) -> Any:
        """Prepares an input. It gets no noise, since compiled code and PyTorch get the same one."""
        return value

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        schema = compat.find_schema(func)
        if "::quantize_per_" in schema.name:
            args = self._move(args[0]), *args[1:]
        result = func(*args, **(kwargs or {}))
        if func.is_view or schema.is_mutable or schema.name in self._spared:
            return result
        return compat.tree_map(self._dither, result)


class CodeDithering(Dithering):
    """For a model that may round any tensor, its inputs too, to 8-bit codes."""

    # This is half a quantization step, relative to the greatest 8-bit code.
    _amplitude: ClassVar = 2.0**-8
    _spared: ClassVar = frozenset[str]()

    def convert(self, value: Any) -> Any:
        return self._dither(value)
