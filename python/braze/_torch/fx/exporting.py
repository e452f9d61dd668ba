"""Exports a model with `torch.export`, or loads one that was exported."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import logging
import os
from collections.abc import Iterator
from typing import Any

import torch
from torch.export import Dim, ExportedProgram

from braze._compile.source import Source, Weights
from braze._torch import locations
from braze._torch.effects.side_effects import SideEffects
from braze._torch.example import Example
from braze._torch.flat_model import FlatModel
from braze._torch.fx.exported_program import Importer
from braze._torch.gpu_tensors import move_to_host
from braze._torch.record.inference import Recording, RecordingRefused
from braze.errors import CaptureError


def _summarize(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


@contextlib.contextmanager
def _silenced() -> Iterator[None]:
    """Where export fails, it logs and prints whole graphs. The error says what matters."""
    level = logging.root.manager.disable
    try:
        logging.disable()
        with contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)


def load(path: str | os.PathLike[str]) -> ExportedProgram:
    try:
        with _silenced():
            program = torch.export.load(os.fspath(path))
    except Exception as error:
        raise CaptureError(
            f"cannot read {path} as what torch.export.save() writes: {_summarize(error)}"
        ) from error
    move_to_host(program)
    return program


class _Wrapper(FlatModel):
    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.run(tensors, contextlib.nullcontext()))


def _check_against_recorder(recording: Recording, name: str, model: Any, example: Example) -> Any:
    """Refuses a model in which export would freeze a value, such as one formatted as text.

    Returns the arguments' structure.
    """
    try:
        run, arguments = recording.examine(name, model, example)
    except RecordingRefused as error:
        raise CaptureError(f"exporting failed, since {error}") from error
    except CaptureError:  # The model may use what only export can read, such as `torch.cond`.
        return example.demand_order()
    for decision in (x for x in run.path.decisions if x.fixed_at is not None and x.size is None):
        raise CaptureError(f"exporting failed: it would freeze a value{decision.site.describe()}")
    return arguments


def export(
    recording: Recording, name: str, model: Any, example: Example, earlier: Weights
) -> Source:
    wrapper, effects = _Wrapper(model, example), SideEffects(model)
    # A size that the model fixes becomes a guard, which the compiler then reports.
    shapes = tuple(
        dict.fromkeys(example.sizes.axes.get(n, ()), Dim.AUTO) for n, _ in example.arrays
    )
    with effects, torch.no_grad():
        try:
            with effects.watching(), _silenced():
                program = torch.export.export(
                    wrapper,
                    example.copy_tensors(),
                    dynamic_shapes=(shapes,) if any(shapes) else None,
                )
            # Export puts the attributes back before they can be compared, so this is a plain run.
            effects.undo()
            with effects.watching():
                wrapper(*example.copy_tensors())
        except Exception as error:
            place = locations.locate_error(error).describe()
            raise CaptureError(f"exporting failed{place}: {_summarize(error)}") from error
        if reasons := effects.find_lost():
            raise CaptureError(f"exporting failed: {'; '.join(reasons)}")
    arguments = _check_against_recorder(recording, name, model, example)
    markers = [torch.tensor(i) for i in range(len(example.arrays))]
    imported = Importer(program, example, earlier, "model").run(name, markers)[0]
    return dataclasses.replace(wrapper.describe(imported), arguments=arguments)
