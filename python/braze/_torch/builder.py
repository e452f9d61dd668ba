"""Writes a function of the aten dialect as text."""

from __future__ import annotations

import contextlib
import functools
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from braze._compiler import Size

# A dtype's name in MLIR, and its code in PyTorch.
_DTYPES = {
    torch.uint8: ("ui8", 0),
    torch.int8: ("i8", 1),
    torch.int16: ("i16", 2),
    torch.int32: ("i32", 3),
    torch.int64: ("i64", 4),
    torch.float16: ("f16", 5),
    torch.bfloat16: ("bf16", 15),
    torch.float32: ("f32", 6),
    torch.float64: ("f64", 7),
    torch.complex64: ("complex<f32>", 9),
    torch.complex128: ("complex<f64>", 10),
    torch.bool: ("i1", 11),
}
CODES: dict[Any, int] = {
    torch.strided: 0,
    torch.sparse_coo: 1,
    torch.sparse_csr: 2,
    torch.contiguous_format: 0,
    torch.preserve_format: 1,
    torch.channels_last: 2,
    torch.channels_last_3d: 3,
    torch.complex32: 8,
    torch.qint8: 12,
    torch.quint8: 13,
    torch.qint32: 14,
    **{dtype: code for dtype, (_, code) in _DTYPES.items()},
}


@dataclass(frozen=True)
class Value:
    name: str


class Call(NamedTuple):
    """The parts of an `aten.call`."""

    callee: str
    operands: Sequence[Any]
    count: int = 1  # type: ignore[assignment]
    """The number of its results."""
    writes: Sequence[int] = ()


@dataclass(frozen=True)
class Opaque:
    """Stands for a value that the aten dialect cannot hold."""

    description: str


def list_written(schema: Any) -> list[int]:
    """The positions of the parameters that the operator writes to."""
    return [i for i, x in enumerate(schema.arguments) if x.alias_info and x.alias_info.is_write]


