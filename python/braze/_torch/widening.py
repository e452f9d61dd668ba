"""Runs a model of float16 or bfloat16 in float32, without converting its weights for good."""

from __future__ import annotations

from typing import Any

import torch

from braze._torch import compat

HALVES = (torch.float16, torch.bfloat16)


def widen(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.float() if value.dtype in HALVES else value
    return torch.float32 if isinstance(value, torch.dtype) and value in HALVES else value


class Widening(compat.DispatchMode):
    """Within this, operators give float32. Views and stores keep their memory's type."""

    convert = staticmethod(widen)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, target = kwargs or {}, args[0] if args else None
        if func.is_view:
            return func(*args, **kwargs)
        if not compat.find_schema(func).is_mutable or getattr(target, "dtype", None) not in HALVES:
            args, kwargs = compat.tree_map(widen, (args, kwargs))
            return func(*args, **kwargs)

        def narrow(x: torch.Tensor) -> torch.Tensor:
            return x.to(target.dtype) if x.dtype == torch.float32 else x  # type: ignore[union-attr]

        return func(*compat.tree_map_only(torch.Tensor, narrow, args), **kwargs)
