"""Undoes what running a model changes, and finds the changes that a trace would lose."""

from __future__ import annotations

import dis
import random
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

_MODULE_INTERNALS = set(vars(torch.nn.Module()))


def _numpy_state() -> tuple[Any, ...]:
    _, key, *rest = np.random.get_state()  # noqa: NPY002
    return (np.asarray(key).tobytes(), *rest)


def find_owner(callee: Any) -> torch.nn.Module | None:
    """The module that `callee` is, or is a method of."""
    owner = callee if isinstance(callee, torch.nn.Module) else getattr(callee, "__self__", None)
    return owner if isinstance(owner, torch.nn.Module) else None


class SideEffects:
    """A context in which a model runs once and is then as it was."""

    def __init__(self, callee: Any, *, saves_values: bool = True) -> None:
        self._saves_values = saves_values
        owner = find_owner(callee)
        self._model = torch.nn.Module() if owner is None else owner
        self._functions = [callee]
        self.read: set[int] = set()
        """The ids of the tensors that the model has read."""
        self._paused: list[torch.Tensor] = []

    def __enter__(self) -> None:
        self._tables: list[tuple[str, Any, dict[str, Any]]] = [
            (path, table, dict(table))
            for path, module in self._model.named_modules()
            if not isinstance(module, torch.jit.ScriptModule)
            for table in (vars(module), module._buffers, module._parameters)
        ]
        self._lengths = [
            (f"{path}.{name}".lstrip("."), value, value.copy())
            for path, _, table in self._tables
            for name, value in table.items()
            if type(value) in (list, dict, set) and name not in _MODULE_INTERNALS
        ]
        attributes = (value for _, _, table in self._tables for value in table.values())
        tensors = {
            id(tensor): tensor
            for tensor in (*self._model.parameters(), *self._model.buffers(), *attributes)
            if isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided and tensor.is_cpu
        }
        self._saved = [
            (tensor, tensor.detach().clone()) for tensor in tensors.values() if self._saves_values
        ]
        self._owned = {id(parameter) for parameter in self._model.parameters()}
        self._random = random.getstate(), _numpy_state(), torch.get_rng_state()

    def note_reads(self, values: Iterable[Any]) -> None:
        """Takes the operands of each call into PyTorch."""
        for value in values:
            if isinstance(value, (tuple, list)):
                self.note_reads(value)
            elif isinstance(value, torch.Tensor) and id(value) not in self.read:
                self.read.add(id(value))
                # The tracer takes a function's weights for constants, which may have no gradient.
                if value.requires_grad and value.is_leaf and id(value) not in self._owned:
                    value.requires_grad = False
                    self._paused.append(value)

    def watch(self, action: Callable[[], object]) -> None:
        """Runs `action`, and notes the tensors that it reads."""
        with _ReadWatcher(self):
            action()

    def _blame(self, deed: str, name: str) -> str:
        """Finds the first line of the model's code that uses `name`."""
        functions = [*self._functions, *(type(m).forward for m in self._model.modules())]
        for code in filter(None, (getattr(function, "__code__", None) for function in functions)):
            uses = [i for i in dis.get_instructions(code) if i.argval == name and i.positions]
            if uses:
                use = next((i for i in uses if i.opname == "STORE_ATTR"), uses[0])
                line = use.positions and use.positions.lineno
                return f"the model {deed} at {Path(code.co_filename).name}:{line}"
        return f"the model {deed}"

    def find_lost(self) -> Iterator[str]:
        """The changes so far that would make PyTorch's next call differ from this one."""
        for path, table, before in self._tables:
            for name, old in before.items():
                new = table.get(name)
                if new is old:
                    continue
                was_read = isinstance(old, torch.Tensor) and id(old) in self.read
                is_plain = old is None or isinstance(old, (int, float, str))
                if was_read or (is_plain and (type(new) is not type(old) or new != old)):
                    yield self._blame(f"changes its attribute {f'{path}.{name}'.lstrip('.')}", name)
        for name, container, before in self._lengths:
            if len(container) != len(before):
                yield self._blame(f"changes its attribute {name}", name.rpartition(".")[2])
        if (random.getstate(), _numpy_state()) != self._random[:2]:
            yield self._blame("draws random numbers from Python or NumPy", "random")

    def __exit__(self, *_: object) -> None:
        for _path, table, before in self._tables:
            table.clear()
            table.update(before)
        for _name, container, before in self._lengths:
            if len(container) != len(before):
                container.clear()
                (container.extend if isinstance(container, list) else container.update)(before)
        with torch.no_grad():
            while self._saved:
                tensor, saved = self._saved.pop()
                if not torch.equal(tensor, saved):
                    tensor.copy_(saved)
        for tensor in self._paused:
            tensor.requires_grad = True
        torch.set_rng_state(self._random[2])


class _ReadWatcher(TorchFunctionMode):
    def __init__(self, effects: SideEffects) -> None:
        super().__init__()
        self._effects = effects

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        self._effects.note_reads([*args, *(kwargs or {}).values()])
        return func(*args, **(kwargs or {}))
