"""Reads a PyTorch model into MLIR. This is the only part of the package that imports PyTorch."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from braze._capture import jit
from braze._capture.example import Example
from braze._capture.scripting import import_script, script
from braze._capture.tracing import trace
from braze._program import Program
from braze.errors import CaptureError, InputError

_FRONTENDS = {"trace": [trace], "script": [script], "auto": [trace, script]}


def capture(model: Any, inputs: Any, kwargs: Mapping[str, Any] | None, frontend: str) -> Program:
    if not isinstance(frontend, str) or frontend not in _FRONTENDS:
        raise InputError(f"frontend must be one of {', '.join(_FRONTENDS)}; got {frontend!r}")
    if isinstance(model, (str, os.PathLike)):
        model = jit.load(model)
    if callee := jit.find_callee(model):
        return import_script(callee, Example(callee, inputs, kwargs))
    if not callable(model):
        raise CaptureError(
            "expected an nn.Module, a function, TorchScript or the path of a .pt file; got "
            f"{type(model).__name__}"
        )

    example = Example(model, inputs, kwargs)
    failures: list[CaptureError] = []
    for attempt in _FRONTENDS[frontend]:
        try:
            return attempt(model, example)
        except CaptureError as failure:
            failures.append(failure)
    raise CaptureError("\n".join(map(str, failures))) from failures[0].__cause__
