"""Makes samples of a realistic size from OpInfo's, which have a few dozen elements.

Every axis longer than 1 grows by the same whole factor, which keeps equal sizes equal and sums of
sizes right. Nothing says which integers are sizes, so a few plans are tried until PyTorch accepts
one. The operators for which that gives nothing realistic are in written_samples.py.
"""

from __future__ import annotations

import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import written_samples
from entries import load_database
from opinfo import Sample, choose_samples
from torch import Tensor
from torch.utils._pytree import tree_flatten_with_path, tree_leaves, tree_map_only

# A sample's largest tensor climbs these, so that no slow operator is ever run on a large one. They
# are fixed, so that the noise of the clock seldom changes a shape from one run to the next.
_RUNGS = (4_000, 16_000, 62_500, 250_000, 1_000_000, 4_000_000)
_USUAL_ELEMENTS = 1_000_000
_LONG_SECONDS = 8e-3
_SHORT_SECONDS = 1e-4
# Anything less is mostly the cost of a call.
_LEAST_SECONDS = 5e-5
_MOST_RESULTS = 16
_MOST_FAILURES = 12
# Near enough to 1 for a finite determinant, and far enough that its logarithm is not just rounding.
_DIAGONAL = 1.02

# An order among equal elements is not promised, so these get no equal elements.
ORDERING = frozenset(
    {"argmax", "argmin", "argsort", "cummax", "cummin", "kthvalue", "median", "nanmedian", "sort"}
    | {"masked.argmax", "masked.argmin", "max.reduction_with_dim", "min.reduction_with_dim", "topk"}
)


def _draw_definite(shape: list[int]) -> Tensor:
    """Its triangles, too, are well conditioned."""
    noise = torch.randn(shape)
    if len(shape) < 2 or shape[-1] != shape[-2]:
        return noise
    return _DIAGONAL * torch.eye(shape[-1]) + (noise + noise.mT) / (10 * math.sqrt(shape[-1]))


def _draw_invertible(shape: list[int]) -> Tensor:
    """With its rows out of order, so that a factorisation has to pivot, and has clear pivots."""
    noise = torch.randn(shape)
    if len(shape) < 2:
        return noise
    rows, columns = shape[-2:]
    pivots = _DIAGONAL * torch.eye(rows, columns)[torch.randperm(rows)]
    return pivots + noise / (10 * math.sqrt(rows))


# The entries for which the range of a small sample would overflow, or miss the usual path.
_VALUES: dict[str, Callable[[list[int]], Tensor]] = {
    name: draw
    for names, draw in {
        " ".join(ORDERING): written_samples.draw_distinct,
        """cholesky_inverse cholesky_solve linalg.cholesky linalg.cholesky_ex
        linalg.matrix_sqrth linalg.solve_triangular logdet triangular_solve""": _draw_definite,
        """linalg.det linalg.inv linalg.inv_ex linalg.lu linalg.lu_factor linalg.lu_factor_ex
        linalg.slogdet linalg.solve linalg.solve_ex lu""": _draw_invertible,
        """cumprod index_reduce.prod linalg.vander masked.cumprod
        scatter_reduce.prod""": lambda shape: (torch.randn(shape) / 1000).exp(),
        """__rpow__ float_power ldexp pow special.entr special.xlog1py
        xlogy""": lambda shape: torch.rand(shape) * 3 + 0.1,
        """argwhere logical_and logical_not logical_or logical_xor
        nonzero""": lambda shape: torch.randn(shape).relu(),
        "linalg.householder_product ormqr": lambda shape: torch.rand(shape) / math.sqrt(shape[-1]),
        "matrix_exp": lambda shape: torch.randn(shape) * 4 / math.sqrt(shape[-1]),
        "unique unique_consecutive": lambda shape: torch.randint(1000, shape).float(),
    }.items()
    for name in names.split()
}


@dataclass(frozen=True)
class _Plan:
    scales_indices: bool = True
    scales_lists: bool = False
    kept_size: int = 1
    """One that is a part of the operator's meaning, as 3 is of a cross product."""


