"""What a front end hands to the compiler."""

from __future__ import annotations

from dataclasses import dataclass, field

from braze._structure import Structure
from braze._tensors import Array


@dataclass(frozen=True)
class Program:
    text: str
    """MLIR of the aten or the prim stage."""
    weights: dict[str, Array] = field(default_factory=dict)
    arguments: Structure = None
    """None if the arguments are just the function's tensors."""
    results: Structure = None
    """None if the program itself builds the result's containers."""
