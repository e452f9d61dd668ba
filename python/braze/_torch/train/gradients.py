"""The gradients that a step finds in `grad`, and those that it leaves there.

Most steps clear a gradient, compute it and update its parameter. Where the caller knows that
nothing will read such a gradient, it is dropped, so that its memory serves the rest of the step.
Any other is state, as in PyTorch.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from braze._torch import compat, locations
from braze._torch.effects.reachable import Reachable
from braze._torch.places import Run
from braze._torch.train import hooks
from braze._torch.train.step_recorder import GET_GRAD, SET_GRAD, StepRecorder
from braze._torch.weight_sources import is_dense

_DROPPED: Any = WeakIdKeyDictionary()
"""The parameters whose `grad` is None where PyTorch would have left a tensor."""


class Presence(enum.Enum):
    ABSENT = enum.auto()
    PRESENT = enum.auto()
    DROPPED = enum.auto()


class GradientTable:
    """Where the gradients are between steps: in `grad`."""

    def keeps(self, parameters: list[Tensor]) -> set[int]:
        """The ids of the parameters whose gradients this table keeps."""
        return set(map(id, parameters))

    def get(self, parameter: Tensor) -> Tensor | None:
        return parameter.grad

    def put(self, parameter: Tensor, gradient: Tensor | None, *, is_dropped: bool = False) -> None:
        parameter.grad = gradient
        if is_dropped:
            _DROPPED[parameter] = True
        else:
            _DROPPED.pop(parameter, None)

    def describe(self, parameter: Tensor) -> Presence:
        if self.get(parameter) is not None:
            return Presence.PRESENT
        return Presence.DROPPED if parameter in _DROPPED else Presence.ABSENT


class PrivateTable(GradientTable):
    """Keeps gradients in a table of its own, for a step that must leave `grad` alone."""

    def __init__(self, list_parameters: Callable[[], list[Tensor]]) -> None:
        self._list_parameters = list_parameters
        self.pending: dict[int, Tensor] = {}

    def keeps(self, parameters: list[Tensor]) -> set[int]:
        return set(map(id, self._list_parameters()))

    def get(self, parameter: Tensor) -> Tensor | None:
        return self.pending.get(id(parameter))

    def put(self, parameter: Tensor, gradient: Tensor | None, *, is_dropped: bool = False) -> None:
        if gradient is None:
            self.pending.pop(id(parameter), None)
        else:
            self.pending[id(parameter)] = gradient

    def describe(self, parameter: Tensor) -> Presence:
        return Presence.PRESENT if id(parameter) in self.pending else Presence.ABSENT


def forget_dropped(parameters: Iterable[Tensor]) -> None:
    for parameter in parameters:
        _DROPPED.pop(parameter, None)


def list_parameters(reachable: Reachable) -> list[Tensor]:
    tensors = (x for _, x in reachable.tensors.values() if x.is_leaf and is_dense(x))
    return [x for x in tensors if x.requires_grad or isinstance(x, torch.nn.Parameter)]


def describe_parameters(parameters: list[Tensor]) -> Hashable:
    """What decides the backward pass, and is no part of Python's state."""
    return (*(x.requires_grad for x in parameters),), hooks.describe(parameters)


@dataclass(frozen=True, eq=False)
class Gradient:
    """The source of an input that is the gradient which `parameter` has before the step."""

    parameter: Tensor
    shape: tuple[int, ...]
    dtype: torch.dtype


@dataclass
class Outcome:
    """What a run does to the parameters, each known by its position in `list_parameters`."""

    expected: dict[int, Presence] = field(default_factory=dict)
    left: dict[int, Presence] = field(default_factory=dict)
    """A gradient that is written in place is in neither this nor the run's results."""
    requires_grad: dict[int, bool] = field(default_factory=dict)


class GradientRun:
    """Gives one run its gradients, and sees what becomes of them."""

    def __init__(
        self, recorder: StepRecorder, parameters: list[Tensor], table: GradientTable
    ) -> None:
        self._recorder, self._parameters = recorder, parameters
        self._is_cleared_first: dict[int, bool] = {}
        """By a parameter's id, whether the run cleared its gradient before reading it."""
        with compat.without_modes():
            self._kept = table.keeps(parameters)
            self._found = [table.describe(x) for x in parameters]
            self._flags = [x.requires_grad for x in parameters]
            self._first = [self._install(x, table.get(x)) for x in parameters]
        pairs = zip(parameters, self._found, strict=True)
        self._incomplete = {id(x) for x, found in pairs if found is Presence.DROPPED}

    def _install(self, parameter: Tensor, gradient: Tensor | None) -> Any:
        recorder, stand_in = self._recorder, None
        recorder.side_effects.borrow(parameter)
        if gradient is not None:
            if not is_dense(gradient):
                recorder.refuse("a parameter has a sparse gradient; call zero_grad() first")
            source = Gradient(parameter, (*gradient.shape,), gradient.dtype)
            term = recorder.terms.get_input((Gradient, id(parameter)), source)
            example = gradient.detach().to("cpu", copy=True) if recorder.examples else None
            stand_in = recorder.add_argument(term, example)
            recorder.places.stand_for([stand_in], [parameter])
        parameter.grad = stand_in
        return stand_in

    def intercept(self, run: Run, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if function in (GET_GRAD, SET_GRAD):
            caller = next(locations.walk_frames())
            # `zero_grad` skips a gradient that is None, so its read counts as clearing.
            is_cleared = function == SET_GRAD or (
                caller.f_code.co_name == "zero_grad" and bool(caller.f_locals.get("set_to_none"))
            )
            self._is_cleared_first.setdefault(id(args[0]), is_cleared)
            if is_cleared:
                self._incomplete.discard(id(args[0]))
            elif id(args[0]) in self._incomplete:
                self._recorder.refuse(
                    "it reads a gradient that an earlier step has used and dropped; call "
                    "zero_grad() within this step, before backward(),"
                )
        return run(function, args, kwargs)

    def finish(self, droppable: set[int]) -> tuple[Outcome, list[Tensor]]:
        """Returns the run's outcome and its new gradients.

        `droppable` has the positions of the parameters whose gradients need not be kept.
        """
        outcome, results = Outcome(), []
        for i, (parameter, first) in enumerate(zip(self._parameters, self._first, strict=True)):
            if parameter.requires_grad != self._flags[i]:
                outcome.requires_grad[i] = parameter.requires_grad
            gradient, is_cleared = parameter.grad, self._is_cleared_first.get(id(parameter))
            is_written = first is not None and self._recorder.has_written(first)
            is_untouched = is_cleared is None and gradient is first and not is_written
            if is_untouched or id(parameter) not in self._kept:
                continue
            if is_written or not is_cleared:
                outcome.expected[i] = self._found[i]
            if id(parameter) in self._incomplete:
                outcome.left[i] = Presence.DROPPED
            elif gradient is None:
                outcome.left[i] = Presence.ABSENT
            elif is_cleared and i in droppable:
                outcome.left[i] = Presence.DROPPED
            elif gradient is not first:
                outcome.left[i] = Presence.PRESENT
                results.append(gradient)
        return outcome, results
