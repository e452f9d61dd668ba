"""The way to TorchScript's Python entry points, whose public names PyTorch is withdrawing."""

from __future__ import annotations

import contextlib
import os
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch.jit import _script, _serialization, _trace

from braze.errors import CaptureError

TracerWarning = _trace.TracerWarning


@contextlib.contextmanager
def _without_deprecations() -> Iterator[None]:
    """The user did not call TorchScript, so its notices are not for them."""
    with warnings.catch_warnings():
        for category in (FutureWarning, DeprecationWarning):
            warnings.filterwarnings("ignore", r".*torch\.jit", category)
        yield


def trace(module: torch.nn.Module, tensors: tuple[torch.Tensor, ...]) -> Any:
    with _without_deprecations():
        return _trace.trace(module, tensors, check_trace=False)  # type: ignore[no-untyped-call]


def script(model: Any) -> Any:
    with _without_deprecations():
        return _script.script(model)


def load(path: str | os.PathLike[str]) -> Any:
    try:
        with _without_deprecations():
            return _serialization.load(os.fspath(path), "cpu")  # type: ignore[no-untyped-call]
    except Exception as error:
        reason = str(error).strip().partition("\n")[0].partition(". ")[0]
        raise CaptureError(
            f"cannot read {path} as a TorchScript archive, such as ScriptModule.save() writes: "
            f"{reason}"
        ) from error


def find_callee(model: Any) -> Any:
    """The TorchScript function or method that calling `model` runs, if it is one."""
    if isinstance(model, _script.ScriptModule):
        compiled: Any = model._c
        if not compiled._has_method("forward"):
            raise CaptureError("the TorchScript module has no forward method")
        return compiled._get_method("forward")
    return model if isinstance(model, (torch._C.ScriptFunction, torch._C.ScriptMethod)) else None
