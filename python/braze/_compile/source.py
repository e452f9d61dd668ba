"""What a front end hands to the compiler."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from braze._run.containers import Rebuild
from braze._run.pytrees import Structure

Weights = dict[str, Any]
"""PyTorch's tensors, by name."""


class SizeRange(NamedTuple):
    """The bounds that the user has declared for a dynamic size, and its value in the example."""

    symbol: str
    least: int | None
    most: int | None
    hint: int | None


@dataclass(frozen=True)
class WeightSources:
    """Where in the user's model the weights come from."""

    keys: list[tuple[str, str]]
    """Each key of its state dict, with the name of that weight, or "" if the program has none."""
    constants: list[str]
    """The weights that no state dict changes."""
    paths: dict[str, str]
    """By weight, the path of the attribute that holds it, if one does."""


@dataclass(frozen=True)
class Source:
    """One entry point."""

    text: str
    """MLIR of the aten or the prim stage."""
    frontend: str = "mlir"
    weights: Weights = field(default_factory=dict)
    """The weights of this entry point and of the model's earlier ones."""
    arguments: Structure = None
    """The containers around the inputs; None if the arguments are just the function's tensors."""
    results: Structure = None
    """The containers around the results; None if the program itself builds them."""
    rebuilds: list[Rebuild] = field(default_factory=list)
    """The functions that rebuild the result's containers with the model's own classes."""
    ranges: list[SizeRange] = field(default_factory=list)
    has_loops: bool = False
    """Whether it may have a loop whose length depends on values."""
    written: set[int] | None = None
    """The ids of the model's storages that a call may write to, if that is known."""
    names_gpus: bool = False
    """Whether the model's code would fail or behave differently with its tensors on the host."""
    expendable_inputs: list[int] = field(default_factory=list)
    """The inputs that a failed call may leave partly updated, which spares it a copy."""
    exact_weights: list[str] = field(default_factory=list)
    """The weights that quantization must leave as they are."""
    plans: list[str] = field(default_factory=list)
    """Each layer's quantization plan: "", "float", or the weight with its input's statistics."""
    repeats_draws: bool = False
    """Whether it goes back to an earlier state of the random generator."""
