"""Runs code for GPUs on the host, and follows where eager PyTorch would have each tensor."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from braze._run import loaded_torch
from braze._torch import compat, locations
from braze._torch.gpu_tensors import LENT, find_gpu


class OffGpu(enum.IntEnum):
    """The place of a tensor that is not known to be on a GPU.

    An operator's result takes the greatest value among its operands.
    """

    UNNAMED = enum.auto()
    """The tensor was made without naming a device."""
    HOST = enum.auto()
    WITH_INPUTS = enum.auto()
    """The tensor is wherever the call's inputs are, or its place is not known."""


Place = torch.device | OffGpu
Run = Callable[[Any, Any, dict[str, Any]], Any]
"""Calls a function with these arguments and keywords."""

_CPU = torch.device("cpu")
_ANSWERS: dict[Any, Callable[[torch.device], Any]] = {
    Tensor.device.__get__: lambda gpu: gpu,
    Tensor.is_cuda.__get__: lambda _: True,  # type: ignore[attr-defined]
    Tensor.is_cpu.__get__: lambda _: False,  # type: ignore[attr-defined]
    Tensor.get_device: lambda gpu: gpu.index,
}
# The second result of these functions, the batch sizes or lengths, stays on the host.
_PACKING = (compat.PACK_PADDED_SEQUENCE, compat.PAD_PACKED_SEQUENCE)


def _is_gpu(place: Any) -> bool:
    return type(place) is torch.device and place.type == "cuda"


def _is_device(value: Any) -> bool:
    return type(value) in (str, int, torch.device)


def mark_results(
    places: Iterable[Place], inputs: Sequence[Any], *, names_gpus: bool = True
) -> list[str | None] | None:
    """Marks each result that is not with the inputs as `"host"` or `"device"`.

    Returns None if no result needs a mark.
    """
    has_gpu = find_gpu(inputs) is not None

    def mark(place: Place) -> str | None:
        if _is_gpu(place):
            return "device" if names_gpus and not has_gpu else None
        return "host" if place is OffGpu.HOST or (has_gpu and place is OffGpu.UNNAMED) else None

    marks = list(map(mark, places))
    return marks if any(marks) else None


