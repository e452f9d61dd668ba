"""Translates an `ExportedProgram` into MLIR."""

from __future__ import annotations

import dataclasses
from collections import Counter
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from braze._compile.source import Source, Weights
from braze._run import pytrees, sparse, state_dicts
from braze._run.containers import Rebuild
from braze._run.conversion import dtype_name
from braze._torch.builder import Builder, Value, tensor_type
from braze._torch.example import Example
from braze._torch.fx.graphs import GraphTranslator, moves
from braze._torch.fx.size_guards import SizeGuards
from braze._torch.gpu_tensors import find_gpu
from braze._torch.places import OffGpu, mark_results
from braze._torch.weight_sources import identify, is_dense
from braze.errors import InputError


def make_reference(program: ExportedProgram) -> torch.nn.Module:
    """The program as a module, in which a move still copies when all tensors are on the host."""
    module = program.module(check_guards=False)
    for node in list(filter(moves, module.graph.nodes)):
        with module.graph.inserting_after(node):
            copy = module.graph.call_function(torch.ops.aten.clone.default, (node,))
        node.replace_all_uses_with(copy, lambda user, copy=copy: user is not copy)
        module.recompile()
    return module


def _recorded_inputs(program: ExportedProgram) -> list[Any]:
    """The fake tensor or constant that export recorded for each leaf of the arguments."""
    nodes = program.graph.find_nodes(op="placeholder")
    return [
        node.meta.get("val")
        for node, spec in zip(nodes, program.graph_signature.input_specs, strict=True)
        if spec.kind == InputKind.USER_INPUT
    ]


def _match_inputs(program: ExportedProgram, example: Example) -> list[Any]:
    """For each leaf of the program's arguments, the number of a tensor or else a constant."""
    markers = [torch.tensor(i) for i in range(len(example.arrays))]
    args, kwargs = example.arguments_with(markers)
    spec = program.call_spec.in_spec
    keys = example.structure["keys"]
    given = example.name_arguments(args, kwargs)
    count = len(spec.unflatten([None] * spec.num_leaves)[0])
    try:
        return list(spec.flatten_up_to((
            tuple(given[key] for key in keys[:count]), {key: given[key] for key in keys[count:]}
        )))  # fmt: skip
    except ValueError as error:
        raise InputError(f"the inputs do not fit the exported program: {error}") from None


def make_example(
    program: ExportedProgram, inputs: Any, kwargs: Any, dynamic_shapes: Any
) -> Example:
    """Without `dynamic_shapes`, the sizes that are dynamic are the program's own."""
    if inputs is None and kwargs is None:
        if program.example_inputs is None:
            raise InputError("the exported program has no example inputs, so pass some")
        inputs, kwargs = program.example_inputs
    signature = program.module_call_graph[0].signature
    names = list(signature.forward_arg_names or []) if signature else []
    example = Example(names, inputs, kwargs, dynamic_shapes)
    for leaf, recorded in zip(
        _match_inputs(program, example), _recorded_inputs(program), strict=True
    ):
        if dynamic_shapes is None and all(isinstance(x, torch.Tensor) for x in (leaf, recorded)):
            example.sizes.axes[example.arrays[int(leaf)][0]] = {
                axis: str(size) if str(size).isidentifier() else f"d{int(leaf)}_{axis}"
                for axis, size in enumerate(recorded.shape)
                if not str(size).isdigit()
            }
    return example


