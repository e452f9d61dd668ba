"""Checks, in the compiled model, what `torch.export` assumed of its inputs' sizes."""

from __future__ import annotations

from typing import Any

import torch

from braze._torch import compat
from braze._torch.builder import Builder, Value
from braze._torch.fx.size_expressions import SizeExpressions
from braze.errors import CaptureError


class SizeGuards:
    def __init__(self, writer: Builder) -> None:
        self._writer = writer
        self._expressions = SizeExpressions(writer)
        self._symbols = self._expressions.symbols
        self._equations: list[tuple[str, Value, str]] = []
        self._environment: Any = None

    def add_input(self, path: str, tensor: Value, recorded: torch.Tensor) -> None:
        """`recorded` is the input as the program saw it."""
        self._expressions.tensors[path] = tensor
        for axis, size in enumerate(recorded.shape):
            actual, text = self._writer.call("size", tensor, axis), str(size)
            if isinstance(size, torch.SymInt):
                self._environment = size.node.shape_env
            if text.isidentifier() and text not in self._symbols:
                self._symbols[text] = actual
            else:
                self._equations.append((f"{path}.size({axis})", actual, text))

    def emit(self, program: torch.export.ExportedProgram, *, admits_zero_and_one: bool) -> None:
        """Writes a guard for each assumption that export has made.

        Export assumes that dynamic sizes are at least 2, but PyTorch lets its programs take less.
        `admits_zero_and_one` does likewise.
        """
        for name, actual, text in self._equations:
            self._guard(self._writer.call("eq", actual, self._parse(text)), f"{name} == {text}")
        for symbol, limits in program.range_constraints.items():
            if size := self._symbols.get(str(symbol)):
                low = int(limits.lower)
                if low > 2 or not admits_zero_and_one:
                    self._guard(self._writer.call("ge", size, low), f"a size of at least {low}")
                if limits.upper < 2**63:
                    high = int(limits.upper)
                    self._guard(self._writer.call("le", size, high), f"a size of at most {high}")
        recorded = self._environment.guards if self._environment else []
        conditions = [str(self._environment.replace(guard.expr)) for guard in recorded]
        # A program that was saved has its guards only as text.
        for text in dict.fromkeys(conditions or compat.list_saved_guards(program)):
            self._guard(self._parse(text), text)

    def _guard(self, condition: Any, text: str) -> None:
        self._writer.guard(condition, f"the exported program needs {text}")

    def _parse(self, text: str) -> Any:
        try:
            return self._expressions.parse(text)
        except KeyError as error:
            raise CaptureError(f"exporting failed: cannot check its assumption {text}") from error
