"""Readies optimizers, whose own code is recorded as part of a step."""

from __future__ import annotations

import collections
import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from braze._torch import compat, locations
from braze._torch.effects import optimizer_tables
from braze._torch.effects.slots import replacing
from braze._torch.gpu_tensors import LENT
from braze._torch.places import Run
from braze._torch.record import numbers
from braze._torch.train.host_numbers import Constant
from braze._torch.train.step_recorder import StepRecorder
from braze._torch.train.watching import is_number

# In PyTorch's optimizers, these only choose the kernels that compute an update.
_KERNEL_OPTIONS = ("foreach", "fused", "capturable")
_EMBEDDINGS = (torch.nn.functional.embedding, torch.nn.functional.embedding_bag)
# These optimizers make the same update for a sparse gradient and for its dense form.
_TAKING_EITHER = (torch.optim.SGD, torch.optim.Adagrad)

Created = dict[Any, tuple[Tensor, Any]]
"""The state that a first step makes from constants, each with the GPU that it belongs on."""


class _NewState(dict[Any, Any]):
    """The optimizer's state for a parameter that had none.

    What it gets from constants becomes an input, as it is in all later steps. The first step then
    has the same program as those.
    """

    def __init__(self, run: OptimizerRun, parameter: Tensor) -> None:
        self._run, self._parameter = run, parameter

    def __setitem__(self, key: Any, value: Any) -> None:
        is_new = key not in self
        super().__setitem__(key, self._run.lift(self._parameter, key, value) if is_new else value)

    def __reduce__(self) -> Any:
        return dict, (list(self.items()),)

    def get(self, key: Any, default: Any = None, /) -> Any:
        if key == "momentum_buffer" and key not in self and self._run.may_rest(self._parameter):
            self[key] = torch.zeros_like(self._parameter)
        return super().get(key, default)


class _States(collections.defaultdict[Any, Any]):
    def __init__(self, run: OptimizerRun, original: dict[Any, Any]) -> None:
        super().__init__(dict, {k: x for k, x in original.items() if type(x) is not dict or x})
        self._run = run

    def __missing__(self, key: Any) -> Any:
        self[key] = _NewState(self._run, key) if isinstance(key, Tensor) else {}
        return self[key]


def _is_pytorchs(optimizer: Optimizer) -> bool:
    bases = (x for x in type(optimizer).__mro__ if x is not Optimizer)
    return any(x.__module__.startswith("torch.optim.") for x in bases)


class OptimizerRun:
    def __init__(self, recorder: StepRecorder, created: Created) -> None:
        """The runs of one recording share `created`."""
        self._recorder, self._created = recorder, created
        self._reachable = recorder.side_effects.reachable
        self._groups: dict[int, tuple[Optimizer, dict[str, Any]]] = {
            id(parameter): (optimizer, group)
            for optimizer in self._reachable.optimizers
            for group in optimizer.param_groups
            for parameter in group["params"]
        }
        flagged = (k for k, (_, x) in self._groups.items() if x.get("fused") or x.get("capturable"))
        self._counting_on_device = set(flagged)
        self.stepped: list[Optimizer] = []

    def may_rest(self, parameter: Tensor) -> bool:
        """Whether a missing momentum buffer may start as zeros.

        Without dampening, SGD's first step equals a usual step from a velocity of 0.
        """
        optimizer, group = self._groups.get(id(parameter), (None, {}))
        is_asking = locations.is_pytorchs(next(locations.walk_frames()).f_code.co_filename)
        return is_asking and isinstance(optimizer, torch.optim.SGD) and group["dampening"] == 0

    def intercept(self, run: Run, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Has an embedding give a dense gradient, where that makes the same update."""
        if function in _EMBEDDINGS and kwargs.get("sparse") and torch.is_grad_enabled():
            optimizer, _ = self._groups.get(id(args[1]), (None, None))
            if args[1].requires_grad and type(optimizer) not in _TAKING_EITHER:
                self._recorder.refuse(
                    "an embedding has sparse=True, which needs SGD or Adagrad within the step; "
                    "use one of those, or sparse=False,"
                )
            kwargs = kwargs | {"sparse": False}
        return run(function, args, kwargs)

    def lift(self, parameter: Tensor, name: Any, value: Any) -> Any:
        """Turns the constant first value of a piece of state into an input of the program."""
        recorder = self._recorder
        if is_number(value):
            source = Constant(f"{name}: {value!r}", value)
            return numbers.wrap(
                recorder.add_number(recorder.terms.get_input(source, source), value)
            )
        if (fill := recorder.find_fill(value)) is None:
            return value
        with compat.without_modes():
            key = id(parameter), name, value.shape, value.dtype, fill
            if key not in self._created:
                is_on_gpu = type(recorder.places.find(value)) is torch.device
                is_on_gpu |= id(parameter) in self._counting_on_device
                real = torch.full(value.shape, fill, dtype=value.dtype)
                self._created[key] = real, LENT.get(parameter) if is_on_gpu else None
        real = self._created[key][0]
        recorder.scalar_inputs.names[id(real)] = str(name)
        recorder.replace_fill(real)
        return real

    @contextlib.contextmanager
    def _lifting_state(self, sharers: list[Optimizer]) -> Iterator[None]:
        original = sharers[0].state
        states = _States(self, original)
        for optimizer in sharers:
            optimizer.state = states
        try:
            yield
        finally:
            is_replaced = any(x.state is not states for x in sharers)
            for optimizer in sharers:
                optimizer.state = original
            original.clear()
            kept = ((k, x) for k, x in states.items() if type(x) is not _NewState or x)
            original.update((k, dict(x) if type(x) is _NewState else x) for k, x in kept)
        if is_replaced:
            self._recorder.refuse("it replaces an optimizer's state; do that between steps")

    def _note_step(self, optimizer: Optimizer, *_: Any) -> None:
        if threading.get_ident() != self._recorder.thread:
            return
        if optimizer in self._reachable.optimizers:
            self.stepped.append(optimizer)
        elif optimizer_tables.has_own_tables(optimizer):
            self._recorder.refuse(
                "it steps an optimizer that it has made itself, or that only a library holds; "
                "keep the optimizer in a variable that the step names"
            )

    @contextlib.contextmanager
    def preparing(self) -> Iterator[None]:
        sharers = collections.defaultdict(list)
        with contextlib.ExitStack() as stack:
            for optimizer in self._reachable.optimizers:
                if getattr(optimizer.state, "default_factory", None) is dict:
                    sharers[id(optimizer.state)].append(optimizer)
                marks = dict.fromkeys(compat.OPTIMIZER_MARKS, False)
                if _is_pytorchs(optimizer) and compat.UNSCALES_GRADIENTS in vars(optimizer):
                    marks[compat.UNSCALES_GRADIENTS] = False
                stack.enter_context(replacing(vars(optimizer), marks))
                for group in optimizer.param_groups if _is_pytorchs(optimizer) else ():
                    options = {name: False for name in _KERNEL_OPTIONS if name in group}
                    stack.enter_context(replacing(group, options))
            for each in sharers.values():
                stack.enter_context(self._lifting_state(each))
            stack.enter_context(register_optimizer_step_pre_hook(self._note_step))
            yield