def _list_plans(sample: Sample) -> Iterator[_Plan]:
    tensors = _list_tensors(sample.arguments)
    sizes = sorted({1, *(size for x in tensors for size in x.shape)})
    has_indices = any(x.dtype == torch.int64 for x in tensors)
    for kept_size in sizes:
        yield _Plan(kept_size=kept_size)
        if has_indices:
            yield _Plan(scales_indices=False, kept_size=kept_size)
        yield _Plan(scales_lists=True, kept_size=kept_size)


def _list_tensors(tree: Any) -> list[Tensor]:
    return [x for x in tree_leaves(tree) if isinstance(x, Tensor)]


def _draw_floats(name: str, small: Tensor, shape: list[int]) -> Tensor:
    finite = small[small.isfinite()].float()
    if name in _VALUES:
        values = _VALUES[name](shape)
    elif finite.abs().eq(1).all() and finite.numel():  # The labels of a loss.
        values = torch.randint(2, shape) * 2.0 - 1
    else:
        low, high = map(float, finite.aminmax()) if finite.numel() else (0, 1)
        values = torch.empty(shape).uniform_(low, high)
    if "nan" in name:
        values[torch.rand(shape) < 0.01] = math.nan
    return values


def _draw_like(name: str, small: Tensor, shape: list[int], index_factor: int) -> Tensor:
    if list(small.shape) == shape:
        return small.detach().clone()
    if small.is_floating_point():
        return _draw_floats(name, small, shape).to(small.dtype)
    if small.dtype == torch.bool:
        return torch.rand(shape) < 0.5
    factor = index_factor if small.dtype == torch.int64 else 1
    low, high = map(int, small.aminmax())
    values = torch.randint(low * factor, (high + 1) * factor, shape, dtype=small.dtype)
    # A divisor has no zeros.
    return values.masked_fill_(values == 0, high) if low < 0 and small.all() else values


def _scale(name: str, sample: Sample, plan: _Plan, factor: int) -> Sample:
    def grow(size: int) -> int:
        return size * factor if size > 1 and size != plan.kept_size else size

    def visit(x: Any) -> Any:
        if isinstance(x, Tensor):
            return _draw_like(name, x, [*map(grow, x.shape)], factor if plan.scales_indices else 1)
        if not isinstance(x, (list, tuple)):
            return x
        are_sizes = plan.scales_lists and all(type(each) is int for each in x)
        return type(x)([*map(grow if are_sizes else visit, x)])

    first, args, kwargs = sample.arguments
    scaled = visit(first), (*map(visit, args),), {key: visit(x) for key, x in kwargs.items()}
    return Sample(sample.operator, scaled)


def as_function(sample: Sample) -> Callable[..., list[Tensor]]:
    """A function of the sample's tensors, which copies each view, as Braze has to.

    `Sample.run` would do, but its walks over trees would count as eager PyTorch's time.
    """
    own = _list_tensors(sample.arguments)
    storages = {x.untyped_storage().data_ptr() for x in own}
    first, args, kwargs = sample.arguments
    results = tree_leaves(sample.operator(first, *args, **kwargs))
    are_views = [x.untyped_storage().data_ptr() in storages for x in results]

    def function(*tensors: Tensor) -> list[Tensor]:
        remaining = iter(tensors)

        def fill(x: Any) -> Any:
            if isinstance(x, Tensor):
                return next(remaining)
            return type(x)([*map(fill, x)]) if isinstance(x, (list, tuple)) else x

        filled = fill(first), fill(args), {key: fill(x) for key, x in kwargs.items()}
        found = sample.operator(filled[0], *filled[1], **filled[2])
        leaves = [found] if isinstance(found, Tensor) else tree_leaves(found)
        return [
            x.clone(memory_format=torch.contiguous_format) if is_view else x
            for x, is_view in zip(leaves, are_views, strict=True)
        ]

    return function


