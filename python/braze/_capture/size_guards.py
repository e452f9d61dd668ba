"""Checks, in the compiled model, what `torch.export` assumed of its inputs' sizes."""

from __future__ import annotations

import ast
import functools
from typing import Any

import torch

from braze._capture.aten_writer import AtenWriter, Value
from braze.errors import CaptureError

# Python's operators and SymPy's functions, as TorchScript names them.
_OPERATORS = {
    "Add": "add",
    "Sub": "sub",
    "Mult": "mul",
    "Div": "div",
    "Pow": "pow",
    "USub": "neg",
    "FloorDiv": "floordiv",
    "CleanDiv": "floordiv",
    "Mod": "remainder",
    "PythonMod": "remainder",
    "Eq": "eq",
    "Ne": "ne",
    "NotEq": "ne",
    "Lt": "lt",
    "LtE": "le",
    "Gt": "gt",
    "GtE": "ge",
    "And": "__and__",
    "BitAnd": "__and__",
    "Or": "__or__",
    "BitOr": "__or__",
    "Not": "__not__",
    "Invert": "__not__",
    "Max": "maximum",
    "max": "maximum",
    "Min": "minimum",
    "min": "minimum",
}


class SizeGuards:
    def __init__(self, writer: AtenWriter) -> None:
        self._writer = writer
        self._symbols: dict[str, Value] = {}
        self._tensors: dict[str, Value] = {}
        self._equations: list[tuple[str, Value, str]] = []
        self._environment: Any = None

    def add_input(self, path: str, tensor: Value, recorded: torch.Tensor) -> None:
        """`recorded` is the input as the program saw it."""
        self._tensors[path] = tensor
        for axis, size in enumerate(recorded.shape):
            actual, text = self._writer.call("size", tensor, axis), str(size)
            if isinstance(size, torch.SymInt):
                self._environment = size.node.shape_env
            if text.isidentifier() and text not in self._symbols:
                self._symbols[text] = actual
            else:
                self._equations.append((f"{path}.size({axis})", actual, text))

    def emit(self, program: torch.export.ExportedProgram, *, admits_zero_and_one: bool) -> None:
        """Export reasons as if sizes were at least 2. PyTorch still lets its programs take less."""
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
        # A program that was saved has them only as text.
        for text in dict.fromkeys(conditions or getattr(program, "_guards_code", [])):
            self._guard(self._parse(text), text)

    def _guard(self, condition: Any, text: str) -> None:
        self._writer.guard(condition, f"the exported program needs {text}")

    def _parse(self, text: str) -> Any:
        try:
            return self._translate(ast.parse(text, mode="eval").body)
        except (SyntaxError, KeyError) as error:
            raise CaptureError(f"exporting failed: cannot check its assumption {text}") from error

    def _apply(self, name: str, operands: list[ast.expr]) -> Value:
        callee, values = _OPERATORS[name], [self._translate(operand) for operand in operands]
        if len(values) == 1:
            return self._writer.call(callee, values[0])
        return functools.reduce(functools.partial(self._writer.call, callee), values)  # type: ignore[no-any-return]

    def _translate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._symbols[name]
            case ast.UnaryOp(unary, operand):
                return self._apply(type(unary).__name__, [operand])
            case ast.BinOp(left, binary, right):
                return self._apply(type(binary).__name__, [left, right])
            case ast.BoolOp(logical, operands):
                return self._apply(type(logical).__name__, operands)
            case ast.Compare(left, [comparison], [right]):
                return self._apply(type(comparison).__name__, [left, right])
            case ast.Compare(left, [first, *others], [middle, *rest]):
                parts: Any = ast.Compare(left, [first], [middle]), ast.Compare(middle, others, rest)
                return self._apply("And", parts)
            case ast.Call(ast.Name(name), operands):
                return self._apply(name, operands)
            case ast.Subscript(ast.Call(ast.Attribute(source, "size")), ast.Constant(axis)):
                return self._writer.call("size", self._tensors[_path_of(source)], axis)
        raise KeyError(node)


def _path_of(node: ast.expr) -> str:
    """`batch.mask` for `L['batch']['mask']`."""
    match node:
        case ast.Subscript(ast.Name(), ast.Constant(key)):
            return str(key)
        case ast.Subscript(outer, ast.Constant(key)) | ast.Attribute(outer, key):
            return f"{_path_of(outer)}.{key!s}"
    raise KeyError(node)