class Places:
    def __init__(self, *, has_device: bool = False) -> None:
        """With `has_device`, it matters that a tensor is sent to the host, even if it is there."""
        self._has_device = has_device
        self._places: Any = WeakIdKeyDictionary()
        self._has_gpu = bool(LENT)
        self.has_shown_gpu = False
        """Whether the code has named a GPU, or has been told of one."""
        self.has_answered_yes_or_no = False
        """Whether the code has asked if a tensor is on a GPU, and it was."""
        self.has_met_autocast = False
        """Whether CUDA's autocast would have applied to a call. It ignores tensors on the host."""

    def find(self, value: Any) -> Place:
        if not isinstance(value, Tensor):
            return OffGpu.WITH_INPUTS
        return self._places.get(value) or LENT.get(value) or OffGpu.WITH_INPUTS

    def stand_for(self, tensors: Sequence[Tensor], examples: Sequence[Any]) -> None:
        gpus = [find_gpu([x]) or LENT.get(x) if isinstance(x, Tensor) else None for x in examples]
        if any(gpus):
            self._has_gpu = True
            for tensor, gpu in zip(tensors, gpus, strict=True):
                self._places[tensor] = gpu or OffGpu.HOST

    def _read_target(self, name: Any) -> Place | None:
        """The place that a device argument names. None if naming it changes no place."""
        device = torch.device("cuda", name) if type(name) is int else torch.device(name)
        if device.type == "cuda":
            self._has_gpu = self.has_shown_gpu = True
            index = loaded_torch.get_current_gpu() if device.index is None else device.index
            return torch.device("cuda", index)
        if device.type != "cpu":
            return None
        if type(name) is str:
            return OffGpu.HOST if self._has_device or self._has_gpu else None
        # PyTorch's own code sees every tensor on the host, so a device that it names means nothing.
        if not locations.find_caller():
            return None
        if self._has_gpu:
            return OffGpu.HOST
        # A `torch.device` for the CPU has most often been read from an input, as in `x.device`.
        return OffGpu.WITH_INPUTS if self._places else None

    def _move(self, run: Run, target: Place, args: Any, kwargs: dict[str, Any]) -> Any:
        """Imitates a move to `target`. The arguments are for `Tensor.to`, and name the CPU."""
        source = self.find(args[0])
        if source != target and (_is_gpu(source) or _is_gpu(target)):
            args, kwargs = args[:4], kwargs | {"copy": True}
        result = run(Tensor.to, args, kwargs)
        if result is args[0] and source != target and result.layout == torch.strided:
            result = run(Tensor.view_as, (result, result), {})
        self._places[result] = target
        return result

    def _read_move(
        self, func: Any, args: Any, kwargs: dict[str, Any]
    ) -> tuple[Place | None, Any, Any]:
        """The place to which a call moves a tensor, or None, and the arguments for `_move`."""
        first, others = args[1:2], {k: x for k, x in kwargs.items() if k != "device"}
        given = first[0] if first else kwargs.get("device", kwargs.get("other"))
        if func is Tensor.cpu or func is Tensor.cuda:
            name = "cpu" if func is Tensor.cpu else "cuda" if given is None else given
            return self._read_target(name), (args[0], _CPU), others
        if isinstance(given, Tensor) and self.find(given) != self.find(args[0]):
            others.pop("other", None)
            return self.find(given), (args[0], _CPU, given.dtype, *args[2:]), others
        target = self._read_target(given) if _is_device(given) else None
        return target, (args[0], _CPU, *args[2:]), others

    def _follow(self, func: Any, given: list[Any], target: Place | None, result: Any) -> None:
        operands = [x for x in given if isinstance(x, Tensor)]
        places = list(map(self.find, operands))
        if any(type(x) is torch.device for x in given):
            places.append(OffGpu.WITH_INPUTS)
        gpu = next(filter(_is_gpu, places), None)
        target = target or gpu or max(places, default=OffGpu.UNNAMED)  # type: ignore[type-var]
        if _is_gpu(target) and torch.is_autocast_enabled("cuda"):
            self.has_met_autocast = True
        if gpu and func in _PACKING:
            self._places[result[1]] = OffGpu.HOST
        for leaf in compat.tree_leaves(result):
            if (
                isinstance(leaf, Tensor)
                and leaf not in LENT
                and all(leaf is not x for x in operands)
            ):
                self._places.setdefault(leaf, target)

    def call(self, run: Run, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Takes each call into PyTorch, and has `run` make it on the host."""
        if func is torch.device:
            return run(func, args, kwargs)
        if func in _ANSWERS and _is_gpu(gpu := self.find(args[0])) and locations.find_caller():
            answer = _ANSWERS[func](gpu)  # type: ignore[arg-type]
            self.has_shown_gpu = True
            self.has_answered_yes_or_no |= answer is not gpu
            return answer
        target = None
        if func in (Tensor.to, Tensor.cuda, Tensor.cpu, Tensor.type_as):
            target, *rest = self._read_move(func, args, kwargs)
            if target:
                return self._move(run, target, *rest)
        elif _is_device(kwargs.get("device")) and (target := self._read_target(kwargs["device"])):
            kwargs = kwargs | {"device": _CPU}
        if not (target or self._places or self._has_gpu):
            return run(func, args, kwargs)
        # An exported graph gives its operators their devices by position.
        args = tuple(_CPU if _is_gpu(x) else x for x in args)
        result = run(func, args, kwargs)
        if target and args and result is args[0] and self.find(result) != target:
            return self._move(run, target, (result, _CPU), {})
        self._follow(func, compat.tree_leaves((args, kwargs)), target, result)
        return result


class OnHost(TorchFunctionMode):
    """Runs eager PyTorch as the recorder has run it."""

    def __init__(self, tensors: Sequence[Tensor], examples: Sequence[Any]) -> None:
        super().__init__()
        self._places = Places()
        self._places.stand_for(tensors, examples)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._places.call(lambda f, x, y: f(*x, **y), func, args, kwargs or {})
