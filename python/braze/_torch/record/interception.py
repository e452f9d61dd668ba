"""Sees what a model does to a tensor without PyTorch's dispatcher."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, redispatch_function

from braze._torch import compat, locations
from braze._torch.record import (
    arithmetic,
    foreach,
    numbers,
    plain_parameters,
    statements,
    subscripts,
    whole_gradients,
)
from braze._torch.record.arithmetic import Origin
from braze._torch.record.operands import flatten
from braze._torch.record.sym_node import SYMBOLIC, unwrap
from braze._torch.record.tensors import RecordedTensor

if TYPE_CHECKING:
    from braze._torch.record.model_recorder import ModelRecorder

aten = compat.aten
Handler = Callable[..., Any]
"""Takes the recorder, the function and its arguments. NotImplemented lets the function run."""

# `tolist()` gives symbolic numbers up to this many. A longer tensor is guarded as a whole.
_MOST_LISTED_NUMBERS = 256
# Autograd copies a subclass's whole chain of views at each new one, so long chains are cut.
_LONGEST_VIEW_CHAIN = 64
_BACKWARD_PASSES = (Tensor.backward, torch.autograd.backward, torch.autograd.grad)

_HANDLERS: dict[Any, Handler] = {}


def _handles(*functions: Any) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        _HANDLERS.update(dict.fromkeys(functions, handler))
        return handler

    return register


def _getters(*names: str) -> list[Any]:
    return [getattr(Tensor, name).__get__ for name in names]


def _hold_to_values(recorder: ModelRecorder, tensor: Tensor) -> Tensor:
    """Returns a real tensor with the values of `tensor`, and guards the program on them."""
    value = recorder.to_value(tensor)
    if value.example is None:
        recorder.refuse("it needs the values of a tensor, which are known only at run time")
    with compat.without_modes():
        real: Tensor = value.example.clone()
    if value.origin is not Origin.CONSTANT:
        for size in value.shape:
            arithmetic.fix(size)
        fixed = recorder.call(aten.lift_fresh.default, real)
        is_same = (tensor == fixed) | ((tensor != tensor) & (fixed != fixed))
        arithmetic.fix(unwrap(is_same.all().long().item()))
    return real


@_handles(Tensor.tolist)
def _list_numbers(recorder: ModelRecorder, _: Any, tensor: Tensor) -> Any:
    if recorder.to_value(tensor).origin is Origin.CONSTANT or (
        arithmetic.fix(unwrap(tensor.numel())) > _MOST_LISTED_NUMBERS
    ):
        real = _hold_to_values(recorder, tensor)
        with compat.without_modes():
            return real.tolist()

    def to_list(part: Tensor) -> Any:
        if part.dim() == 0:
            return numbers.wrap(unwrap(part.item()))
        return [to_list(part.select(0, i)) for i in range(part.shape[0])]

    return to_list(tensor.detach())


@_handles(Tensor.__repr__, Tensor.__format__)
def _make_text(
    recorder: ModelRecorder, function: Any, tensor: Tensor, *args: Any, **kwargs: Any
) -> Any:
    if statements.is_making_message():
        real = recorder.to_value(tensor).example if recorder.path.plan.is_example else None
    else:
        real = _hold_to_values(recorder, tensor)
    with compat.without_modes():
        return "tensor(...)" if real is None else function(real, *args, **kwargs)


@_handles(Tensor.numpy, Tensor.__array__)
def _to_numpy(
    recorder: ModelRecorder, function: Any, tensor: Tensor, *args: Any, **kwargs: Any
) -> Any:
    if recorder.to_value(tensor).origin is not Origin.CONSTANT:
        recorder.refuse(f"it takes a tensor's values out of PyTorch with {function.__name__}()")
    real = _hold_to_values(recorder, tensor)
    with compat.without_modes():
        array = function(real, *args, **kwargs)
    # A write would not reach the tensor.
    array.flags.writeable = False
    return array


@_handles(
    *(Tensor.apply_, Tensor.map_, Tensor.map2_, Tensor.__dlpack__, Tensor.__reduce_ex__),
    *(Tensor.storage, Tensor.share_memory_, Tensor.is_set_to),
)
def _refuse_memory(recorder: ModelRecorder, function: Any, *_: Any, **__: Any) -> Any:
    recorder.refuse(f"it reaches a tensor's memory with {function.__name__}()")


@_handles(Tensor.data_ptr, Tensor.untyped_storage)
def _find_address(recorder: ModelRecorder, function: Any, tensor: Tensor) -> Any:
    """A model may compare the addresses of its weights, to learn whether they are tied."""
    if type(tensor) is RecordedTensor and locations.find_caller():
        _refuse_memory(recorder, function)
    return NotImplemented


@_handles(Tensor.__deepcopy__)
def _copy(recorder: ModelRecorder, _: Any, tensor: Tensor, memo: Any) -> Any:
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


@_handles(Tensor.data.__set__)  # type: ignore[attr-defined]
def _assign_data(recorder: ModelRecorder, _: Any, tensor: Tensor, new: Tensor) -> None:
    recorder.assign_data(tensor, new)


@_handles(Tensor.__int__, Tensor.__float__)
def _convert(recorder: ModelRecorder, function: Any, tensor: Tensor) -> Any:
    """Makes `int(t)` guard on the integer part only. PyTorch would guard on the exact float."""
    kind = int if function is Tensor.__int__ else float
    return kind(numbers.wrap(unwrap(tensor.item())))


@_handles(Tensor.contiguous)
def _make_contiguous(
    recorder: ModelRecorder, _: Any, tensor: Tensor, *args: Any, **kwargs: Any
) -> Any:
    """Records `contiguous()`, which PyTorch would skip if the example is contiguous."""
    if _needs_autograd(tensor) or type(tensor) not in (RecordedTensor, Tensor, torch.nn.Parameter):
        return NotImplemented
    return recorder.call(aten.contiguous.default, tensor, *args, **kwargs)


@_handles(Tensor.is_contiguous)
def _is_contiguous(recorder: ModelRecorder, _: Any, tensor: Tensor, **kwargs: Any) -> Any:
    if type(tensor) is not RecordedTensor or not (caller := locations.find_caller()):
        return NotImplemented
    if (answer := statements.find_harmless_contiguity(caller)) is not None:
        return answer
    layout = kwargs.get("memory_format", torch.contiguous_format)
    return recorder.call(aten.is_contiguous.memory_format, tensor, layout)


@_handles(Tensor.stride, Tensor.storage_offset)
def _read_layout(recorder: ModelRecorder, function: Any, tensor: Tensor, dim: Any = None) -> Any:
    if type(tensor) is not RecordedTensor or not locations.find_caller():
        return NotImplemented
    recorder.note_untraceable_if_dynamic(tensor)
    if function is Tensor.storage_offset:
        return recorder.call(aten.sym_storage_offset.default, tensor)
    strides = tuple(recorder.call(aten.sym_stride.int, tensor, i) for i in range(tensor.dim()))
    return strides if dim is None else strides[dim]


@_handles(Tensor.is_conj)
def _is_conjugated_lazily(recorder: ModelRecorder, _: Any, tensor: Tensor) -> Any:
    if type(tensor) is RecordedTensor and tensor.is_complex() and locations.find_caller():
        recorder.refuse("it asks is_conj(), which compiled code cannot tell; use resolve_conj()")
    return NotImplemented


@_handles(*_getters("nbytes"))
def _count_bytes(recorder: ModelRecorder, _: Any, tensor: Tensor) -> Any:
    recorder.note_untraceable_if_dynamic(tensor)
    return tensor.numel() * tensor.element_size()


@_handles(*_getters("layout", "is_sparse", "is_sparse_csr", "is_quantized"))
def _read_kind(recorder: ModelRecorder, function: Any, tensor: Tensor) -> Any:
    """A recorded tensor is dense itself, whatever it stands for."""
    real = tensor.recorded.real if type(tensor) is RecordedTensor else None
    return NotImplemented if real is None else function(real)


@_handles(torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor)
def _make_tensor(recorder: ModelRecorder, function: Any, *args: Any, **kwargs: Any) -> Any:
    """Builds a tensor from symbolic elements, for which PyTorch would need plain values."""
    args = (*args, kwargs.pop("data")) if "data" in kwargs else args
    if function is Tensor.new_tensor:
        kwargs, args = {"dtype": args[0].dtype} | kwargs, args[1:]
    leaves = flatten(args[:1])
    is_unknown = [issubclass(type(x), (Tensor, *SYMBOLIC)) for x in leaves]
    if len(args) != 1 or isinstance(args[0], Tensor) or not any(is_unknown):
        return NotImplemented

    def stack(data: Any) -> Tensor:
        if isinstance(data, (list, tuple)):
            return torch.stack([stack(element) for element in data])
        if isinstance(data, Tensor):
            return data.detach().reshape(()).to(dtype)
        return torch.scalar_tensor(data, dtype=dtype)

    def find_dtype(x: Any) -> Any:
        if issubclass(type(x), (Tensor, np.generic, np.ndarray)):
            return x.dtype if isinstance(x, Tensor) else getattr(torch, x.dtype.name)
        real = torch.float64 if numbers.is_numpys(x) else torch.get_default_dtype()
        plain = {bool: torch.bool, int: torch.int64, float: real}
        return plain[arithmetic.get_kind(numbers.to_operand(x))]

    dtype = kwargs.get("dtype") or functools.reduce(torch.promote_types, map(find_dtype, leaves))
    return (
        stack(args[0])
        .to(kwargs.get("device") or "cpu", copy=True)
        .requires_grad_(bool(kwargs.get("requires_grad")))
    )


@_handles(torch.nn.functional.linear_cross_entropy)
def _skip_chunking(recorder: ModelRecorder, function: Any, *args: Any, **kwargs: Any) -> Any:
    """Drops `options`, which only choose an operator that saves memory and has no decomposition."""
    if kwargs.pop("options", None) is None:
        return NotImplemented
    with recorder.interceptor:
        return function(*args, **kwargs)


@_handles(compat.IS_MASK_LEFT_ALIGNED)
def _accept_mask(*_: Any) -> bool:
    """`nn.TransformerEncoder` asks this, and takes its general path whatever the answer."""
    return True


def _needs_autograd(*operands: Any) -> bool:
    return compat.is_transforming() or (
        torch.is_grad_enabled()
        and any(isinstance(x, Tensor) and x.requires_grad for x in flatten(operands))
    )


def _may_cut_view_chain(*operands: Any) -> bool:
    """Only a view that is made with gradients on can pass one to its base later."""
    depths = (x.recorded.view_depth for x in flatten(operands) if type(x) is RecordedTensor)
    return not torch.is_grad_enabled() and any((x + 1) % _LONGEST_VIEW_CHAIN == 0 for x in depths)


@functools.cache
def _only_marks_results(kind: type) -> bool:
    """Whether `kind` is a subclass of `Tensor` that overrides none of its behaviour."""
    if kind is Tensor or not issubclass(kind, Tensor):
        return False
    own = {name for base in kind.__mro__[: kind.__mro__.index(Tensor)] for name in vars(base)}
    harmless = {"__module__", "__doc__", "__dict__", "__new__", "__init__", "__repr__"}
    return not any(hasattr(Tensor, name) for name in own - harmless)


def _present(result: Any) -> Any:
    """Gives the model numbers that act as Python's own."""
    if issubclass(type(result), SYMBOLIC):
        return numbers.wrap(unwrap(result))
    if type(result) in (torch.Size, tuple) and any(issubclass(type(x), SYMBOLIC) for x in result):
        return type(result)([_present(x) for x in result])
    return result


