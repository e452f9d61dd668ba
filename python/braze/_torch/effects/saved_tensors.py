"""Saves what running a model can change about a tensor, and puts it back."""

from __future__ import annotations

from collections.abc import Callable, Container
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from braze._run import sparse
from braze._torch import compat
from braze._torch.compat import HOOK_TABLES, identify_storage


def _list_parts(tensor: Tensor) -> list[Tensor]:
    """The dense tensors that hold a tensor's elements.

    A wrapper subclass gives none, since it keeps them in its attributes.
    """
    if sparse.find_layout(tensor):
        return list(sparse.take_apart(tensor).values())
    is_wrapper = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_meta)
    return [tensor] if is_dense and not is_wrapper else []


def _describe_memory(tensor: Tensor) -> list[Any]:
    return [
        (identify_storage(x.untyped_storage()), x.storage_offset(), x.shape, x.stride(), x.dtype)
        for x in _list_parts(tensor)
    ]


def _view_bits(storage: UntypedStorage) -> Tensor:
    """Views a storage as integers, so that NaN equals itself and -0.0 differs from 0.0."""
    dtype = torch.uint8 if storage.nbytes() % 8 else torch.int64
    return torch.empty(0, dtype=dtype, device=storage.device).set_(storage)


class _SavedTensor:
    """Saves a tensor's layout, gradient and autograd state, but not its values or attributes."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.alias = tensor, tensor.detach()
        self.grad = tensor.grad if tensor.is_leaf else None
        self._version = None if tensor.is_inference() else compat.get_version(tensor)
        self._is_leaf, self._requires_grad = tensor.is_leaf, tensor.requires_grad
        self._unused_tables = [name for name in HOOK_TABLES if getattr(tensor, name) is None]

    def list_new_hooks(self) -> list[dict[int, Any]]:
        return [table for name in self._unused_tables if (table := getattr(self.tensor, name))]

    def has_moved(self) -> bool:
        return _describe_memory(self.tensor) != _describe_memory(self.alias)

    def restore(self) -> None:
        tensor = self.tensor
        for table in self.list_new_hooks():
            table.clear()
        if self._is_leaf and not tensor.is_leaf and compat.get_base(tensor) is tensor:
            tensor.detach_()
        if self.has_moved():
            tensor.data = self.alias
        if self._is_leaf and tensor.is_leaf:
            if tensor.requires_grad != self._requires_grad:
                tensor.requires_grad = self._requires_grad
            if tensor.grad is not self.grad:
                tensor.grad = self.grad
        # Autograd would otherwise refuse to go back through an earlier use of the tensor.
        if self._version is not None and compat.get_version(tensor) != self._version:
            compat.set_version(tensor, self._version)


class SavedTensors:
    def __init__(self, written: Container[int] | None) -> None:
        """Only the values in the storages with these ids are saved; with None, all are."""
        self._written = written
        self._tensors: dict[int, _SavedTensor] = {}
        self._storages: dict[int, tuple[UntypedStorage, UntypedStorage]] = {}

    def add(self, tensor: Tensor) -> None:
        """Saves the tensor with its gradient, unless it is saved already."""
        if id(tensor) in self._tensors:
            return
        saved = self._tensors[id(tensor)] = _SavedTensor(tensor)
        for part in _list_parts(saved.alias):
            key = identify_storage(storage := part.untyped_storage())
            if key not in self._storages and (self._written is None or key in self._written):
                self._storages[key] = storage, storage.clone()  # type: ignore[no-untyped-call]
        for related in (saved.grad, compat.get_base(tensor)):
            if related is not None:
                self.add(related)

    def describe_change(self, tensor: Tensor) -> str | None:
        """Describes a change to a saved tensor that no compiled program can make. Else None."""
        saved = self._tensors[id(tensor)]
        if saved.has_moved():
            return "other memory, sizes or strides"
        return "another hook" if saved.list_new_hooks() else None

    def restore(self, is_wanted: Callable[[Tensor], bool]) -> None:
        wanted = [each for each in self._tensors.values() if is_wanted(each.tensor)]
        parts = (part for each in wanted for part in _list_parts(each.alias))
        keys = {identify_storage(part.untyped_storage()) for part in parts}
        for storage, saved in (self._storages[key] for key in keys & self._storages.keys()):
            if storage.nbytes() != saved.nbytes() and storage.resizable():
                storage.resize_(saved.nbytes())
            memory = storage[: saved.nbytes()]
            # Memory that has not changed may be mapped for reading only.
            if not torch.equal(_view_bits(memory), _view_bits(saved)):
                memory.copy_(saved)
        # A gradient or a base comes before the tensor that led to it.
        for each in reversed(wanted):
            each.restore()
