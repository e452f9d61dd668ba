"""Reads the ATen graphs that AOTAutograd makes for `torch.compile`."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from braze._compile.source import Source
from braze._torch import compat
from braze._torch.builder import Builder, Value, tensor_type
from braze._torch.fx.graphs import GraphTranslator
from braze._torch.gpu_tensors import find_gpu
from braze.errors import InputError

_NUMBERS = {torch.SymInt: ("integer", torch.int64), torch.SymFloat: ("real", torch.float64)}
_NUMBERS |= {int: _NUMBERS[torch.SymInt], float: _NUMBERS[torch.SymFloat]}  # type: ignore[dict-item]


def _is_view(node: Node) -> bool:
    source: Any = node.args[0] if node.target is operator.getitem else node
    return bool(getattr(source.target, "is_view", False))


def _find_order(tensor: Any) -> list[int]:
    """The axes from the outermost to the innermost, as in the example."""

    def get_stride(axis: int) -> int:
        stride: Any = tensor.stride(axis)
        return int((stride.node.hint or 2**62) if isinstance(stride, torch.SymInt) else stride)

    if tensor.layout != torch.strided:
        return list(range(tensor.dim()))
    return sorted(range(tensor.dim()), key=lambda axis: -get_stride(axis))


def _invert(order: list[int]) -> list[int]:
    return sorted(order, key=order.__getitem__)


def _simplify_restrides(graph: Graph) -> None:
    """Replaces an `as_strided` that changes only the strides of axes of size 1 with an alias.

    PyTorch marks a memory format in that way, and no element moves.
    """

    def describe(node: Any) -> str:
        x = node.meta["val"]
        strides = [step for size, step in zip(x.shape, x.stride(), strict=True) if str(size) != "1"]
        return str((x.shape, strides, x.storage_offset()))

    aten = torch.ops.aten
    for node in graph.find_nodes(op="call_function", target=aten.as_strided.default):
        if describe(node) == describe(node.args[0]):
            node.target, node.args, node.kwargs = aten.alias.default, node.args[:1], {}


def _is_generator_state(node: Node) -> bool:
    """Whether an input is flash attention's random state.

    That is a uint64 in PyTorch, but Braze's forward pass gives an int64.
    """
    is_unsigned = getattr(node.meta.get("val"), "dtype", None) == torch.uint64
    return is_unsigned and all(
        user.target is compat.FLASH_ATTENTION_GRADIENT for user in node.users
    )


def _write_arguments(writer: Builder, inputs: list[Node]) -> tuple[list[Any], dict[int, str]]:
    """A value for each of a graph's inputs, and the structure of those that a call must pass."""
    examples = [node.meta.get("val") for node in inputs]
    values: dict[int, Any] = {}
    passed: dict[int, str] = {}
    sizes: dict[str, Value] = {}
    # Tensors come first, since most numbers only repeat one of their sizes.
    for i, example in sorted(enumerate(examples), key=lambda x: not torch.is_tensor(x[1])):
        if isinstance(example, torch.Tensor):
            order = _find_order(example)
            texts = [str(example.shape[axis]) for axis in order]
            names = [t if t.isalnum() else f"d{i}_{axis}" for axis, t in enumerate(texts)]
            dtype = torch.int64 if _is_generator_state(inputs[i]) else example.dtype
            mlir_type = example.layout == torch.strided and tensor_type(names, dtype)
            if not mlir_type:
                raise InputError(f"an input is a {example.layout} tensor of {example.dtype}")
            values[i], passed[i] = writer.argument(f"input{i}", mlir_type), "tensor"
            for axis, text in enumerate(texts):
                if not text.isdigit() and text not in sizes:
                    sizes[text] = writer.call("size", values[i], axis)
            values[i] = writer.call("permute", values[i], _invert(order))
        elif str(example) in sizes or type(example) not in _NUMBERS:
            values[i] = sizes.get(str(example), example)
        else:
            passed[i], dtype = _NUMBERS[type(example)]
            number = writer.argument(f"input{i}", str(tensor_type((), dtype)))
            values[i] = writer.call("item", number)
    return [values[i] for i in range(len(examples))], passed


class SplitGraph:
    """A program, and the views of its results and inputs that the graph returns.

    PyTorch takes the views itself, since it goes on to rely on their strides and their aliasing.
    """

    def __init__(self, module: GraphModule) -> None:
        _simplify_restrides(module.graph)
        inputs, output = module.graph.find_nodes(op="placeholder"), module.graph.output_node()
        needed = {output}
        for node in reversed(module.graph.nodes):
            if node in needed and (node is output or _is_view(node)):
                needed.update(node.all_input_nodes)
        inner = [
            n for n in module.graph.nodes if n in needed and n.op not in ("placeholder", "output")
        ]
        computed = [node for node in inner if not _is_view(node)]

        writer, examples = Builder(), [node.meta.get("val") for node in inputs]
        arguments, passed = _write_arguments(writer, inputs)
        results = GraphTranslator(writer, "").run(module, arguments, computed)

        tail = Graph()
        copies = {node: tail.placeholder(node.name) for node in (*inputs, *computed)}
        kinds, usual = [], find_gpu(examples) or torch.device("cpu")
        for i, node in enumerate(computed):
            example = node.meta["val"]
            kinds.append("tensor" if isinstance(example, torch.Tensor) else "number")
            if kinds[-1] == "tensor" and (order := _find_order(example)) != sorted(order):
                results[i] = writer.call("permute", results[i], order)
                copies[node] = tail.call_method("permute", (copies[node], _invert(order)))
            if kinds[-1] == "tensor" and example.device != usual and not example.is_meta:
                copies[node] = tail.call_method("to", (copies[node], example.device))
        for node in (*filter(_is_view, inner), output):
            copies[node] = tail.node_copy(node, copies.__getitem__)

        head = Graph()
        given = [head.placeholder(node.name) for node in inputs]
        for i in (i for i, kind in passed.items() if kind == "tensor"):
            if (order := _find_order(examples[i])) != sorted(order):
                given[i] = head.call_method("permute", (given[i], order))
        head.output([given[i] for i in passed])

        self.start = GraphModule({}, head).forward
        """Maps the graph's inputs to the program's, whose axes are permuted into memory order."""
        self.finish = GraphModule({}, tail).forward
        """Maps the graph's inputs and the program's results to the graph's outputs."""
        names = [f"input{i}" for i in passed]
        self.program = Source(
            writer.finish("forward", results),
            "dynamo",
            writer.constants,
            {"dict": list(passed.values()), "keys": names, "positional": len(names)},
            {"tuple": kinds},
        )
