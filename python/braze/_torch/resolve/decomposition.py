"""Writes an operator in terms of others, as PyTorch or the user defines it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from braze import _compiler
from braze._compiler import Role
from braze._torch import compat
from braze._torch.builder import Builder, Call, bind_operator
from braze._torch.locations import Locator, Site
from braze._torch.record import emission
from braze._torch.record.arithmetic import Number, Origin
from braze._torch.record.decisions import Plan
from braze._torch.record.exploration import Run, Tree
from braze._torch.record.operands import map_operands, to_symbolic
from braze._torch.record.recorder import Recorder
from braze._torch.record.tensors import RecordedTensor, TensorValue
from braze._torch.record.terms import Input, Refusal, TermTable
from braze._torch.resolve import decomposition_tables
from braze._torch.resolve.calls import Request, Unknown

aten = compat.aten
Way = Callable[[Request, _compiler.Resolver], str]
"""Writes the function that stands in for a call, or raises."""

# A constant is written out element by element.
_MOST_CONSTANT_ELEMENTS = 1024
_NUMBERS = {"bool": bool, "int64": int, "float64": float}
_NEEDS = "its decomposition needs"


class Unsupported(Refusal):
    """A decomposition calls an operator that cannot be compiled."""


class _Nowhere(Locator):
    """Gives empty sites, since the compiler blames the call that is being decomposed."""

    def locate(self) -> Site:
        return Site()


class _DecompositionRecorder(Recorder):
    """Records without an example or any decision, so that the result holds for every call."""

    def __init__(self, resolver: _compiler.Resolver) -> None:
        super().__init__(TermTable(), Plan(sizes=None), resolver, _Nowhere(None, None))
        self._parameters: list[Input] = []
        self._constants: dict[int, tuple[Tensor, TensorValue]] = {}

    def add_parameter(self, unknown: Unknown) -> Any:
        term = self.terms.get_input(len(self._parameters), None)
        self._parameters.append(term)
        if not (name := unknown.get("tensor") or unknown.get("number")):
            return to_symbolic(self.get_size(self.parse_size(*unknown.values())))
        shape, dtype = list(map(self.parse_size, unknown.get("shape", ()))), getattr(torch, name)
        value = self.add_tensor(term, shape, dtype, Role.operand, Origin.DATA)
        if "tensor" in unknown:
            return self.wrap(value, dtype)
        handle = self.evaluator.call("item", [value.handle], [], 1).results[0].handle
        return to_symbolic(Number(self, _NUMBERS[name], term, Origin.DATA, term, handle=handle))

    def adopt(self, tensor: Tensor) -> TensorValue:
        if id(tensor) not in self._constants:
            if type(tensor) is RecordedTensor or tensor.numel() > _MOST_CONSTANT_ELEMENTS:
                self.refuse("it uses a tensor that is neither an operand nor a small constant")
            with compat.without_modes():
                flat = self.record_rule(
                    "tensor", tensor.flatten().tolist(), tensor.dtype, None, False
                )
                value = self.record_rule("view", flat, list(tensor.shape)).recorded
            self._constants[id(tensor)] = tensor, value
        return self._constants[id(tensor)][1]

    def _record_strided(self, source: Tensor, shape: Any, strides: Any, offset: Any = None) -> Any:
        """Records `as_strided` against the recorded strides, since the real tensor's may differ."""
        order = list(range(source.dim()))
        if not source.is_contiguous():
            order.sort(key=lambda axis: -source.stride()[axis])
        memory = self.record_rule("permute", source, order)
        if not memory.is_contiguous():
            self.refuse("it depends on the layout of memory that has gaps")
        memory = self.record_rule("view", memory, [source.numel()])
        return self.record_rule("braze::strided", memory, shape, strides, offset or 0)

    def dispatch(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if op is aten.lift_fresh.default:
            op = aten.clone.default
        if compat.find_schema(op).name in ("aten::as_strided", "prims::as_strided"):
            return self._record_strided(*args, *kwargs.values())
        return self.record(op, args, kwargs)

    def record_without_rule(self, op: Any, args: Any, kwargs: Any, reason: str) -> Any:
        # Nested failures keep the innermost operator's reason, which is the most useful.
        name = compat.find_schema(op).name
        raise Unsupported(reason if reason.startswith(_NEEDS) else f"{_NEEDS} {name} ({reason})")

    def finish(self, results: list[Any]) -> str:
        terms = map_operands(lambda x: self.to_term(self.to_value(x)), results)
        self.append(Call("return", terms, 0))
        builder = Builder()
        inputs = {term: builder.parameter() for term in self._parameters}
        tree = Tree.of(Run(self.path, self.steps))
        return builder.finish("decomposition", emission.write_tree(builder, tree, inputs))


def _write(
    function: Callable[..., Any],
    request: Request,
    resolver: _compiler.Resolver,
    *,
    keeps_aliases: bool = False,
) -> str:
    recorder = _DecompositionRecorder(resolver)
    args, kwargs = request.bind(recorder.add_parameter)
    in_python = (
        compat.with_python_composites() if recorder.given_symbols else contextlib.nullcontext()
    )
    with in_python, compat.below_autograd(), recorder.recording():
        results = request.list_results(function(*args, **kwargs))
        # A decomposition may return its operand where the operator's own kernel would copy it.
        copy = functools.partial(recorder.record_rule, "braze::copy")
        for i, declared in enumerate(request.schema.returns):
            if not keeps_aliases and not declared.alias_info:
                results[i] = compat.tree_map_only(Tensor, copy, results[i])
        return recorder.finish(results)


def using(function: Callable[..., Any]) -> Way:
    return functools.partial(_write, function)


def _find_functional(op: Any) -> Any:
    """The overload that returns what `op` stores in its first or its `out` arguments."""

    def describe(overload: Any) -> list[tuple[str, str]]:
        parameters = compat.find_schema(overload).arguments
        return [(each.name, str(each.type)) for each in parameters if not each.is_out]

    namespace, name = compat.find_schema(op).name.split("::")
    packet: Any = getattr(getattr(torch.ops, namespace), name.removesuffix("_"), None)
    overloads = [getattr(packet, each) for each in packet.overloads()] if packet else []
    count = max(sum(each.is_out for each in compat.find_schema(op).arguments), 1)
    alike = (
        x
        for x in overloads
        if describe(x) == describe(op) and len(compat.find_schema(x).returns) == count
    )
    return next((x for x in alike if not compat.find_schema(x).is_mutable), None)


def _write_by_storing(functional: Any, request: Request, _: _compiler.Resolver) -> str:
    builder, parameters = Builder(), request.schema.arguments
    args, kwargs = request.bind(lambda _: builder.parameter())
    targets = [kwargs.pop(each.name) for each in parameters if each.is_out] or args[:1]
    results = builder.call_all(*bind_operator(compat.find_schema(functional), args, kwargs))
    converts = torch.Tag.pointwise in functional.tags or not parameters[-1].is_out
    for operands in zip(results, targets, strict=True):
        builder.call_all("braze::store" if converts else "braze::copy", operands, 1, [1])
    return builder.finish("decomposition", targets)


def list_ways(op: Any) -> list[Way]:
    ways: list[Way] = []
    if composite := decomposition_tables.find_composite(op):
        ways.append(functools.partial(_write, composite, keeps_aliases=True))
    stores = compat.find_schema(op).is_mutable and torch.Tag.inplace_view not in op.tags
    if stores and decomposition_tables.may_decompose(op) and (functional := _find_functional(op)):
        ways.append(functools.partial(_write_by_storing, functional))
    if reference := decomposition_tables.find_reference(op):
        ways.append(using(reference))
    return ways
