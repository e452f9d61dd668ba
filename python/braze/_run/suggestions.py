"""Works out the `dynamic_shapes` that would have accepted a refused call."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from braze._run.pytrees import Structure, children_of

Shape = Sequence[int | str]


def _nest(structure: Structure, axes: Iterator[dict[int, str]]) -> Any:
    if isinstance(structure, str):
        return next(axes) or None
    if "constant" in structure:
        return None
    nested = {key: _nest(child, axes) for key, child in children_of(structure)}
    if not any(nested.values()):
        return None
    return {key: x for key, x in nested.items() if x} if "dict" in structure else [*nested.values()]


def suggest_dynamic_shapes(arguments: Structure, compiled: list[Shape], given: list[Shape]) -> str:
    """Advice to append to an error, or an empty string if no fixed size differs."""
    if [len(shape) for shape in compiled] != [len(shape) for shape in given]:
        return ""
    taken = {size for shape in compiled for size in shape}
    unused = (
        name for i in range(len(taken) + sum(map(len, given))) if (name := f"n{i}") not in taken
    )
    # Sizes that changed alike get one name.
    names: dict[tuple[Any, Any], str] = {}
    axes: list[dict[int, str]] = []
    for shape, actual in zip(compiled, given, strict=True):
        axes.append({})
        for axis, (size, other) in enumerate(zip(shape, actual, strict=True)):
            if isinstance(size, str):
                axes[-1][axis] = size
            elif size != other:
                axes[-1][axis] = names[size, other] = names.get((size, other)) or next(unused)
    return (
        f"; to accept it, compile with dynamic_shapes={_nest(arguments, iter(axes))}"
        if names
        else ""
    )
