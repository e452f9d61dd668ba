"""What a step is, for the engine that compiles and runs it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from braze._torch.train.gradients import GradientTable


@dataclass(frozen=True)
class Recipe:
    run: Callable[..., Any]
    """Takes the whole step, as eager PyTorch would."""
    signature: Any
    """The module or function after whose parameters the arguments are named."""
    roots: tuple[Any, ...]
    """All that `run` uses is reached from these. The first is what an error blames."""
    model: torch.nn.Module | None = None
    unused: Callable[[], list[Any]] = list
    """Objects that the roots reach, and that `run` makes sure not to read."""
    is_unread: Callable[[torch.nn.Module], bool] = lambda _: False
    """Whether no program depends on a module's attributes, since its calls are all deferred."""
    refuses_output: bool = False
    """Whether a step that prints is refused, and not just warned of."""
    counters: dict[Any, Any] = field(default_factory=dict)
    """Numbers that `run` reads and that change between steps. Programs take them as inputs."""
    gradients: GradientTable = field(default_factory=GradientTable)
    list_averaged: Callable[[], list[torch.Tensor]] | None = None
    """The parameters whose gradients a backward pass averages over all processes.

    It is asked only where the step has no `DistributedDataParallel`.
    """
