"""Leaves operators to PyTorch, which the compiled model then calls as it runs.

A `braze::call_out` fills one tensor of a known shape. So an operator takes several: one that
runs it and gives the sizes of its results, and one to fetch each result.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import torch

from braze._run.conversion import Array, to_torch
from braze._torch.builder import Builder, Value, list_written, tensor_type
from braze._torch.compat import tree_flatten, tree_leaves
from braze._torch.record.terms import Refusal
from braze._torch.resolve.calls import Request, Unknown
from braze._torch.resolve.fake_tensors import FakeOperands
from braze.errors import ExecutionError

_FETCH = -1
# Each dynamic size gets this value when an operator has to be run to learn its results' types.
_TRIAL_SIZE = 4
_NUMBERS = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}
_NUMBERS |= {int: torch.int64, float: torch.float64, bool: torch.bool}  # type: ignore[dict-item]


def _is_complex(unknown: Unknown) -> bool:
    return str(unknown.get("tensor")).startswith("complex")


def _run(call: Request, make: Callable[[Unknown], Any]) -> list[Any]:
    """The results, and then the operands that the call writes."""
    args, kwargs = call.bind(make)
    operands = [*args, *kwargs.values()]
    results = call.list_results(call.op(*args, **kwargs))
    return [*results, *(operands[i] for i in list_written(call.schema))]


def _to_dense(leaf: Any) -> torch.Tensor:
    if type(leaf) in _NUMBERS:
        return torch.full((), leaf, dtype=_NUMBERS[type(leaf)])
    if not isinstance(leaf, torch.Tensor) or leaf.layout != torch.strided:
        raise Refusal("it gives something other than dense tensors and numbers")
    dense = torch.view_as_real(leaf.resolve_conj()) if leaf.is_complex() else leaf
    if not tensor_type((), dense.dtype):
        raise Refusal(f"it gives a {str(leaf.dtype).removeprefix('torch.')} tensor")
    return dense


def _list_dense(outputs: list[Any]) -> list[torch.Tensor]:
    return [_to_dense(leaf) for leaf in tree_leaves(outputs) if leaf is not None]


def _try_out(call: Request) -> tuple[list[Any], list[list[Any]]]:
    """Outputs for made-up operands, and their shapes with None for what seems to vary."""

    def run(fill: Callable[..., torch.Tensor]) -> list[Any]:
        def make(unknown: Unknown) -> Any:
            if "tensor" not in unknown:
                return 1.0 if unknown.get("number") == "float64" else _TRIAL_SIZE
            shape = [size if isinstance(size, int) else _TRIAL_SIZE for size in unknown["shape"]]
            return fill(shape).to(getattr(torch, unknown["tensor"]))

        return _run(call, make)

    with torch.random.fork_rng(devices=[]):
        trials = run(torch.rand), run(lambda shape: torch.rand(shape).round())
    sizes = (size for unknown in call.list_unknowns() for size in unknown.get("shape", [None]))
    is_fixed = all(isinstance(size, int) for size in sizes)
    return trials[0], [
        [a if is_fixed and a == b else None for a, b in zip(one.shape, other.shape, strict=True)]
        for one, other in zip(*map(_list_dense, trials), strict=True)
    ]


def _predict(call: Request, fakes: FakeOperands) -> tuple[list[Any], list[list[Any]]]:
    """Fake outputs, and their shapes with None for what depends on data."""

    with fakes.faking():
        made = iter([fakes.make(unknown) for unknown in call.list_unknowns()])
        try:
            outputs = _run(call, lambda _: next(made))
            return outputs, [
                [fakes.translate(size) for size in x.shape] for x in _list_dense(outputs)
            ]
        except Refusal:
            raise
        except Exception:  # It has no fake implementation, or one that needs real sizes.
            pass
    return _try_out(call)


def _write_results(
    builder: Builder, outputs: list[Any], shapes: list[list[Any]], sizes: Value
) -> list[Any]:
    """Fetches each output; `sizes` holds the sizes of all."""
    position, remaining = 0, iter(shapes)

    def fetch(leaf: Any) -> Any:
        nonlocal position
        if leaf is None:
            return None
        shape = []
        for size in next(remaining):
            if size is None:
                size = builder.call("braze::count", builder.call("select", sizes, 0, position))
            shape.append(size)
            position += 1
        is_tensor = isinstance(leaf, torch.Tensor)
        dtype = leaf.dtype.to_real() if is_tensor else _NUMBERS[type(leaf)]
        dense = builder.call("braze::call_out", "", _FETCH, [], shape, dtype)
        if not is_tensor:
            return builder.call("item", dense)
        return builder.call("view_as_complex", dense) if leaf.is_complex() else dense

    leaves, tree = tree_flatten(outputs)
    return list(tree.unflatten([fetch(leaf) for leaf in leaves]))


def _list_tensors_by_operand(call: Request, parameters: list[Value]) -> list[list[Value]]:
    remaining = iter(parameters)
    pairs = (zip(call.list_unknowns(each), remaining, strict=False) for each in call.operands)
    return [[value for unknown, value in own if "tensor" in unknown] for own in pairs]


def _tie_to_operands(call: Request, fakes: FakeOperands, values: list[Any]) -> list[Any]:
    """PyTorch has worked on copies. This stores what it wrote, and marks the views it gave."""
    schema, builder = call.schema, fakes.builder
    tensors = _list_tensors_by_operand(call, fakes.parameters)
    results, updates = values[: len(schema.returns)], values[len(schema.returns) :]
    written = {}
    for i, update in zip(list_written(call.schema), updates, strict=True):
        if isinstance(call.operands[i], dict) and "class" in call.operands[i]:
            raise Refusal(f"it writes to a {call.operands[i]['class']}")
        for target, value in zip(tensors[i], tree_leaves(update), strict=False):
            builder.call_all("braze::store", [value, target], 1, [1])
            written[frozenset(schema.arguments[i].alias_info.before_set)] = target

    for i, alias in enumerate(each.alias_info for each in schema.returns):
        if alias and alias.is_write:
            results[i] = written[frozenset(alias.before_set)]
        elif alias:
            for view in tree_leaves(results[i]):
                builder.call("braze::may_alias", view, tensors[0][0])
    return results


class Fallbacks:
    """The calls that one compiled model leaves to PyTorch."""

    def __init__(self) -> None:
        self._calls: list[Request] = []
        self._pending = threading.local()

    def write(self, call: Request, _: object) -> str:
        fakes, schema = FakeOperands(), call.schema
        builder = fakes.builder
        outputs, shapes = _predict(call, fakes)
        count = [sum(map(len, shapes))]
        inputs = [
            builder.call("view_as_real", value) if _is_complex(unknown) else value
            for unknown, value in zip(call.list_unknowns(), fakes.parameters, strict=True)
        ]
        operands = [schema.name, len(self._calls), inputs, count, torch.int64]
        sizes = builder.call("braze::call_out", *operands)
        values = _write_results(builder, outputs, shapes, sizes)
        results = _tie_to_operands(call, fakes, values)
        self._calls.append(call)
        return builder.finish("fallback", results)

    def answer(self, key: int, arrays: list[Array]) -> None:
        """Fills the last of `arrays`, which are valid only until this returns."""
        *inputs, target = map(to_torch, arrays)
        if key == _FETCH:
            result = self._pending.results.pop(0)
        else:
            self._pending.name = name = self._calls[key].schema.name
            remaining = iter(inputs)

            def make(unknown: Unknown) -> Any:
                if _is_complex(unknown):
                    return torch.view_as_complex(next(remaining).clone())
                return next(remaining).clone() if "tensor" in unknown else next(remaining).item()

            try:
                with torch.no_grad():
                    self._pending.results = _list_dense(_run(self._calls[key], make))
            except Exception as error:
                raise ExecutionError(f"{name} failed in PyTorch: {error}") from error
            sizes = [size for each in self._pending.results for size in each.shape]
            result = torch.tensor(sizes, dtype=torch.int64)
        if (result.shape, result.dtype) != (target.shape, target.dtype):
            raise ExecutionError(
                f"{self._pending.name} gave a result of another shape or dtype than when "
                "compiling; describe its results with torch.library.register_fake"
            )
        target.copy_(result)
