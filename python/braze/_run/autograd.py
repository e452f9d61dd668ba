"""Tells autograd of a compiled call, which has no gradient and may write to its arguments."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterable, Sequence
from typing import Any, NoReturn

from braze._run import loaded_torch
from braze._run.conversion import is_torch
from braze.errors import ExecutionError


def note_writes(written: Iterable[Any]) -> None:
    """Bumps the tensors' versions, so that a backward pass that needs the old values fails."""
    if tensors := list(filter(is_torch, written)):
        sys.modules["torch"].autograd.graph.increment_version(tensors)


def may_differentiate(inputs: Sequence[Any]) -> bool:
    """Whether autograd would record an operator on these. Each call asks, so this is quick."""
    for tensor in inputs:
        if getattr(tensor, "requires_grad", False) and is_torch(tensor):
            if sys.modules["torch"].is_grad_enabled():
                return True
            break
    compat = loaded_torch.find_compat()
    return compat is not None and compat.is_in_forward_mode()


@functools.cache
def _define_call() -> Any:
    def forward(context: Any, results: list[Any], written: list[Any], *_: Any) -> tuple[Any, ...]:
        context.mark_dirty(*written)
        return (*results, *written)

    def refuse(*_: Any) -> NoReturn:
        raise ExecutionError(
            "a model from braze.compile has no gradient, and one of its inputs needs one. Use "
            'torch.compile(model, backend="braze") to differentiate it, or detach() the input to '
            "treat the result as a constant"
        )

    members: dict[str, Any] = {"forward": forward, "backward": refuse, "jvp": refuse}
    base = sys.modules["torch"].autograd.Function
    return type(base)("BrazeCall", (base,), {k: staticmethod(f) for k, f in members.items()})


def _can_have_gradient(tensor: Any) -> bool:
    is_continuous = is_torch(tensor) and (tensor.is_floating_point() or tensor.is_complex())
    return is_continuous and not tensor.is_inference()


def record_call(inputs: Sequence[Any], written: Iterable[Any], results: Sequence[Any]) -> list[Any]:
    """Adds the call to autograd's graph, so that differentiating a result or a write raises."""
    # Autograd lets no function rewrite the history of a leaf, or of most views.
    bases = map(loaded_torch.get_compat().get_base, filter(_can_have_gradient, written))
    dirty = list({id(x): x for x in bases if not (x.is_leaf and x.requires_grad)}.values())
    floats = list(filter(_can_have_gradient, results))
    recorded = iter(_define_call().apply(floats, dirty, *dirty, *filter(is_torch, inputs)))
    return [next(recorded) if _can_have_gradient(x) else x for x in results]


def stand_for(inputs: Sequence[Any]) -> Any:
    """A tensor without elements that comes after `inputs` in the graph."""
    return record_call(inputs, [], [sys.modules["torch"].empty(0)])[0]
