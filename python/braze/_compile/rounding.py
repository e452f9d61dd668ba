"""Judges whether a result that differs from PyTorch's differs only by rounding."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

# How many times PyTorch's own rounding error the compiled model's may be.
_MOST_ERROR_RATIO = 3
# However sensitive a model is, noise excuses no more than this share of a result.
_MOST_NOISE = 0.25


def subtract(lhs: Tensor, rhs: Tensor) -> Tensor:
    """The difference in 64 bits, which neither wraps nor rounds much."""
    wide = torch.complex128 if lhs.is_complex() else torch.float64
    return lhs.to(wide) - rhs.to(wide)


def _have_one_shape(*values: Any) -> bool:
    return all(isinstance(x, Tensor) and x.shape == values[0].shape for x in values)


def _differ_only_at(ours: Tensor, theirs: Tensor, mask: Tensor) -> bool:
    is_same = (ours == theirs) | (ours.isnan() & theirs.isnan())
    return ours.dtype == theirs.dtype and bool((mask | is_same).all())


def _is_like(gap: Tensor, error: Tensor, *, counts: bool) -> bool:
    """Whether `gap` is at most a few times `error`. With `counts`, compares nonzero counts."""
    norms = (Tensor.count_nonzero,) if counts else (Tensor.norm, Tensor.max)
    return all(norm(gap) <= _MOST_ERROR_RATIO * norm(error) for norm in norms)


def is_as_precise(ours: Any, theirs: Any, precise: Any) -> bool:
    """Whether `ours` is about as near to the float32 result as PyTorch's own is."""
    if not _have_one_shape(ours, theirs, precise):
        return False
    is_finite = theirs.isfinite() & precise.isfinite()
    if not _differ_only_at(ours, theirs, is_finite):
        return False
    gap, error = (subtract(x, precise)[is_finite].abs() for x in (ours, theirs))
    return _is_like(gap, error, counts=not theirs.is_floating_point() and not theirs.is_complex())


def is_within_noise(ours: Any, theirs: Any, noisy_results: Iterable[Any]) -> bool:
    """Whether `ours` is about as near to PyTorch's result as one of its runs with noise is.

    Each of those takes a run of the model, so they are asked for last, and one at a time.
    """
    if not _have_one_shape(ours, theirs):
        return False
    is_finite = theirs.isfinite()
    if not _differ_only_at(ours, theirs, is_finite):
        return False
    gap, size = subtract(ours, theirs)[is_finite].abs(), theirs[is_finite].mul(1.0).abs()
    # The distance between two indices means nothing, so each mismatch counts as 1.
    is_index = theirs.dtype in (torch.int64, torch.bool)
    if is_index:
        gap, size = gap.sign(), torch.ones_like(size)
    if not gap.norm() <= _MOST_NOISE * size.norm():
        return False

    def excuses(noisy: Tensor) -> bool:
        seen = torch.stack([theirs, noisy])
        if is_index and (ours.min() < seen.min() or ours.max() > seen.max()):
            return False
        noise = subtract(noisy, theirs)[is_finite].abs().nan_to_num(0, 0)
        return _is_like(gap, noise, counts=is_index)

    return any(_have_one_shape(ours, noisy) and excuses(noisy) for noisy in noisy_results)
