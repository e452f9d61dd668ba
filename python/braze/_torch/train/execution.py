"""Runs one program of a step, and leaves in Python what the step would have left."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from braze._run import conversion, pytrees
from braze._torch import compat, following
from braze._torch.train.device_copies import DeviceCopies, to_host
from braze._torch.train.gradients import Gradient, GradientTable, Presence
from braze._torch.train.programs import VECTORS, Program, Twin
from braze._torch.train.variants import Variant
from braze.device import DeviceTensor
from braze.errors import DeviceLostError


def _save_scalar(tensor: Tensor) -> Callable[[], object]:
    return functools.partial(tensor.copy_, tensor.clone())


class Executor:
    """All state is in PyTorch's tensors, which every program takes as inputs and writes."""

    def __init__(self, table: GradientTable) -> None:
        self._table = table
        self.copies = DeviceCopies()

    def _gather(self, program: Program, results: Any, arguments: list[Any]) -> list[Any]:
        """The values that the program's `origins` describe."""
        convert = conversion.converter_like(arguments)
        values: list[Any] = []
        for origin in program.origins:
            is_shown = len(values) < program.findings.shown
            if origin is None and isinstance(value := next(results), DeviceTensor):
                # What only a later step reads stays on the device.
                value = to_host(value) if is_shown or not value.shape else self.copies.adopt(value)
            elif origin is None:
                is_foreign = (
                    is_shown and convert is not conversion.to_torch and torch.is_tensor(value)
                )
                value = convert(conversion.fetch_array(value, "result")) if is_foreign else value
            elif isinstance(origin, Twin):
                value = values[origin.position]
            else:
                value = program.numbers[origin] if isinstance(origin, int) else origin
            values.append(value)
        return values

    def _call(self, variant: Variant, arguments: list[Any]) -> tuple[list[Any], list[Tensor]]:
        """Gives the program's values, and the tensors that its code has written."""
        program, executable = variant.program, variant.executable
        with compat.without_torch_function():
            find = program.watch.find_tensor
            held: list[Any] = [
                self._table.get(x.parameter) if type(x) is Gradient else find(x)
                for x in program.inputs
            ]
        inputs = [
            torch.tensor([program.numbers[i] for i in positions], dtype=dtype, device="cpu")
            for dtype, positions in zip(VECTORS, program.vectors, strict=True)
        ]
        inputs += arguments
        placed, values = held, None
        try:
            if executable.device != "cpu":
                self.copies = self.copies.join(held, executable.device)
                placed = self.copies.place(held, executable)
            with torch.no_grad():
                results = iter(executable(*inputs, *placed))
            values = self._gather(program, results, arguments)
        except DeviceLostError as error:
            raise self.copies.lose(error) from None
        finally:
            self.copies.settle(has_stepped=values is not None)
        return values, [held[i - len(inputs)] for i in executable._written if i >= len(inputs)]

    def _save_gradient(self, parameter: Tensor) -> Callable[[], object]:
        """Returns an undo that clears the gradient, since a lost device takes its values along."""
        return functools.partial(self._table.put, parameter, None)

    def _leave_gradients(self, program: Program, new: list[Tensor]) -> None:
        outcome, remaining = program.findings.gradients, iter(new)
        with compat.without_torch_function():
            for i, presence in outcome.left.items():
                parameter = program.parameters[i]
                gradient = next(remaining) if presence is Presence.PRESENT else None
                self._table.put(parameter, gradient, is_dropped=presence is Presence.DROPPED)
                if gradient is not None:
                    save = functools.partial(self._save_gradient, parameter)
                    self.copies.prepare_undo((Gradient, id(parameter)), save)
            for i, flag in outcome.requires_grad.items():
                program.parameters[i].requires_grad_(flag)

    def run(self, variant: Variant, arguments: list[Any]) -> list[Any]:
        """Does all that the step does but for its deferred calls, and gives their values."""
        program, findings = variant.program, variant.program.findings
        values, written = self._call(variant, arguments)
        torch.autograd.graph.increment_version(written)
        count = len(findings.given)
        leaves = (np.array(x) if isinstance(x, (int, float)) else x for x in values[:count])
        shown, stored, new = pytrees.build(findings.structure, leaves, iter(findings.rebuilds), {})
        with torch.no_grad():
            for scalar, value in zip(program.scalars, values[count:], strict=True):
                written.append(tensor := program.watch.find_tensor(scalar))
                self.copies.prepare_undo(id(tensor), functools.partial(_save_scalar, tensor))
                tensor.fill_(value.to(tensor.device) if isinstance(value, Tensor) else value)
        following.note_training(written)
        for store, each in zip(findings.stores, stored, strict=True):
            self.copies.prepare_undo(store.slot, store.save)
            store.apply(each)
        self._leave_gradients(program, new)
        for optimizer in findings.stepped:
            compat.note_step(optimizer)
        return shown  # type: ignore[no-any-return]
