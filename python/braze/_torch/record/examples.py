"""Runs each recorded operator on real tensors too, so that the model can read values."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from braze._torch import compat
from braze._torch.weight_sources import is_dense


class Examples:
    """The real tensors behind recorded ones. They share the model's storage until written."""

    def __init__(self) -> None:
        self._borrowers: dict[int, list[Tensor]] = {}
        """By each of the model's storages, the examples that are views of it."""

    def _find_borrowers(self, value: Any) -> list[Tensor] | None:
        if not is_dense(value) or value.is_nested:
            return None
        return self._borrowers.get(compat.identify_storage(value.untyped_storage()))

    def borrow(self, tensor: Tensor) -> Tensor:
        """The example for a tensor that the model already had."""
        if not is_dense(tensor) or tensor.is_quantized or tensor.is_neg() or tensor.is_conj():
            return tensor.detach().clone()
        storage = tensor.untyped_storage()
        alias = tensor.new_empty(0).set_(
            storage, tensor.storage_offset(), tensor.shape, tensor.stride()
        )
        self._borrowers.setdefault(compat.identify_storage(storage), []).append(alias)
        return alias

    def _copy_storage(self, example: Tensor) -> None:
        if self._find_borrowers(example):
            storage = example.untyped_storage()
            copy = storage.clone()  # type: ignore[no-untyped-call]
            for view in self._borrowers.pop(compat.identify_storage(storage)):
                view.set_(copy, view.storage_offset(), view.shape, view.stride())

    def run(self, op: Any, args: Any, kwargs: dict[str, Any], written: Iterable[Tensor]) -> Any:
        for example in written:
            self._copy_storage(example)
        # A recorded tensor is never conjugated lazily, so the model has not resolved that.
        if op is compat.aten.view_as_real.default:
            args = [args[0].resolve_conj()]
        if torch.Tag.nondeterministic_seeded in op.tags:
            # PyTorch's generator must not move, since a change in its state is how the recorder
            # detects that the model has seeded it.
            with torch.random.fork_rng(devices=[]):
                result = op(*args, **kwargs)
        else:
            result = op(*args, **kwargs)
        for leaf in compat.tree_leaves(result):
            if borrowers := self._find_borrowers(leaf):
                borrowers.append(leaf)
        return result
