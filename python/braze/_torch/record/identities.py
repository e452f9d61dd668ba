"""Lets the recorder learn whether a model asks if two of its arguments are one tensor."""

from __future__ import annotations

from collections.abc import Sequence

from braze._torch import compat
from braze._torch.record.model_recorder import ModelRecorder
from braze._torch.record.setting import Argument
from braze._torch.record.tensors import RecordedTensor
from braze._torch.record.terms import Input


def _may_be_one(first: Argument, second: Argument) -> bool:
    if (first.dtype, len(first.shape)) != (second.dtype, len(second.shape)):
        return False
    sizes = zip(first.shape, second.shape, strict=True)
    return all(x == y or str in (type(x), type(y)) for x, y in sizes)


def group_alike(arguments: Sequence[Input]) -> list[int]:
    """For each argument, the index of the first argument that could be the same tensor."""
    sources = [x.source for x in arguments]
    return [next(i for i, x in enumerate(sources) if _may_be_one(x, own)) for own in sources]


def make_twins(
    recorder: ModelRecorder, tensors: list[RecordedTensor], groups: list[int], are_one: bool
) -> list[RecordedTensor]:
    """Gives each group one value, either as one tensor or as a tensor for each argument."""
    firsts = [tensors[first] for first in groups]
    with compat.without_modes():
        return firsts if are_one else [recorder.wrap(x.recorded, x.dtype) for x in firsts]


def merge(
    recorder: ModelRecorder, tensors: list[RecordedTensor], identities: list[int]
) -> list[RecordedTensor]:
    """Passes one tensor where the example does. For callers in C, the values are checked too."""
    merged = [tensors[first] for first in identities]
    for own, first in zip(tensors, merged, strict=True):
        if own is not first:
            is_same = ((own == first) | (own.isnan() & first.isnan())).all()
            recorder.call(compat.ASSERT, is_same, "two arguments must be one tensor")
    return merged