class Importer:
    """`prefix` is the path of the user's model inside the program, if a wrapper holds it."""

    def __init__(
        self, program: ExportedProgram, example: Example, earlier: Weights, prefix: str
    ) -> None:
        self._program, self._example, self._prefix = program, example, prefix
        self._writer = Builder()
        self._guards = SizeGuards(self._writer)
        self._weights = dict(earlier)
        self._tensors = state_dicts.expand({**program.constants, **program.state_dict})
        self._values: dict[Any, Value] = {}
        self._names = {identify(tensor): name for name, tensor in earlier.items()}
        places = {identify(x) for x in self._tensors.values() if is_dense(x)}
        self._sharing = Counter(place[0] for place in places)

    def _weight(self, target: str) -> Value:
        tensor = self._tensors[target]
        if layout := sparse.find_layout(tensor):
            parts = [self._weight(f"{target}.{key}") for key in sparse.take_apart(tensor)]
            maker = f"{layout.removeprefix('torch.')}_tensor"
            return self._writer.call(maker, *parts, list(tensor.shape))
        if not is_dense(tensor) or not tensor_type((), tensor.dtype):
            return self._writer.opaque(f"{target}, which is no dense tensor of a supported dtype")
        place = identify(tensor)
        if place not in self._values:
            if place not in self._names:
                name = target.removeprefix(self._prefix).lstrip(".")
                self._names[place] = name + f"_{len(self._weights)}" * (name in self._weights)
                self._weights[self._names[place]] = tensor
            is_frozen = self._sharing[place[0]] > 1
            self._values[place] = self._writer.weight(
                self._names[place], tensor, is_frozen=is_frozen
            )
        return self._values[place]

    def _user_inputs(self, leaves: list[Any]) -> list[Any]:
        arguments = []
        for name, array in self._example.arrays:
            dtype = getattr(torch, dtype_name(array), torch.complex32)
            if not (mlir_type := tensor_type(self._example.shape_of(name, array), dtype)):
                raise InputError(f"input '{name}' has the dtype {array.dtype}, which Braze lacks")
            arguments.append(self._writer.argument(name, mlir_type))

        values = []
        for leaf, recorded in zip(leaves, _recorded_inputs(self._program), strict=True):
            if isinstance(leaf, torch.Tensor) and isinstance(recorded, torch.Tensor):
                (name, array), value = self._example.arrays[int(leaf)], arguments[int(leaf)]
                is_alike = array.ndim == recorded.dim() and all(
                    not str(size).isdigit() or size == actual
                    for size, actual in zip(recorded.shape, array.shape, strict=True)
                )
                if not is_alike or f"torch.{dtype_name(array)}" != str(recorded.dtype):
                    raise InputError(
                        f"input '{name}' was exported as {recorded.dtype}{list(recorded.shape)}"
                    )
                self._guards.add_input(name, value, recorded)
                leaf = value
            elif isinstance(leaf, torch.Tensor) or repr(leaf) != repr(recorded):
                raise InputError(f"an input was exported as {recorded!r}, got {leaf!r}")
            values.append(leaf)
        return values

    def run(self, name: str, leaves: list[Any]) -> tuple[Source, list[Any]]:
        """The program, and its outputs with a Value in the place of each tensor or number."""
        signature, writer = self._program.graph_signature, self._writer
        user_inputs = iter(self._user_inputs(leaves))
        inputs = [
            next(user_inputs) if spec.kind == InputKind.USER_INPUT
            else self._weight(spec.target) if spec.target in self._tensors
            else None
            for spec in signature.input_specs
        ]  # fmt: skip
        self._guards.emit(self._program, admits_zero_and_one=not self._prefix)
        translator = GraphTranslator(writer, self._prefix)
        values = translator.run(self._program.graph_module, inputs)

        written = {
            s.target or s.arg.name: x for s, x in zip(signature.input_specs, inputs, strict=True)
        }
        outputs = []
        for spec, value in zip(signature.output_specs, values, strict=True):
            if spec.kind == OutputKind.USER_OUTPUT:
                outputs.append(value)
            elif spec.target in written:
                writer.call_all("copy_", [written[spec.target], value, False], 1, [0])
        text = writer.finish(name, [value for value in outputs if isinstance(value, Value)])
        weights, arguments = self._weights | writer.constants, self._example.structure
        examples = [node.meta.get("val") for node in self._program.graph.nodes]
        names_gpus = find_gpu(examples) is not None
        if names_gpus and (places := self._mark_results()):
            arguments = arguments | {"places": places}
        traits = {"has_loops": translator.has_loops, "names_gpus": names_gpus}
        return Source(text, "export", weights, arguments, **traits), outputs  # type: ignore[arg-type]

    def _mark_results(self) -> list[str | None] | None:
        program = self._program
        pairs = zip(
            program.graph_signature.output_specs,
            program.graph.output_node().args[0],
            strict=True,
        )
        nodes = (x for spec, x in pairs if spec.kind == OutputKind.USER_OUTPUT)
        results = (x.meta.get("val") for x in nodes if isinstance(x, torch.fx.Node))
        places = (find_gpu([x]) or OffGpu.UNNAMED for x in results)
        return mark_results(places, _recorded_inputs(program))


def import_exported(
    name: str, program: ExportedProgram, example: Example, earlier: Weights
) -> Source:
    imported, outputs = Importer(program, example, earlier, "").run(
        name, _match_inputs(program, example)
    )
    # A stand-in for each output, which says whether it is a number.
    specs = [s for s in program.graph_signature.output_specs if s.kind == OutputKind.USER_OUTPUT]
    is_number = [not type(spec.arg).__name__.startswith("Tensor") for spec in specs]
    stand_ins = [
        torch.tensor(number) if isinstance(value, Value) else value
        for value, number in zip(outputs, is_number, strict=True)
    ]
    leaves: pytrees.Leaves = []
    rebuilds: list[Rebuild] = []
    results = pytrees.describe(
        program.call_spec.out_spec.unflatten(stand_ins), "", leaves, rebuilds
    )
    results = pytrees.relabel(results, ("number" if leaf else "tensor" for _, leaf in leaves))
    return dataclasses.replace(imported, results=results, rebuilds=rebuilds)
