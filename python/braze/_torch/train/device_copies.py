"""Keeps PyTorch's tensors on a device between steps, and current whenever they are looked at.

While the device has a tensor, its class is a subclass that sees every use. The first one fetches
all that has changed, and hands that tensor back to the host, where it may then be edited.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from braze._run import device_calls
from braze._run.conversion import to_torch
from braze._run.interrupts import uninterrupted
from braze._torch import compat
from braze.device import DeviceTensor
from braze.errors import DeviceLostError
from braze.executable import Executable

# Maps each watched tensor to its `DeviceCopies`, which thus lives as long as the tensor does, even
# if the step is freed.
_RESIDENCES: Any = WeakIdKeyDictionary()

_PROPERTIES = ("shape", "dtype", "device", "layout", "ndim", "requires_grad", "grad", "is_leaf")
_IGNORE_VALUES = {
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES),
    *(getattr(Tensor, name).__set__ for name in ("requires_grad", "grad")),
    *(Tensor.size, Tensor.dim, Tensor.numel, Tensor.__hash__, Tensor.requires_grad_),
}


def to_host(tensor: DeviceTensor) -> Tensor:
    return to_torch(device_calls.to_host(tensor))  # type: ignore[no-any-return]


def _reclaim(tensor: Any) -> Any:
    if isinstance(tensor, Tensor) and (residence := _RESIDENCES.get(tensor)):
        residence.hand_back(tensor)
    return tensor


@functools.cache
def _make_watched(plain: type[Tensor]) -> type[Tensor]:
    def see_use(_: Any, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _IGNORE_VALUES:
            with compat.without_subclass_torch_function():
                return func(*args, **(kwargs or {}))
        for operand in compat.tree_leaves((args, kwargs)):
            _reclaim(operand)
        return func(*args, **(kwargs or {}))

    members = {
        "__torch_function__": classmethod(see_use),
        # These look at the class before they look at the values.
        "__deepcopy__": lambda self, memo: _reclaim(self).__deepcopy__(memo),
        "__reduce_ex__": lambda self, protocol: _reclaim(self).__reduce_ex__(protocol),
    }
    return type(plain.__name__, (plain,), members)


def _count_sharers(tensor: Tensor) -> int:
    return compat.count_storage_users(tensor.untyped_storage())


def _has_aliases(tensor: Tensor) -> bool:
    """Whether the storage has other users, such as a state dict, whose reads go unseen."""
    return _count_sharers(tensor) > _count_sharers(torch.empty(1))


class DeviceCopies:
    def __init__(self) -> None:
        self._copies: dict[int, tuple[weakref.ref[Tensor], DeviceTensor]] = {}
        self._steps = self._fetched_steps = 0
        self._is_host_current = True
        self._device: str | None = None
        self._undos: dict[Hashable, Callable[[], object]] = {}
        """Functions that undo the steps' changes on the host since the last fetch."""

    def _hold(self, tensor: Tensor, copy: DeviceTensor) -> None:
        self._copies[id(tensor)] = weakref.ref(tensor), copy
        _RESIDENCES[tensor] = self
        tensor.__class__ = _make_watched(type(tensor))

    def _release(self, tensor: Tensor) -> None:
        if _RESIDENCES.pop(tensor, None):
            tensor.__class__ = type(tensor).__base__  # type: ignore[assignment]
        self._copies.pop(id(tensor), None)

    def _list_tensors(self) -> list[tuple[Tensor, DeviceTensor]]:
        pairs = ((reference(), copy) for reference, copy in self._copies.values())
        return [(tensor, copy) for tensor, copy in pairs if tensor is not None]

    def lose(self, error: DeviceLostError) -> DeviceLostError:
        """Goes back to the host's copy, and gives the error that says so."""
        for tensor, _ in self._list_tensors():
            self._release(tensor)
        while self._undos:
            self._undos.popitem()[1]()
        taken, self._steps, self._is_host_current = self._steps, self._fetched_steps, True
        return DeviceLostError(
            f"{error}. The model and the optimizer are back at the host's copy, which dates from "
            f"step {self._steps} of {taken}"
        )

    def _fetch(self) -> None:
        if self._is_host_current:
            return
        try:
            # All or nothing, so that the host's copy is always that of one step.
            values = [(tensor, to_host(copy)) for tensor, copy in self._list_tensors()]
        except DeviceLostError as error:
            raise self.lose(error) from None
        with compat.without_torch_function(), torch.no_grad():
            for tensor, value in values:
                tensor.copy_(value)
        self._fetched_steps, self._is_host_current = self._steps, True
        self._undos.clear()

    def prepare_undo(self, key: Hashable, save: Callable[[], Callable[[], object]]) -> None:
        """Call this before a step changes the host's state. `save` returns the undo function."""
        if not self._is_host_current and self._copies and key not in self._undos:
            self._undos[key] = save()

    def hand_back(self, tensor: Tensor) -> None:
        with uninterrupted():
            self._fetch()
            self._release(tensor)

    def vacate(self) -> None:
        with uninterrupted():
            self._fetch()
            for tensor, _ in self._list_tensors():
                self._release(tensor)

    def join(self, tensors: Sequence[Tensor], device: str) -> DeviceCopies:
        """Returns the `DeviceCopies` to use. Steps that have a tensor in common share one."""
        self._device = device
        for tensor in (x for x in tensors if id(x) not in self._copies):
            if (other := _RESIDENCES.get(tensor)) and other._device == device:
                self.vacate()
                return other  # type: ignore[no-any-return]
        return self

    def adopt(self, result: DeviceTensor) -> Tensor:
        """A tensor for a step's result, whose values come to the host when it is first used."""
        tensor = torch.empty(result.shape, dtype=getattr(torch, result.dtype), device="cpu")
        self._hold(tensor, result)
        return tensor

    def place(self, tensors: Sequence[Tensor], executable: Executable) -> list[Any]:
        """The device's copies, which the caller may then have a step write.

        A tensor that is on a GPU already needs none.
        """
        self._copies = {key: x for key, x in self._copies.items() if x[0]() is not None}
        for tensor in tensors:
            if _RESIDENCES.get(tensor) is not self and not _reclaim(tensor).is_cuda:
                self._hold(tensor, executable.to_device(tensor))
        return [self._copies[id(x)][1] if id(x) in self._copies else x for x in tensors]

    def settle(self, *, has_stepped: bool) -> None:
        """Call this after each `place`, once the program's call has ended."""
        if has_stepped:
            self._steps += 1
            self._is_host_current = False
        with compat.without_torch_function():
            shared = [tensor for tensor, _ in self._list_tensors() if _has_aliases(tensor)]
        for tensor in shared:
            self.hand_back(tensor)
