"""Runs compiled models on sample inputs, and finds the ranges of their layers' inputs."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from braze._run import conversion
from braze._run.conversion import Array
from braze.errors import ExecutionError, InputError
from braze.executable import Executable, Method

MOST_BATCHES = 4096
# Outliers: a batch is dropped if its peak exceeds the median peak by the first factor, and a
# channel's range is clipped at the second factor times its mean magnitude.
_MOST_OVER_USUAL, _MOST_OVER_MEAN = 4, 64

Batch = list[Array]
"""The tensors among the arguments of one call."""


def to_floats(array: Array) -> Array:
    return conversion.to_numpy(array).astype(np.float64)


def _read_batch(method: Method, batch: Any) -> Batch:
    if isinstance(batch, Mapping):
        names, tensors = method._bind((), dict(batch))
    else:
        # A DataLoader gives a list where its dataset gives a tuple.
        names, tensors = method._bind((*batch,) if type(batch) in (tuple, list) else (batch,), {})
    # An iterator may fill the same memory again.
    arrays = [
        conversion.fetch_array(x, name).copy() for x, name in zip(tensors, names, strict=True)
    ]
    if arrays and not any(x.size for x in arrays):
        raise InputError("it is empty")
    for name, array in zip(names, arrays, strict=True):
        if array.dtype.kind not in "biu" and np.isnan(conversion.to_numpy(array)).any():
            raise InputError(f"input '{name}' holds a NaN")
    return arrays


def run(method: Method, batch: Batch) -> list[Array]:
    """Returns the result tensors. The model may write to its inputs, so it gets copies."""
    return list(method._model.run(method._number, [x.copy() for x in batch]))


def observe(method: Method, given: Iterable[Any], title: str) -> tuple[list[Batch], list[Array]]:
    """Returns the user's batches, and the statistics that the observer `method` gives for each."""
    if isinstance(given, (str, bytes, Mapping)) or not isinstance(given, Iterable):
        raise InputError(f"{title} must be an iterable of inputs; got {type(given).__name__}")
    batches, vectors = [], []
    for number, batch in enumerate(itertools.islice(given, MOST_BATCHES + 1)):
        try:
            batches.append(_read_batch(method, batch))
            vectors.append(run(method, batches[-1])[0])
        except (InputError, ExecutionError) as error:
            raise InputError(f"batch {number} of {title}: {error}") from None
    if not batches:
        raise InputError(f"{title} is empty; it needs at least one batch")
    if len(batches) > MOST_BATCHES:
        raise InputError(f"{title} has over {MOST_BATCHES} batches; a few dozen are enough")
    return batches, vectors


def _summarize(parts: Array, channels: int) -> Array | None:
    """Reduces one row of statistics per batch to each channel's minimum, maximum and mean."""
    rows = parts[:, -1]
    moments = parts[rows > 0, :-1].reshape(-1, 5, channels).astype(np.float64)
    if not moments.size or not np.isfinite(moments).all() or not moments[:, :2].any():
        return None
    least, greatest, sums, magnitudes, counts = moments.transpose(1, 0, 2)
    peaks = np.maximum(-least, greatest).max(1)
    usual = np.quantile(peaks[peaks > 0], 0.5, method="higher")
    is_usual = peaks <= _MOST_OVER_USUAL * usual
    # Zeros are left out of the mean magnitude, since a sparse channel's peaks are no outliers.
    bounds = _MOST_OVER_MEAN * magnitudes[is_usual].sum(0) / np.maximum(counts[is_usual].sum(0), 1)
    ends = least[is_usual].min(0), greatest[is_usual].max(0)
    means = sums[is_usual].sum(0) / rows[rows > 0][is_usual].sum()
    return np.array([*(x.clip(-bounds, bounds) for x in ends), means], np.float32)


def find_statistics(vectors: Sequence[Array], channels: Sequence[int]) -> list[Array | None]:
    """Each layer's input statistics, or None if unusable. `channels` has a count per layer."""
    table, start, found = np.stack(vectors), 0, []
    for count in channels:
        end = start + 5 * count + bool(count)
        found.append(_summarize(table[:, start:end], count) if count else None)
        start = end
    return found


def run_all(executable: Executable, batches: Sequence[Sequence[Batch]]) -> list[list[list[Array]]]:
    """The results by entry point and batch, from a clone so that the model's state is unchanged."""
    twin = executable.clone()
    twin.manual_seed(0)
    pairs = zip(twin.methods.values(), batches, strict=True)
    return [[run(method, batch) for batch in own] for method, own in pairs]


def measure_error(actual: list[list[list[Array]]], expected: list[list[list[Array]]]) -> float:
    """The greatest relative distance of any result, over all batches, as `run_all` gives them.

    For a result of integers it is the share of the elements that differ.
    """
    errors = [0.0]
    for ours, theirs in zip(actual, expected, strict=True):
        for mine, wanted in zip(zip(*ours, strict=True), zip(*theirs, strict=True), strict=True):
            if [x.shape for x in mine] != [x.shape for x in wanted]:
                return float("inf")
            x, y = (np.concatenate([to_floats(z).ravel() for z in each]) for each in (mine, wanted))
            if wanted[0].dtype.kind in "biu":
                errors.append(np.count_nonzero(x != y) / max(x.size, 1))
                continue
            x, y = x[np.isfinite(y)], y[np.isfinite(y)]
            if gap := float(np.linalg.norm(x - y)):
                size = float(np.linalg.norm(y))
                errors.append(gap / size if size and np.isfinite(gap) else float("inf"))
    return max(errors)
