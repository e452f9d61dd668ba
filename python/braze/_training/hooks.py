"""The hooks that PyTorch runs during a step, whose operators become part of the program."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn.modules import module as every_module

Table = dict[int, Callable[..., Any]]


def _list_gradient_tables(model: torch.nn.Module, tensors: Iterable[Tensor]) -> list[Table]:
    tables: list[Any] = [every_module._global_backward_pre_hooks]
    tables.append(every_module._global_backward_hooks)
    for module in model.modules():
        tables += module._backward_pre_hooks, module._backward_hooks
    # A tensor that is on a device would otherwise be fetched.
    with torch._C.DisableTorchFunction():
        for tensor in tensors:
            tables += tensor._backward_hooks, tensor._post_accumulate_grad_hooks
    return list(filter(None, tables))


def _list_tables(model: torch.nn.Module, tensors: Iterable[Tensor]) -> list[Table]:
    tables: list[Any] = [every_module._global_forward_pre_hooks, every_module._global_forward_hooks]
    for module in model.modules():
        tables += module._forward_pre_hooks, module._forward_hooks
    return [*filter(None, tables), *_list_gradient_tables(model, tensors)]


def describe(model: torch.nn.Module, tensors: Iterable[Tensor]) -> tuple[int, ...]:
    """Differs once a hook is added or removed, since PyTorch numbers them all in one series."""
    return tuple(number for table in _list_tables(model, tensors) for number in table)


def list_global_tables() -> list[Any]:
    """They hold the hooks that run for every module."""
    return [table for name, table in vars(every_module).items() if name.startswith("_global_")]


@contextlib.contextmanager
def wrapping(
    model: torch.nn.Module, tensors: Iterable[Tensor], wrap: Callable[[Any], Any]
) -> Iterator[None]:
    """Replaces each gradient hook with what `wrap` makes of it."""
    originals = [(table, dict(table)) for table in _list_gradient_tables(model, tensors)]
    try:
        for table, hooks in originals:
            table.update({number: wrap(hook) for number, hook in hooks.items()})
        yield
    finally:
        for table, hooks in originals:
            table.update({number: hook for number, hook in hooks.items() if number in table})
