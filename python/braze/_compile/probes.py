"""Makes up inputs unlike the example, on which a model should still be valid."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from braze._torch.example import Example

# Scaling by this factor keeps signs, order, ties, symmetry and the range from 0 to 1.
_SCALE = 0.875


def _is_real(tensor: Tensor) -> bool:
    """Whether `tensor` has fractions. Whole numbers may be indices or masks, so they are kept."""
    parts = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return parts.is_floating_point() and bool(parts.frac().nan_to_num().any())


def scale(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [x * _SCALE if _is_real(x) else x for x in tensors]


def nudge(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Moves some elements by their last digit, as another order of rounding would."""
    generator = torch.Generator().manual_seed(0)

    def move(x: Tensor) -> Tensor:
        if x.is_complex():
            return torch.complex(move(x.real), move(x.imag))
        return x.where(torch.rand(x.shape, generator=generator) < 0.5, x.nextafter(x * 2))

    return [move(x) if _is_real(x) else x for x in tensors]


def _resize(example: Example, sizes: Mapping[str, int]) -> list[Tensor]:
    resized = []
    for (path, _), tensor in zip(example.arrays, example.copy_tensors(), strict=True):
        for axis, symbol in example.sizes.axes.get(path, {}).items():
            if sizes[symbol] > tensor.shape[axis]:
                tensor = torch.cat([tensor, *scale([tensor])], axis)
            tensor = tensor.narrow(axis, 0, sizes[symbol])
        resized.append(tensor.contiguous())
    return resized


def list_other_sizes(example: Example) -> Iterator[list[Tensor]]:
    """Yields the example at two other sizes, in case the model refuses odd sizes."""
    sizes = example.sizes.get_values()
    # The parts of a sparse matrix would no longer fit together.
    if any(sizes.values()) and not example.sizes.has_matrices:
        yield _resize(example, {x: n - 1 if n > 2 else n + min(n, 1) for x, n in sizes.items()})
        yield _resize(example, {x: n // 2 if n > 2 else n * 2 for x, n in sizes.items()})
