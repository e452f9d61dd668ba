"""Reads the `dynamic_shapes` option."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from braze._compile.source import SizeRange
from braze._integrations import kv_cache
from braze._run import sparse
from braze._run.conversion import Array
from braze._run.pytrees import Structure, child_path, children_of
from braze.errors import InputError


def _to_symbol(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9]|^(?=\d)", "_", text)


def _spread_over_cache(spec: Any, layers: int, path: str) -> Any:
    """One `{axis: name}` serves every tensor of a cache, whose length always varies."""
    while isinstance(spec, (tuple, list)) and spec and not isinstance(spec[0], (str, type(None))):
        spec = spec[0]
    if not isinstance(spec, Mapping | None):
        raise InputError(f"dynamic_shapes for the cache '{path}' must map axes to names")
    axes = {kv_cache.LENGTH_AXIS: _to_symbol(f"{path}_length"), **(spec or {})}
    return [[axes, axes]] * layers


def _spread_over_matrix(spec: Any, layout: str, path: str) -> Any:
    """`spec` is for the matrix's own axes. The number of its entries always varies."""
    entries = _to_symbol(f"{path}_entries")
    parts = {part: {axis: entries} for part, axis in sparse.ENTRY_AXES[layout].items()}
    if isinstance(spec, Mapping):
        spec = {axis - 1 if axis in (-1, -2) else axis: name for axis, name in spec.items()}
    if spec and layout == sparse.CSR:
        parts["starts"] = {0: _to_symbol(f"{path}_starts")}
    return {**parts, "extent": spec}


class DynamicSizes:
    """The symbols of the inputs' dynamic axes."""

    def __init__(self, spec: Any, arguments: Structure, arrays: dict[str, Array]) -> None:
        self.axes: dict[str, dict[int, str]] = {}
        """For each tensor's path, the symbol of each dynamic axis."""
        self.optional: set[str] = set()
        """The symbols of `Dim.AUTO`, which the model is free to fix."""
        self.has_matrices = False
        """Whether some of the tensors are the parts of a sparse matrix."""
        self._bounds: dict[str, tuple[Any, Any]] = {}
        self._examples: dict[str, int] = {}
        self._arrays = arrays
        self._read(spec, arguments, "")

    def _read(self, spec: Any, structure: Structure, path: str) -> None:
        if structure == "tensor":
            self._read_axes({} if spec is None else spec, path)
            return
        children = {} if "constant" in structure else dict(children_of(structure))
        if structure.get("context") == kv_cache.CONTEXT:
            spec = _spread_over_cache(spec, len(children), path)
        elif structure.get("context") in sparse.ENTRY_AXES:
            spec, self.has_matrices = _spread_over_matrix(spec, structure["context"], path), True
        elif spec is None:
            spec = {}
        if isinstance(spec, (tuple, list)) and len(spec) == len(children):
            spec = dict(zip(children, spec, strict=True))
        if not isinstance(spec, Mapping) or not set(spec) <= set(children):
            raise InputError(
                f"dynamic_shapes{f' for {path!r}' if path else ''} must be nested like the inputs: "
                f"a sequence of {len(children)}, or a dict with keys among {list(children)}; "
                f"got {spec!r}"
            )
        for key, child in children.items():
            self._read(spec.get(key), child, child_path(path, key))

    def _read_axes(self, spec: Any, path: str) -> None:
        shape = self._arrays[path].shape
        if isinstance(spec, Sequence) and not isinstance(spec, str):
            spec = dict(enumerate(spec))
        if not isinstance(spec, Mapping) or not all(
            a in range(-len(shape), len(shape)) for a in spec
        ):
            raise InputError(
                f"dynamic_shapes for '{path}' must map axes of its shape {list(shape)} to names; "
                f"got {spec!r}"
            )
        for axis, dim in spec.items():
            if symbol := self._name(dim, f"{path}_{axis % len(shape)}"):
                self.axes.setdefault(path, {})[axis % len(shape)] = symbol
                if self._examples.setdefault(symbol, shape[axis]) != shape[axis]:
                    raise InputError(
                        f"dynamic_shapes names two sizes '{symbol}', which are "
                        f"{self._examples[symbol]} and {shape[axis]} in the inputs"
                    )

    def _name(self, dim: Any, default: str) -> str | None:
        hint = dim.type.name if isinstance(dim, type(torch.export.Dim.AUTO)) else None
        if dim is None or isinstance(dim, int) or hint == "STATIC":
            return None
        symbol = getattr(dim, "__name__", dim)
        # A derived size, such as `2 * Dim("n")`, gets a symbol of its own, as `Dim.AUTO` does.
        if hint or hasattr(dim, "root"):
            symbol = _to_symbol(default)
        if not isinstance(symbol, str) or not (symbol.isascii() and symbol.isidentifier()):
            raise InputError(
                f"a dynamic size needs an identifier or a Dim as its name, got {dim!r}"
            )
        if hint == "AUTO":
            self.optional.add(symbol)
        if not isinstance(dim, str):
            self._bounds[symbol] = dim.min, dim.max
        return symbol

    def free(self, path: str, axis: int, symbol: str) -> None:
        self.axes.setdefault(path, {})[axis] = symbol

    def fix(self, symbol: str) -> None:
        """Keeps the example's size for `symbol`."""
        self.optional.discard(symbol)
        self._bounds.pop(symbol, None)
        for path, axes in self.axes.items():
            self.axes[path] = {axis: name for axis, name in axes.items() if name != symbol}

    @contextlib.contextmanager
    def fixing(self, symbols: Iterable[str]) -> Iterator[None]:
        """Makes `symbols` static within the context, and restores all sizes afterwards."""
        saved = dict(self.axes), set(self.optional), dict(self._bounds)
        for symbol in symbols:
            self.fix(symbol)
        try:
            yield
        finally:
            self.axes, self.optional, self._bounds = saved

    def list_ranges(self) -> list[SizeRange]:
        ranges = []
        for symbol, example in self.get_values().items():
            limits = self._bounds.get(symbol, (None, None))
            least, most = (x if isinstance(x, int) else None for x in limits)
            ranges.append(SizeRange(symbol, least, most, example))
        return ranges

    def get_values(self) -> dict[str, int]:
        """The size that each symbol has in the example."""
        return {
            symbol: self._arrays[path].shape[axis]
            for path, axes in self.axes.items()
            for axis, symbol in axes.items()
        }
