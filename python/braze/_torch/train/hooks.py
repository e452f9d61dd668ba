"""The hooks that PyTorch runs during a step, whose operators become part of the program."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from torch import Tensor
from torch.nn import Module

from braze._torch import compat

Table = dict[int, Callable[..., Any]]


def _list_tensor_tables(tensors: Iterable[Tensor]) -> list[Table]:
    # A tensor that is on a device would otherwise be fetched.
    with compat.without_torch_function():
        return [
            table for x in tensors for name in compat.HOOK_TABLES if (table := getattr(x, name))
        ]


def _list_gradient_tables(modules: Sequence[Module], parameters: Sequence[Tensor]) -> list[Table]:
    """The tables of gradient hooks, each once: the global ones, the modules' and the tensors'."""
    tables = [table for x in (None, *modules) for table in compat.list_backward_hooks(x)]
    own = (parameter for module in modules for parameter in module.parameters(recurse=False))
    tables += _list_tensor_tables([*parameters, *own])
    return list({id(table): table for table in tables if table}.values())


def describe(parameters: Iterable[Tensor]) -> tuple[int, ...]:
    """The ids of the parameters' hooks. PyTorch never reuses one, so any change shows."""
    return tuple(number for table in _list_tensor_tables(parameters) for number in table)


def list_global_tables() -> list[Table]:
    """The tables of the hooks that run for every module or optimizer."""
    of_modules = *compat.list_forward_hooks(None), *compat.list_backward_hooks(None)
    return [*of_modules, *compat.list_global_step_hooks()]


@contextlib.contextmanager
def wrapping(
    modules: Sequence[Module], parameters: Sequence[Tensor], wrap: Callable[[Any], Any]
) -> Iterator[None]:
    """Replaces each gradient hook with what `wrap` makes of it."""
    originals = [(table, dict(table)) for table in _list_gradient_tables(modules, parameters)]
    try:
        for table, hooks in originals:
            table.update({number: wrap(hook) for number, hook in hooks.items()})
        yield
    finally:
        for table, hooks in originals:
            table.update({number: hook for number, hook in hooks.items() if number in table})