class Interceptor(TorchFunctionMode):
    """Sees each call into PyTorch, including those that PyTorch's own Python functions make."""

    def __init__(self, recorder: ModelRecorder) -> None:
        super().__init__()
        self._recorder = recorder
        self._running: list[Any] = [None]
        self.is_in_call = 0

    def _choose_dispatch(self, func: Any, *operands: Any) -> contextlib.AbstractContextManager[Any]:
        """Autograd takes composite operators apart, which is avoided where it is not needed."""
        if func not in _BACKWARD_PASSES and not _needs_autograd(*operands):
            is_cut = _may_cut_view_chain(*operands)
            return compat.below_view_tracking() if is_cut else compat.below_autograd()
        return (
            compat.with_python_composites()
            if self._recorder.path.sizes
            else contextlib.nullcontext()
        )

    def _run(self, func: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        # A function that is already running is a Python method that defers to its namesake in C++.
        is_python = inspect.isfunction(func) and func is not self._running[-1]
        if is_python and func not in _BACKWARD_PASSES:
            context: Any = contextlib.nullcontext()
        else:
            context = self._choose_dispatch(func, args, list(kwargs.values()))
        self._running.append(func)
        try:
            with context:
                if not is_python:
                    return func(*args, **kwargs)
                with self:
                    return redispatch_function(func, types, args, kwargs)  # type: ignore[no-untyped-call]
        finally:
            self._running.pop()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        recorder, kwargs = self._recorder, kwargs or {}
        recorder.side_effects.retry_interrupt()
        self.is_in_call += 1
        try:
            run = functools.partial(recorder.places.call, functools.partial(self._handle, types))
            return _present(recorder.intercept(run, func, args, kwargs))
        finally:
            self.is_in_call -= 1

    def _handle(self, types: Any, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        recorder, result = self._recorder, NotImplemented
        if func in (Tensor.__getitem__, Tensor.__setitem__):
            args = (*subscripts.rewrite(*args[:2]), *args[2:])
        elif func in _HANDLERS:
            result = _HANDLERS[func](recorder, func, *args, **kwargs)
        elif foreach.is_foreach(func):
            with self:
                result = foreach.unroll(func, args, kwargs)
        elif func in whole_gradients.FUNCTIONS and _needs_autograd(args, list(kwargs.values())):
            # A subclass, such as a causal bias, may stand for something else than its elements.
            if all(x is Tensor or _only_marks_results(x) for x in types):
                result = whole_gradients.FUNCTIONS[func](recorder, args, kwargs)
        elif func in plain_parameters.REWRITES:
            result = plain_parameters.REWRITES[func](*args, **kwargs)
        elif call := plain_parameters.bind_call(func, args, kwargs):
            op, operands, keywords = call
            if not _needs_autograd(operands):
                result = recorder.call(op, *operands, **keywords)
        if result is not NotImplemented:
            return result
        # A subclass that overrides nothing would only try to convert the result to its own class.
        is_marked = any(map(_only_marks_results, types))
        with compat.without_subclass_torch_function() if is_marked else contextlib.nullcontext():
            return self._run(func, types, args, kwargs)
