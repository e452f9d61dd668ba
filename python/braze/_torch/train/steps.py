"""The two kinds of step that `compile_training` takes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from braze._torch.effects import optimizer_tables
from braze._torch.effects.side_effects import find_owner
from braze._torch.train import collectives
from braze._torch.train.deferring import snapshot
from braze._torch.train.gradients import PrivateTable
from braze._torch.train.recipe import Recipe
from braze._torch.train.watching import is_number
from braze.errors import InputError

_NUMBER = "<number>"


def _find_loss(result: Any) -> Tensor:
    loss = result[0] if isinstance(result, (tuple, list)) and result else result
    loss = loss.get("loss") if isinstance(loss, Mapping) else getattr(loss, "loss", loss)
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        raise InputError(
            "the model must return a loss of one element, a tuple that starts with it, or "
            "something with a `loss`; or pass loss_fn"
        )
    if not loss.requires_grad:
        raise InputError("the loss depends on no parameter that needs a gradient")
    return loss


class Step:
    recipe: Recipe

    def begin(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        """Prepares a step, and returns the arguments for `recipe.run`."""
        return args, kwargs

    def end(self) -> None:
        """Is called after each step that has succeeded."""

    def save_pending(self) -> dict[str, Any]:
        return {"accumulated": 0, "gradients": {}}

    def load_pending(self, accumulated: int, gradients: Mapping[int, Tensor]) -> None:
        if accumulated:
            raise ValueError("it has pending calls")


class ModelStep(Step):
    """The usual loop around a model that gives a loss."""

    def __init__(
        self,
        model: Callable[..., Any],
        optimizers: Sequence[torch.optim.Optimizer],
        loss_fn: Callable[[Any, Any], Any] | None,
        accumulate: int,
        clip_norm: float | None,
        autocast: torch.dtype | None,
    ) -> None:
        self._model, self._optimizers, self._loss_fn = model, list(optimizers), loss_fn
        self._accumulate, self._clip_norm, self._autocast = accumulate, clip_norm, autocast
        self._accumulated = 0
        self._next = {"updates": accumulate == 1}
        self._gradients = PrivateTable(self.list_parameters)
        if not any(x.requires_grad for x in self.list_parameters()):
            raise InputError("the optimizer has no parameter that needs a gradient")
        if any(isinstance(x, torch.optim.LBFGS) for x in self._optimizers):
            raise InputError(
                "LBFGS needs a closure; compile that without an optimizer, and call "
                "optimizer.step(closure) yourself"
            )
        self.recipe = Recipe(
            self._run,
            self._predict if loss_fn else model,
            (model, loss_fn, *self._optimizers, self._next),
            find_owner(model),
            gradients=self._gradients,
            list_averaged=lambda: self.list_parameters() if self._next["updates"] else [],
        )

    def list_parameters(self) -> list[Tensor]:
        """The parameters of all the optimizers, in order."""
        return [x for each in self._optimizers for x in optimizer_tables.list_parameters(each)]

    def _predict(self, *args: Any, **kwargs: Any) -> Any:
        if self._loss_fn is None:
            return self._model(*args, **kwargs)
        return self._loss_fn(self._model(*args[:-1], **kwargs), args[-1])

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        updates, owner = self._next["updates"], self.recipe.model
        with torch.enable_grad(), contextlib.ExitStack() as stack:
            for each in collectives.list_wrappers(owner.modules() if owner and not updates else ()):
                stack.enter_context(each.no_sync())
            with torch.autocast("cpu", self._autocast, bool(self._autocast), False):
                result = self._predict(*args, **kwargs)
            (_find_loss(result) / self._accumulate).backward()  # type: ignore[no-untyped-call]
        # A result may be a parameter, which the update goes on to change.
        result, parameters = snapshot(result), self.list_parameters()
        if updates:
            if self._clip_norm is not None:
                torch.nn.utils.clip_grad_norm_(parameters, self._clip_norm)
            for optimizer in self._optimizers:
                optimizer.step()
            for parameter in parameters:
                parameter.grad = None
        return result

    def begin(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        self._next["updates"] = self._accumulated + 1 == self._accumulate
        return args, kwargs

    def end(self) -> None:
        self._accumulated = (self._accumulated + 1) % self._accumulate

    def save_pending(self) -> dict[str, Any]:
        found = enumerate(map(self._gradients.get, self.list_parameters()))
        gradients = {i: x.clone() for i, x in found if x is not None}
        return {"accumulated": self._accumulated, "gradients": gradients}

    def load_pending(self, accumulated: int, gradients: Mapping[int, Tensor]) -> None:
        if not 0 <= accumulated < self._accumulate:
            raise ValueError(f"it has {accumulated} pending calls, too many for this step")
        parameters = self.list_parameters()
        self._gradients.pending = {
            id(parameters[i]): torch.empty_like(parameters[i]).copy_(x.view(parameters[i].shape))
            for i, x in gradients.items()
        }
        self._accumulated = accumulated


class FunctionStep(Step):
    """A function that takes the whole step itself. Its arguments may be numbers that vary."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._numbers: dict[Any, Any] = {}
        owner = find_owner(function)
        self.recipe = Recipe(self._run, function, (function,), owner, counters=self._numbers)

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        args = tuple(self._numbers.get(i, x) for i, x in enumerate(args))
        return self._function(*args, **{k: self._numbers.get(k, x) for k, x in kwargs.items()})

    def begin(self, args: Any, kwargs: Any) -> tuple[Any, Any]:
        given = {**dict(enumerate(args)), **kwargs}
        self._numbers.clear()
        self._numbers.update({k: x for k, x in given.items() if is_number(x)})
        given |= dict.fromkeys(self._numbers, _NUMBER)
        return tuple(given[i] for i in range(len(args))), {k: given[k] for k in kwargs}
