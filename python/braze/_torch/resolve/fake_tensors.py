"""Asks PyTorch for the types of an operator's results, by running it on fake tensors."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from braze._torch import compat
from braze._torch.builder import Builder, Value
from braze._torch.fx.size_expressions import SizeExpressions
from braze._torch.resolve.calls import Unknown


class FakeOperands:
    """Makes a fake tensor or a symbolic number for each parameter of an aten function.

    A size that varies is *unbacked*: PyTorch knows no value for it, and so cannot assume one.
    """

    def __init__(self) -> None:
        self.builder = Builder()
        self.parameters: list[Value] = []
        self._expressions = SizeExpressions(self.builder)
        self._sizes: dict[str, Any] = {}
        self._mode = compat.make_fake_mode()

    @contextlib.contextmanager
    def faking(self) -> Iterator[None]:
        with self._mode, self._mode.shape_env.ignore_fresh_unbacked_symbols():
            yield

    def _make_size(self, text: int | str, *, is_count: bool = True) -> Any:
        if isinstance(text, str) and text not in self._sizes:
            self._sizes[text] = self._mode.shape_env.create_unbacked_symint()
            if is_count:
                compat.assume(self._sizes[text] >= 0)
        return self._sizes[text] if isinstance(text, str) else text

    def _bind(self, number: Any, value: Value) -> None:
        if isinstance(number, torch.SymInt) and number.node.expr.is_Symbol:
            self._expressions.symbols.setdefault(str(number.node.expr), value)

    def make(self, unknown: Unknown) -> Any:
        """Makes the next parameter's fake value. Call this within `faking`."""
        self.parameters.append(parameter := self.builder.parameter())
        if "tensor" in unknown:
            shape = [self._make_size(size) for size in unknown["shape"]]
            for axis, size in enumerate(shape):
                self._bind(size, self.builder.call("size", parameter, axis))
            return torch.empty(shape, dtype=getattr(torch, unknown["tensor"]))
        if "number" in unknown:
            made = torch.empty((), dtype=getattr(torch, unknown["number"])).item()
        else:
            made = self._make_size(*unknown.values(), is_count="size" in unknown)
        self._bind(made, parameter)
        return made

    def translate(self, size: Any) -> Any:
        """What the builder takes for a size. None if it depends on data."""
        try:
            return size if type(size) is int else self._expressions.parse(str(size.node.expr))
        except KeyError:
            return None
