"""Translates FX graphs of ATen's operators to the aten dialect."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import torch

from braze._torch import compat
from braze._torch.builder import Builder, Value
from braze.errors import CaptureError

# Python's arithmetic on sizes, as TorchScript names it.
_ON_NUMBERS: dict[Any, str] = {
    **{
        getattr(operator, name): name
        for name in ("add", "sub", "mul", "floordiv", "neg", "abs", "pow")
    },
    **{getattr(operator, name): name for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    operator.truediv: "div",
    operator.mod: "remainder",
    operator.and_: "__and__",
    operator.or_: "__or__",
    operator.not_: "__not__",
    operator.getitem: "__getitem__",
    math.floor: "floor.float",
    math.ceil: "ceil.float",
    math.trunc: "Int",
    torch.sym_float: "Float",
    torch.sym_int: "Int",
    torch.sym_ite: "where",
    torch.sym_max: "maximum",
    torch.sym_min: "minimum",
    torch.sym_not: "__not__",
    operator.xor: "__xor__",
    math.pow: "pow",
    float: "Float",
    int: "Int",
    max: "maximum",
    min: "minimum",
    abs: "abs",
}


def _round(call: Any, number: Any, digits: Any = None) -> Any:
    if digits is None:
        return call("Int", call("round", call("Float", number)))
    return call("python::round", number, digits)


def _add_up(call: Any, *terms: Any) -> Any:
    each = terms[0] if isinstance(terms[0], (list, tuple)) else terms
    return functools.reduce(functools.partial(call, "add"), each, 0)


def _shift(callee: str, call: Any, number: Any, count: Any) -> Any:
    return call(callee, number, call("Int", call("pow", 2, count)))


# Each takes a function that writes a call, and then the operands.
_COMPOUND_ON_NUMBERS: dict[Any, Callable[..., Any]] = {
    torch.sym_sum: _add_up,
    round: _round,
    operator.pos: lambda *operands: operands[1],
    operator.lshift: functools.partial(_shift, "mul"),
    operator.rshift: functools.partial(_shift, "floordiv"),
}
# These operators only tell PyTorch's compiler what Braze knows or checks by itself.
_HINTS = {"aten::_assert_tensor_metadata", "aten::sym_constrain_range_for_size"}
_FOLDER = str(Path(__file__).parent)


def _expect_sound(node: torch.fx.Node) -> None:
    if node.target is torch.ops.aten.masked_select.default:
        source, mask = (list(map(str, x.meta["val"].shape)) for x in cast(Any, node.args))
        pairs = itertools.zip_longest(source[::-1], mask[::-1], fillvalue="1")
        if any(own == "1" != other for own, other in pairs):
            raise CaptureError(
                "exporting failed: PyTorch takes too low a bound for masked_select where the mask "
                "is the larger; expand the tensor first"
            )


def moves(node: torch.fx.Node) -> bool:
    """Whether it is a `to` that changes the device, and so copies."""
    if getattr(node.target, "overloadpacket", None) is not torch.ops.aten.to:
        return False
    old, new = (getattr(x.meta.get("val"), "device", None) for x in cast(Any, (node.args[0], node)))
    return bool(old != new)


def _factorizes_transpose(node: torch.fx.Node) -> bool:
    if node.target not in compat.DETERMINANTS:
        return False
    return bool(cast(Any, node.args[0]).meta["val"].is_contiguous())


class GraphTranslator:
    def __init__(self, writer: Builder, prefix: str) -> None:
        """`prefix` is the path of the user's own module in the exported one."""
        self._writer, self._prefix = writer, prefix
        self.has_loops = False

    def run(
        self,
        module: torch.fx.GraphModule,
        arguments: Sequence[Any],
        wanted: Sequence[torch.fx.Node] | None = None,
    ) -> list[Any]:
        """Inlines the graph, and returns its outputs, or else the `wanted` nodes' values."""
        values: dict[torch.fx.Node, Any] = {}
        remaining = iter(arguments)
        for node in module.graph.nodes:
            args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "placeholder":
                values[node] = next(remaining)
            elif node.op == "get_attr":
                values[node] = operator.attrgetter(node.target)(module)
            elif node.op == "output" and wanted is not None:
                return [values[each] for each in wanted]
            elif node.op == "output":
                return list(args[0]) if isinstance(args[0], (tuple, list)) else [args[0]]
            else:
                self._locate(node)
                _expect_sound(node)
                if _factorizes_transpose(node):
                    args = (self._writer.call("transpose.int", args[0], -1, -2),)
                values[node] = self._call(node.target, args, kwargs)
                if moves(node):
                    values[node] = self._writer.call("clone", values[node], None)
        return []

    def _locate(self, node: torch.fx.Node) -> None:
        frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
        stack = [(file, int(line)) for file, line in frames[::-1] if not file.startswith(_FOLDER)]
        paths = [path for path, _ in (node.meta.get("nn_module_stack") or {}).values()]
        path = paths[-1].removeprefix(self._prefix).lstrip(".") if paths else ""
        if stack or path:
            self._writer.locate(stack, path)

    def _call(self, target: Any, args: Any, kwargs: Any) -> Any:
        if target is operator.getitem and isinstance(args[0], list):
            return args[0][args[1]]
        if name := _ON_NUMBERS.get(target):
            return self._writer.call(name, *args)
        if compute := _COMPOUND_ON_NUMBERS.get(target):
            return compute(self._writer.call, *args)
        if name := compat.name_math_function(target):
            return self._writer.call(name, self._writer.call("Float", *args))
        if schema := compat.find_schema(target):
            if schema.name in _HINTS:
                return None
            results = self._writer.call_operator(schema, args, kwargs)
            return results[0] if len(results) == 1 else results
        name = getattr(target, "__name__", str(target))
        if name == "cond":
            return self._cond(*args)
        if name == "while_loop":
            return self._while_loop(*args)
        if name == "wrap_with_set_grad_enabled":
            return self.run(args[1], args[2:])
        if name == "wrap_with_autocast" and not args[2]:
            return self.run(args[4], args[5:])
        return self._writer.call(f"python::{name}", *args)

    def _cond(self, test: Any, if_true: Any, if_false: Any, operands: Any) -> list[Value]:
        outputs = if_true.graph.output_node().args[0]
        count = len(outputs) if isinstance(outputs, (tuple, list)) else 1
        condition = self._writer.call("Bool", test)
        with self._writer.regions(f"aten.if {condition.name}", count) as results:
            for keyword, branch in (("", if_true), ("else", if_false)):
                with self._writer.region(keyword):
                    self._writer.end_region(self.run(branch, operands))
        return results

    def _while_loop(self, test: Any, body: Any, inits: Any, others: Any) -> list[Value]:
        writer, self.has_loops = self._writer, True

        def proceeds(carried: Sequence[Any]) -> Value:
            return writer.call("Bool", *self.run(test, [*carried, *others]))

        limit, first = writer.materialize(2**63 - 1), proceeds(inits)
        head = f"aten.loop {limit.name} while {first.name}({writer.operands(inits)})"
        with (
            writer.regions(head, len(inits)) as results,
            writer.region("", len(inits) + 1) as block,
        ):
            carried = self.run(body, [*block[1:], *others])
            writer.end_region([proceeds(carried), *carried])
        return results
