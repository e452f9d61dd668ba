"""The tensors that a model computes with while it is recorded."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch.overrides import has_torch_function_unary

from braze._compiler import Handle
from braze._torch import compat
from braze._torch.effects.side_effects import StandIn
from braze._torch.record.arithmetic import Number, Origin
from braze._torch.record.sym_node import unwrap
from braze._torch.record.terms import Term

if TYPE_CHECKING:
    from braze._torch.record.recorder import Recorder


@dataclass(eq=False, slots=True)
class Memory:
    """What the views of one storage have in common."""

    origin: Origin
    last_write: Hashable = None
    """The value number of the last call that wrote to it."""
    has_example: bool = True
    """False once it has been written with values that are not known."""


@dataclass(eq=False, slots=True)
class TensorValue:
    """What the recorder knows of a tensor."""

    recorder: Recorder
    term: Term
    handle: Handle | None
    """None if the evaluator cannot hold it."""
    identity: int
    memory: Memory
    made_as: Hashable
    """Its value number, before any write."""
    shape: list[int | Number]
    real: torch.Tensor | None
    view_depth: int = 0
    """How many views lie between it and the tensor that its memory was made for."""
    has_guessed_strides: bool = False
    """Whether the strides are a guess, which follows the example if there is one."""

    @property
    def origin(self) -> Origin:
        return self.memory.origin

    @property
    def value_number(self) -> Hashable:
        return self.made_as, self.memory.last_write

    @property
    def example(self) -> torch.Tensor | None:
        """A real tensor with its values in this run, if they are known."""
        return self.real if self.memory.has_example else None


class RecordedTensor(torch.Tensor, StandIn):
    """A tensor without storage, whose values can be reached only through the recorder."""

    recorded: TensorValue

    __torch_function__ = compat.NO_TORCH_FUNCTION

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        """Handles a call that no recorder has taken, as when a library's cache kept the tensor."""

        if func is compat.CAN_TAKE_DATA:
            return True
        args, kwargs = compat.tree_map(_make_real, (args, kwargs or {}))
        return func(*args, **kwargs)


def _make_real(value: Any) -> Any:
    if type(value) is not RecordedTensor:
        return value.hint if type(value := unwrap(value)) is Number else value
    recorder = value.recorded.recorder
    if not recorder.has_ended:
        is_elsewhere = threading.get_ident() != recorder.thread
        recorder.refuse(
            f"it {'computes on another thread' if is_elsewhere else 'makes a tensor subclass'}"
        )
    if value.recorded.example is None:
        raise RuntimeError("this tensor was left by braze.compile, and has no values")
    return value.recorded.example


def _read_example_afterwards(name: str) -> Callable[..., Any]:
    """Makes a method that needs memory work for a tensor that has outlived its run."""

    def method(tensor: RecordedTensor, *args: Any, **kwargs: Any) -> Any:
        is_left = tensor.recorded.recorder.has_ended and not has_torch_function_unary(tensor)
        return getattr(torch.Tensor, name)(
            _make_real(tensor) if is_left else tensor, *args, **kwargs
        )

    return method


for _name in ("tolist", "numpy", "__array__", "__repr__", "__deepcopy__", "__reduce_ex__"):
    setattr(RecordedTensor, _name, _read_example_afterwards(_name))
# The model may read the name of its tensors' class.
RecordedTensor.__name__ = "Tensor"
