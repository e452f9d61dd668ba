"""Reaches into PyTorch for a caller who has loaded it already, and never loads it."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from typing import Any


@functools.cache
def get_compat() -> Any:
    """The module `braze._torch.compat`. Call this only with one of PyTorch's tensors at hand."""
    return importlib.import_module("braze._torch.compat")


def find_compat() -> Any:
    """The module `braze._torch.compat`, or None unless PyTorch is loaded."""
    return get_compat() if sys.modules.get("torch") else None


def _find_cuda() -> Any:
    """`torch.cuda`; None unless it has started, since asking it anything would start it."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return cuda if cuda and cuda.is_initialized() else None


def get_current_gpu() -> int:
    return int(cuda.current_device()) if (cuda := _find_cuda()) else 0


def is_capturing() -> bool:
    """Whether PyTorch's current stream is recording a CUDA graph."""
    return bool((cuda := _find_cuda()) and cuda.is_current_stream_capturing())


def release_cached_memory(device: str) -> None:
    """The runtime calls this when a device runs short."""
    if device.startswith("cuda:") and (cuda := _find_cuda()):
        # If the device has failed, the runtime's next try says so with Braze's own error.
        with contextlib.suppress(RuntimeError):
            cuda.empty_cache()
