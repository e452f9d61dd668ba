"""Translates PyTorch's symbolic sizes, as text, to the aten dialect."""

from __future__ import annotations

import ast
import functools
from typing import Any

from braze._torch.builder import Builder, Value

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
    "Abs": "abs",
    "PowByNatural": "pow",
    "FloatPow": "pow",
    "IntTrueDiv": "div",
    "FloatTrueDiv": "div",
    "ToFloat": "Float",
    "TruncToInt": "Int",
    "FloorToInt": "floor.float",
    "CeilToInt": "ceil.float",
    "OpaqueUnaryFn_sqrt": "sqrt",
}


class SizeExpressions:
    def __init__(self, writer: Builder) -> None:
        self._writer = writer
        self.symbols: dict[str, Value] = {}
        self.tensors: dict[str, Value] = {}
        """The input tensors, by their paths."""

    def parse(self, text: str) -> Any:
        """Writes the expression's ops. Raises KeyError if some part of it has no translation."""
        try:
            return self._translate(ast.parse(text, mode="eval").body)
        except SyntaxError:
            raise KeyError(text) from None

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
                return self.symbols[name]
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
                return self._writer.call("size", self.tensors[_path_of(source)], axis)
        raise KeyError(node)


def _path_of(node: ast.expr) -> str:
    """`batch.mask` for `L['batch']['mask']`."""
    match node:
        case ast.Subscript(ast.Name(), ast.Constant(key)):
            return str(key)
        case ast.Subscript(outer, ast.Constant(key)) | ast.Attribute(outer, key):
            return f"{_path_of(outer)}.{key!s}"
    raise KeyError(node)
