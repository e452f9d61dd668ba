"""Calls a model on tensors that are in its device's memory, without copying them."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from braze import _runtime
from braze._run import conversion, loaded_torch
from braze.device import DEFAULT_STREAM, NO_STREAM, DeviceTensor
from braze.errors import DeviceMemoryError, DeviceUnavailableError, InputError


class _AnyLibrary:
    """Braze allocates the results, and the caller's library takes them over."""

    def __init__(self, model: _runtime.Model, example: Any) -> None:
        self._model = model
        self._namespace = getattr(example, "__array_namespace__", None)
        self.stream, self.ending = DEFAULT_STREAM, _runtime.Ending.queued

    def export(self, tensor: Any) -> object:
        if isinstance(tensor, DeviceTensor):
            return tensor.__dlpack__(stream=NO_STREAM)
        # The tensor's library knows nothing of this stream, and may reuse the memory once the call
        # returns.
        if self.ending == _runtime.Ending.captured:
            raise BufferError("a CUDA graph cannot capture a tensor of another library")
        self.ending = _runtime.Ending.finished
        plain = tensor.detach() if conversion.is_torch(tensor) else tensor
        return plain.__dlpack__(stream=self.stream)

    def allocate(self, dtype: str, shape: list[int]) -> Any:
        return DeviceTensor(_runtime.DeviceTensor(self._model, dtype, shape))

    def adopt(self, result: Any) -> Any:
        """Converts `result` to the library's type, unless that changes its dtype, as JAX may."""
        if not self._namespace:
            return result
        adopted = self._namespace().from_dlpack(result)
        return adopted if _runtime.get_dtype_name(self.export(adopted)) == result.dtype else result


class _PyTorch(_AnyLibrary):
    """The results come from PyTorch's allocator, which knows their streams."""

    def __init__(self, model: _runtime.Model, example: Any, *, may_copy: bool) -> None:
        super().__init__(model, example)
        self._torch, self._may_copy = sys.modules["torch"], may_copy
        self._device = example.device if example.is_cuda else model.device
        self.stream = self._torch.cuda.current_stream(self._device).cuda_stream or DEFAULT_STREAM
        if loaded_torch.is_capturing():
            self.ending = _runtime.Ending.captured

    def export(self, tensor: Any) -> object:
        if not isinstance(tensor, self._torch.Tensor):
            return super().export(tensor)
        if self._may_copy:
            # The runtime would make a strided tensor contiguous through the host, which is slower.
            tensor = tensor.resolve_neg().resolve_conj().contiguous()
        elif tensor.is_neg() or tensor.is_conj():
            raise BufferError("it is a negated or conjugated view; pass its clone()")
        return self._torch.utils.dlpack.to_dlpack(tensor.detach())

    def allocate(self, dtype: str, shape: list[int]) -> Any:
        try:
            return self._torch.empty(shape, dtype=getattr(self._torch, dtype), device=self._device)
        except self._torch.OutOfMemoryError as error:
            raise DeviceMemoryError(str(error)) from None

    def adopt(self, result: Any) -> Any:
        return result


def to_host(tensor: Any) -> conversion.Array:
    if isinstance(tensor, DeviceTensor):
        return tensor._native.copy_to_host(DEFAULT_STREAM)
    return conversion.fetch_array(tensor, "result")


def place_result(result: Any, inputs: Sequence[Any], place: str | None) -> Any:
    """Moves it to the `"host"`, to the `"device"`, or else to where the inputs are."""
    if place is None:
        place = "device" if any(map(conversion.is_on_device, inputs)) else "host"
    if place == "host" and conversion.is_on_device(result):
        if conversion.is_torch(result):
            return result.cpu()
        on_host = (x for x in inputs if not conversion.is_on_device(x))
        return conversion.converter_like(on_host)(to_host(result))
    if place == "device" and conversion.is_torch(result) and not result.is_cuda:
        if not sys.modules["torch"].cuda.is_available():
            raise DeviceUnavailableError("the model puts a result on a GPU, and PyTorch has none")
        return result.cuda()
    return result


def run(
    model: _runtime.Model, entry: int, tensors: Sequence[Any], names: Sequence[str], may_copy: bool
) -> list[Any]:
    """Leaves the results on the device, as tensors like the first input that is there."""
    example = next(filter(conversion.is_on_device, tensors), None)
    if example is None:
        model.attach()
        if model.device.startswith("cuda"):
            example = next(filter(conversion.is_torch, tensors), None)
    is_torch = conversion.is_torch(example)
    if not is_torch and model.device.startswith("cuda") and loaded_torch.is_capturing():
        raise InputError("only a call on PyTorch's CUDA tensors can be captured in its CUDA graph")
    library = (
        _PyTorch(model, example, may_copy=may_copy) if is_torch else _AnyLibrary(model, example)
    )

    def export(tensor: Any, name: str) -> object:
        if not conversion.is_on_device(tensor):
            return conversion.to_array(tensor, name)
        try:
            return library.export(tensor)
        except (TypeError, RuntimeError, BufferError) as error:
            raise InputError(f"input '{name}' cannot be passed on: {error}") from None

    results: dict[int, Any] = {}

    def allocate(index: int, dtype: str, shape: list[int]) -> object:
        results[index] = library.allocate(dtype, shape)
        return library.export(results[index])

    inputs = list(map(export, tensors, names))
    model.run_on_device(entry, inputs, library.stream, library.ending, allocate)
    return [library.adopt(results[index]) for index in range(len(results))]
