"""Reads a PyTorch model into MLIR."""

from __future__ import annotations

import dataclasses
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from braze._compile.calibration import Batch
from braze._compile.frontends import FRONTENDS, Chooser
from braze._compile.session import Session
from braze._compile.source import Source, WeightSources
from braze._run.conversion import fetch_array
from braze._torch.effects.side_effects import find_owner
from braze._torch.example import Example
from braze._torch.fx import exported_program, exporting
from braze._torch.record.inference import Recording
from braze._torch.torchscript import jit, scripting
from braze._torch.weight_sources import find_parameters, find_sources
from braze.errors import CaptureError, InputError, UnsupportedOpError
from braze.reporting import Guard


@dataclass(frozen=True)
class Entry:
    """A captured entry point."""

    name: str
    program: Source
    guards: list[Guard]
    example: Example
    reference: Callable[..., Any]
    """Runs the entry point in PyTorch."""
    owner: Any
    """The model whose tensors `reference` may change."""


def _capture_entry(
    model: Any,
    name: str,
    arguments: tuple[Any, Any, Any],
    frontend: str,
    choose: Callable[[str, Example], Chooser],
    recording: Recording,
) -> Entry:
    if isinstance(model, torch.export.ExportedProgram):
        if name != "forward":
            raise InputError(f"an exported program has only forward, and no method '{name}'")
        example = exported_program.make_example(model, *arguments)
        found = choose(name, example).attempt(exported_program.import_exported, model)
        module = exported_program.make_reference(model)
        return Entry(name, *found, example, module, module)
    if jit.is_torchscript(model):
        if name == "forward":
            scripting.expect_plain_call(model)
        callee = jit.find_callee(model, name)
        example = Example(jit.list_parameters(callee), *arguments)
        captured = choose(name, example).attempt_script(callee, is_python=False)
        return Entry(name, *captured, example, callee, model)

    callee = model if name == "forward" else getattr(model, name, None)
    if not callable(callee):
        raise CaptureError(
            "expected an nn.Module, a function, TorchScript, an ExportedProgram or the path of a "
            f".pt or .pt2 file, with a method '{name}'; got {type(model).__name__}"
        )
    example = Example(callee, *arguments)
    program, guards = choose(name, example).choose(callee, frontend, recording)
    program = dataclasses.replace(program, names_gpus=program.names_gpus or recording.names_gpus)
    return Entry(name, program, guards, example, callee, callee)


def _list_methods(
    inputs: Any, kwargs: Any, dynamic_shapes: Any, methods: Any
) -> Iterator[tuple[str, tuple[Any, Any, Any]]]:
    if methods is None:
        yield "forward", (inputs, kwargs, dynamic_shapes)
        return
    shapes = {} if dynamic_shapes is None else dynamic_shapes
    if inputs is not None or kwargs is not None or not isinstance(methods, Mapping) or not methods:
        raise InputError("methods must be a dict from names to inputs, in the place of inputs")
    if not isinstance(shapes, Mapping) or not set(shapes) <= set(methods):
        raise InputError(f"with methods, dynamic_shapes must be keyed by {list(methods)}")
    for name, own in methods.items():
        yield str(name), (own, None, shapes.get(name))


def load(path: str | os.PathLike[str]) -> Any:
    """A model from torch.export.save or torch.jit.save."""
    return exporting.load(path) if Path(path).suffix == ".pt2" else jit.load(path)


def list_parameter_types(model: Any, method: str) -> list[str]:
    """The method's parameter types as TorchScript prints them; empty for other kinds of model."""
    if not jit.is_torchscript(model):
        return []
    return [kind for _, kind in jit.parameters_of(jit.find_callee(model, method)).values()]


def _expect_attributes_shared(entries: list[Entry], session: Session) -> None:
    """Refuses a scripted method that changes attributes which other front ends have frozen."""
    scripted = [entry for entry in entries if entry.program.frontend == "script"]
    if 0 < len(scripted) < len(entries):
        for entry in scripted:
            if session.changes_attributes(entry.program):
                raise CaptureError(
                    f"{entry.name}() changes attributes of the model, which the other methods "
                    'would not see; pass frontend="script"'
                )


def _mark_exact_weights(entries: list[Entry]) -> list[Entry]:
    last = entries[-1].program
    parameters = set().union(*(find_parameters(x.owner, last.weights) for x in entries))
    if not parameters:
        warnings.warn("quantize has no effect, since the model has no parameters", stacklevel=4)
    exact = [name for name in last.weights if name not in parameters]
    program = dataclasses.replace(last, exact_weights=exact)
    return [*entries[:-1], dataclasses.replace(entries[-1], program=program)]


def find_weight_sources(entries: list[Entry]) -> WeightSources:
    return find_sources(find_owner(entries[0].owner), entries[-1].program.weights)


def list_examples(entries: list[Entry]) -> list[list[Batch]]:
    """For each entry point, its example as the one batch."""
    return [[[fetch_array(x, "example") for x in entry.example.tensors]] for entry in entries]


def capture(
    model: Any,
    inputs: Any,
    kwargs: Mapping[str, Any] | None,
    dynamic_shapes: Any,
    methods: Mapping[str, Any] | None,
    frontend: str,
    session: Session,
    *,
    checks: bool = True,
) -> list[Entry]:
    """Captures each entry point. With `checks`, it raises whatever would keep one from compiling.

    Call this within `lending(model)`, which puts the model's tensors on the host.
    """
    if frontend not in (*FRONTENDS, "auto"):
        raise InputError(f"frontend must be auto, {', '.join(FRONTENDS)}; got {frontend!r}")
    if isinstance(model, (str, os.PathLike)):
        model = load(model)
    if isinstance(model, torch.nn.Module) and getattr(model, "training", False):
        warnings.warn(
            "the model is in training mode, and is compiled so; call model.eval() for inference",
            stacklevel=3,
        )

    recording = Recording(model, session.resolver, session.has_device)
    is_alone = not isinstance(methods, Mapping) or len(methods) == 1
    entries: list[Entry] = []
    unsupported: list[UnsupportedOpError] = []

    def choose(name: str, example: Example) -> Chooser:
        earlier = entries[-1].program.weights if entries else {}
        return Chooser(name, example, earlier, session if checks else None, is_alone)

    # A later entry point may reveal that a tensor which an earlier one stored or read is state. So
    # capture repeats until no new state is found.
    while True:
        counts = set()
        for name, arguments in _list_methods(inputs, kwargs, dynamic_shapes, methods):
            try:
                entries.append(_capture_entry(model, name, arguments, frontend, choose, recording))
                recording.state.note_reads(entries[-1].program.weights.values())
            except UnsupportedOpError as error:
                unsupported.append(error)
            counts.add(len(recording.state))
        if unsupported:
            ops = [op for error in unsupported for op in error.ops]
            raise UnsupportedOpError("\n".join(map(str, unsupported)), ops)
        if len(counts) == 1:
            _expect_attributes_shared(entries, session)
            return _mark_exact_weights(entries) if session.quantize else entries
        entries.clear()
        recording.forget_runs()