def bind_operator(schema: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Call:
    """Makes a `Call` with one operand for each of the schema's parameters, defaults included."""
    parameters = schema.arguments
    operands = [*args, *(kwargs.get(x.name, x.default_value) for x in parameters[len(args) :])]
    callee = f"{schema.name.removeprefix('aten::')}.{schema.overload_name}".rstrip(".")
    return Call(callee, operands, len(schema.returns), list_written(schema))


def to_constant(value: Any) -> bool | int | float | complex | str | Opaque | None:
    """Converts to a constant of the aten dialect: dtypes become integers, and devices strings."""
    if isinstance(value, (torch.dtype, torch.layout, torch.memory_format)):
        return CODES.get(value, -1)
    if isinstance(value, torch.device):
        return str(value)
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        return Opaque("an integer of over 64 bits")
    if value is None or isinstance(value, (int, float, complex, str, Opaque)):
        return value
    return Opaque(f"a value of type {type(value).__name__}")


@functools.lru_cache(maxsize=1024)
def quote(text: str) -> str:
    data = text.encode(errors="replace")
    return (
        '"'
        + "".join(chr(b) if 31 < b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in data)
        + '"'
    )


def spell_dtype(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def tensor_type(shape: Iterable[Any], dtype: torch.dtype) -> str | None:
    """None for a dtype that Braze lacks."""
    if dtype not in _DTYPES:
        return None
    return f"!prim.tensor<[{', '.join(map(str, shape))}], {_DTYPES[dtype][0]}>"


class Builder:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._arguments: list[str] = []
        self._locations: dict[str, str] = {}
        self._aliases: dict[str, str] = {}
        self._location = "loc(unknown)"
        self._count = 0
        self.constants: dict[str, torch.Tensor] = {}
        """The tensors that `materialize` has made weights of."""

    def locate(self, stack: Sequence[tuple[str, int]], module: str) -> None:
        """Sets the location of the ops that follow; the stack starts innermost."""
        text = "unknown"
        for i, (file, line) in enumerate(reversed(stack)):
            frame = f"{quote(file)}:{line}:0"
            text = f"callsite({frame} at {text})" if i else frame
        text = f"{quote(module)}({text})" if module else text
        self._location = f"loc({self._locations.setdefault(text, f'#loc{len(self._locations)}')})"

    def new_values(self, count: int) -> list[Value]:
        self._count += count
        return [Value(f"%v{self._count - i}") for i in range(count, 0, -1)]

    def _start(self, text: str, results: Sequence[Value]) -> str:
        return f"{', '.join(v.name for v in results)} = {text}" if results else text

    def emit(self, text: str, count: int = 1) -> list[Value]:
        results = self.new_values(count)
        self._lines.append(f"{self._start(text, results)} {self._location}")
        return results

    def operands(self, values: Iterable[Any]) -> str:
        return ", ".join(self.materialize(value).name for value in values)

    def materialize(self, value: Any) -> Value:
        """A Value for a Value, a Python constant, or a list of either."""
        if isinstance(value, Value):
            return value
        if isinstance(value, (list, tuple)):
            return self.emit(f"aten.list[{self.operands(value)}]")[0]
        if isinstance(value, torch.Tensor) and tensor_type((), value.dtype):
            name = f"constant{len(self.constants)}"
            self.constants[name] = value
            return self.weight(name, value, is_frozen=True)
        if isinstance(value, Size):
            return self.emit(f"aten.size <{value.to_mlir(self._aliases)}>")[0]
        # A program has one device, which it knows as the CPU.
        is_gpu = isinstance(value, torch.device) and value.type == "cuda"
        constant = "cpu" if is_gpu else to_constant(value)
        if isinstance(constant, Opaque):
            return self.opaque(constant.description)
        if isinstance(constant, complex):
            return self.call("Complex", constant.real, constant.imag)
        if isinstance(constant, float):
            literal = f"0x{struct.pack('>d', constant).hex()} : f64"
        elif isinstance(constant, str):
            literal = quote(constant)
        else:
            literal = "unit" if constant is None else str(constant).lower()
        return self.emit(f"aten.constant {literal}")[0]

    def opaque(self, description: str) -> Value:
        return self.emit(f"aten.opaque {quote(description)}")[0]

    def call_all(
        self, callee: str, arguments: Iterable[Any], count: int, writes: Sequence[int] = ()
    ) -> list[Value]:
        text = f"aten.call {quote(callee)}({self.operands(arguments)})"
        return self.emit(f"{text}{f' writes {list(writes)}' if writes else ''} -> {count}", count)

    def call(self, callee: str, *arguments: Any) -> Value:
        return self.call_all(callee, arguments, 1)[0]

    def call_operator(self, schema: Any, args: Any, kwargs: Any) -> list[Value]:
        return self.call_all(*bind_operator(schema, args, kwargs))

    def guard(self, condition: Any, message: str) -> None:
        self.emit(f"aten.guard {self.operands([condition])}, {quote(message)}", 0)

    def parameter(self) -> Value:
        """An argument that is any Python value, for a function that stands in for a call."""
        (parameter,) = self.new_values(1)
        self._arguments.append(f"{parameter.name}: !aten.value")
        return parameter

    def argument(self, name: str, mlir_type: str) -> Value:
        (argument,) = self.new_values(1)
        self._arguments.append(f"{argument.name}: {mlir_type} {{prim.name = {quote(name)}}}")
        return self.emit(f"aten.tensor {argument.name} : {mlir_type}")[0]

    def weight(self, name: str, tensor: torch.Tensor, *, is_frozen: bool) -> Value:
        mlir_type = tensor_type(tensor.shape, tensor.dtype)
        (weight,) = self.emit(f"prim.weight {quote(name)} : {mlir_type}")
        flags = ["frozen"] * is_frozen + ["strided"] * (not tensor.is_contiguous())
        return self.emit(f"aten.tensor {weight.name} : {mlir_type} {{{', '.join(flags)}}}")[0]

    @contextlib.contextmanager
    def regions(self, text: str, count: int) -> Iterator[list[Value]]:
        """Opens an op with regions. The `with` block writes each of them through `region`."""
        results, location = self.new_values(count), self._location
        self._lines.append(f"{self._start(text, results)} -> {count}")
        yield results
        self._lines.append(location)

    @contextlib.contextmanager
    def region(self, keyword: str = "", count: int = 0) -> Iterator[list[Value]]:
        arguments = self.new_values(count)
        listed = ", ".join(f"{argument.name}: !aten.value" for argument in arguments)
        self._lines.append(f"{keyword} {{" + (f" ^bb0({listed}):" if count else ""))
        yield arguments
        self._lines.append("}")

    def end_region(self, values: Iterable[Any]) -> None:
        self.emit(f"aten.yield {self.operands(values)}", 0)

    def finish(self, name: str, results: Iterable[Any]) -> str:
        (result,) = self.emit(f"aten.tuple({self.operands(results)})")
        default = spell_dtype(torch.get_default_dtype())
        note = "" if default == "float32" else f' attributes {{aten.default_dtype = "{default}"}}'
        return "\n".join([
            *(f"{alias} = loc({text})" for text, alias in self._locations.items()),
            *(f"{alias} = {text}" for alias, text in self._aliases.items()),
            f"func.func @{quote(name)}({', '.join(self._arguments)}) -> !aten.value{note} {{",
            *self._lines,
            f"return {result.name} : !aten.value {self._location}",
            "}",
        ])  # fmt: skip
