"""Calls TorchScript, which PyTorch is withdrawing and which may be missing."""

from __future__ import annotations

import contextlib
import importlib
import os
import warnings
from collections.abc import Iterator
from inspect import Parameter
from typing import Any

import torch

from braze._run import installation
from braze._torch import compat
from braze.errors import CaptureError


def _find(name: str) -> Any:
    try:
        return compat.find_in_torchscript(name)
    except (ImportError, AttributeError) as error:
        raise CaptureError(f"this PyTorch has no TorchScript: {error}") from None


def expect_available() -> None:
    """Raises CaptureError unless the importer was built for this PyTorch."""
    try:
        if not (flaw := installation.find_importer_flaw(torch.__version__)):
            importlib.import_module("braze._torchscript")
            return
    except ImportError as error:
        flaw = f"it cannot be loaded ({error})"
    raise CaptureError(
        f"Braze's TorchScript importer does not fit PyTorch {torch.__version__}, since {flaw}. "
        'Use frontend="record", or rebuild it from Braze\'s source: pip install scikit-build-core '
        "pybind11 && pip install --no-build-isolation --no-deps --force-reinstall ."
    )


def tracer_warning() -> type[Warning]:
    return _find("TracerWarning")  # type: ignore[no-any-return]


@contextlib.contextmanager
def _without_deprecations() -> Iterator[None]:
    """The user did not call TorchScript, so its notices are not for them."""
    with warnings.catch_warnings():
        for category in (FutureWarning, DeprecationWarning):
            warnings.filterwarnings("ignore", r".*torch\.jit", category)
        yield


def trace(module: torch.nn.Module, tensors: tuple[torch.Tensor, ...]) -> Any:
    with _without_deprecations():
        return _find("trace")(module, tensors, check_trace=False)


def script(model: Any) -> Any:
    """Scripts a model without TorchScript's caches, which keep a class's first globals."""
    compile_script = _find("script")
    with _without_deprecations(), compat.without_script_caches():
        return compile_script(model)


def load(path: str | os.PathLike[str]) -> Any:
    try:
        with _without_deprecations():
            return _find("load")(os.fspath(path), "cpu")
    except Exception as error:
        reason = str(error).strip().partition("\n")[0].partition(". ")[0]
        raise CaptureError(
            f"cannot read {path} as a TorchScript archive, such as ScriptModule.save() writes: "
            f"{reason}"
        ) from error


def is_torchscript(model: Any) -> bool:
    kinds = {kind.__name__ for kind in type(model).__mro__ if kind.__module__.startswith("torch")}
    return bool(kinds & {"ScriptModule", "ScriptFunction", "ScriptMethod"})


def find_callee(model: Any, method: str) -> Any:
    """The function, or the module's method of this name."""
    if not isinstance(model, torch.nn.Module):
        return model
    found = compat.find_script_method(compat.find_script_object(model), method)
    if found is None:
        raise CaptureError(
            f"the TorchScript module has no method '{method}'; mark it with @torch.jit.export"
        )
    return found


def list_parameters(callee: Any) -> list[Parameter]:
    """The parameters of a TorchScript function or method, without `self`."""
    return [
        Parameter(
            each.name,
            Parameter.POSITIONAL_OR_KEYWORD,
            default=each.default_value if each.has_default_value() else Parameter.empty,
        )
        for each in callee.schema.arguments[hasattr(callee, "owner") :]
    ]


def parameters_of(callee: Any) -> dict[str, tuple[int, str]]:
    """The position and the type of each parameter but `self`."""
    arguments = list(enumerate(callee.schema.arguments))[hasattr(callee, "owner") :]
    return {argument.name: (i, str(argument.type)) for i, argument in arguments}
