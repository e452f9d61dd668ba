"""Undoes what running a model changes, and finds the changes that a trace would lose."""

from __future__ import annotations

import random
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch


def _numpy_state() -> tuple[Any, ...]:
    _, key, *rest = np.random.get_state()  # noqa: NPY002
    return (np.asarray(key).tobytes(), *rest)


class SideEffects:
    """A context in which a model runs once and is then as it was."""

    def __init__(self, model: torch.nn.Module | None) -> None:
        self._model = torch.nn.Module() if model is None else model
        self._read: set[int] = set()
        self._paused: list[torch.Tensor] = []

    def __enter__(self) -> None:
        self._tables: list[tuple[str, Any, dict[str, Any]]] = [
            (path, table, dict(table))
            for path, module in self._model.named_modules()
            if not isinstance(module, torch.jit.ScriptModule)
            for table in (vars(module), module._buffers, module._parameters)
        ]
        self._buffers = [(buffer, buffer.detach().clone()) for buffer in self._model.buffers()]
        self._owned = {id(parameter) for parameter in self._model.parameters()}
        self._random = random.getstate(), _numpy_state(), torch.get_rng_state()

    def note_reads(self, values: Iterable[Any]) -> None:
        """Takes the operands of each call into PyTorch."""
        for value in values:
            if isinstance(value, (tuple, list)):
                self.note_reads(value)
            elif isinstance(value, torch.Tensor) and id(value) not in self._read:
                self._read.add(id(value))
                # The tracer takes a function's weights for constants, which may have no gradient.
                if value.requires_grad and value.is_leaf and id(value) not in self._owned:
                    value.requires_grad = False
                    self._paused.append(value)

    def find_lost(self) -> Iterator[str]:
        """The changes so far that would make PyTorch's next call differ from this one."""
        for path, table, before in self._tables:
            for name, old in before.items():
                new = table.get(name)
                if new is old:
                    continue
                was_read = isinstance(old, torch.Tensor) and id(old) in self._read
                is_number = isinstance(old, (int, float))
                if was_read or (is_number and (isinstance(new, torch.Tensor) or new != old)):
                    yield f"the model changes its attribute {path}{'.' if path else ''}{name}"
        if (random.getstate(), _numpy_state()) != self._random[:2]:
            yield "the model draws random numbers from Python or NumPy"

    def __exit__(self, *_: object) -> None:
        for _path, table, before in self._tables:
            table.clear()
            table.update(before)
        with torch.no_grad():
            for buffer, saved in self._buffers:
                if buffer.layout == torch.strided and not torch.equal(buffer, saved):
                    buffer.copy_(saved)
        for tensor in self._paused:
            tensor.requires_grad = True
        torch.set_rng_state(self._random[2])