def _measure(sample: Sample) -> tuple[int, float]:
    """The elements of its largest operand or result, and the seconds that it takes."""
    function, tensors = as_function(sample), _list_tensors(sample.arguments)
    times = []
    for _ in range(2):
        start = time.thread_time()
        results = function(*tensors)
        times.append(time.thread_time() - start)
    if len(results) > _MOST_RESULTS:
        raise ValueError("it has too many results")
    return max(x.numel() for x in (*tensors, *results)), min(times)


def _climb(scale: Callable[[int], Sample]) -> Sample | None:
    """None if its work does not grow with its tensors."""
    factor, sample = 2, scale(2)
    (before, _), (elements, seconds) = _measure(scale(1)), _measure(sample)
    degree = math.log2(elements / before)
    if degree < 0.5:
        return None
    for rung in _RUNGS:
        if seconds > (_SHORT_SECONDS if rung > _USUAL_ELEMENTS else _LONG_SECONDS):
            break
        wanted = int(factor * (rung / elements) ** (1 / degree))
        if wanted > factor:
            torch.manual_seed(0)
            sample, before = scale(wanted), elements
            elements, seconds = _measure(sample)
            degree = max(1, math.log(elements / before, wanted / factor))
            factor = wanted
    return sample if seconds >= _LEAST_SECONDS else None


def _enlarge(name: str, sample: Sample) -> Sample | None:
    for plan in _list_plans(sample):
        try:
            if large := _climb(functools.partial(_scale, name, sample, plan)):
                return large
        except (AssertionError, IndexError, RuntimeError, TypeError, ValueError):
            continue
    return None


def _list_traits(sample: Sample) -> frozenset[str]:
    """What may change the code that runs: ranks, broadcasts, and the other arguments."""
    return frozenset(
        f"{path} {[size > 1 for size in x.shape] if isinstance(x, Tensor) else x}"
        for path, x in tree_flatten_with_path(sample.arguments)[0]
        if not isinstance(x, float)
    )


def _rate_oddness(sample: Sample) -> int:
    """The lowest is a plain call on matrices."""
    tensors = _list_tensors(sample.arguments)
    return sum(abs(x.dim() - 2) + 3 * x.shape.count(1) for x in tensors) // len(tensors)


def _can_grow(sample: Sample) -> bool:
    counts = [x.numel() for x in _list_tensors(sample.arguments)]
    return min(counts) > 0 and max(counts) > 1


def _enlarge_varied(name: str, samples: list[Sample]) -> Iterator[Sample]:
    """The plainest first, and then always the one that is least like those before it."""
    waiting: dict[frozenset[str], Sample] = {}
    for sample in sorted(filter(_can_grow, samples), key=_rate_oddness):
        waiting.setdefault(_list_traits(sample), sample)
    taken: list[frozenset[str]] = []

    def rate(traits: frozenset[str]) -> int:
        novelty = min((len(traits ^ other) for other in taken), default=0)
        return min(novelty, 4) - _rate_oddness(waiting[traits])

    failures = 0
    while waiting and failures < _MOST_FAILURES:
        traits = max(waiting, key=rate)
        if large := _enlarge(name, waiting.pop(traits)):
            taken.append(traits)
            yield large
        else:
            failures += 1


def _bring_into_domain(sample: Sample) -> Sample:
    """Nobody waits for a result that is all NaN, so such operands lose their signs."""
    if all(x.numel() and x.isnan().all() for x in sample.run(sample.tensors)):
        return Sample(sample.operator, tree_map_only(Tensor, torch.abs, sample.arguments))
    return sample


def make_large_samples(name: str, dtype: torch.dtype, count: int) -> list[Sample] | None:
    """The written ones, or `count` scaled ones; None where there is nothing to compare."""
    entry = load_database()[name]
    small = choose_samples(entry, dtype, count=1000)
    if not small:
        return None
    torch.manual_seed(0)
    if name not in written_samples.CALLS:
        return [*map(_bring_into_domain, itertools.islice(_enlarge_varied(name, small), count))]
    calls = written_samples.CALLS[name]()
    calls = tree_map_only(Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, calls)
    return [Sample(entry.op, call) for call in calls]
