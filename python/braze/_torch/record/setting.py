"""What the runs of one capture share, and where the inputs of its program come from."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from braze import _compiler
from braze._run.conversion import dtype_name
from braze._torch.builder import tensor_type
from braze._torch.example import Example
from braze._torch.record import packed_layers
from braze._torch.record.builtin_calls import BuiltinCalls
from braze._torch.record.terms import Input, TermTable
from braze.errors import InputError


@dataclass(frozen=True)
class Argument:
    """The source of an input that each call passes."""

    name: str
    shape: tuple[int | str, ...]
    dtype: torch.dtype


@dataclass(frozen=True)
class Held:
    """The source of an input that the model holds."""

    tensor: Tensor
    name: str = ""
    """The attribute's path if the tensor is state, which is identified by name. Else empty."""


@dataclass(frozen=True)
class Literal:
    """The source of an input that the model makes from Python's numbers."""

    tensor: Tensor


@dataclass
class Setting:
    """What the runs of one capture share."""

    resolver: _compiler.Resolver
    builtins: BuiltinCalls
    terms: TermTable
    model: torch.nn.Module | None
    has_device: bool = False
    """Whether the program is for a device with memory of its own."""
    differentiates_twice: bool = False
    """Whether a run has asked for attention's gradient with `create_graph=True`."""
    unpacked: dict[int, tuple[Any, packed_layers.Unpacked]] = field(default_factory=dict)
    """By its hash, each quantized layer's packed weights, and their plain tensors."""

    def add_argument(self, source: Argument) -> Input:
        if not tensor_type((), source.dtype):
            raise InputError(
                f"input '{source.name}' has the dtype {source.dtype}, which Braze lacks"
            )
        return self.terms.get_input(source, source)

    def add_arguments(self, example: Example) -> list[Input]:
        return [
            self.add_argument(
                Argument(name, (*example.shape_of(name, x),), getattr(torch, dtype_name(x)))
            )
            for name, x in example.arrays
        ]
