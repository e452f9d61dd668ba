"""Turns the compiler's diagnostics into one exception."""

from __future__ import annotations

import linecache
from collections.abc import Callable
from pathlib import Path

from braze.errors import (
    BrazeError,
    InputError,
    InternalError,
    Site,
    UnsupportedOp,
    UnsupportedOpError,
)

Frame = tuple[str, int]
# Kind, operator, reason, the frame to show, module path and stack.
Problem = tuple[str, str, str, Frame, str, list[Frame]]


class FixedDimensionError(InputError):
    """The model holds a dimension that was declared dynamic to one size."""

    def __init__(self, message: str, symbol: str = "") -> None:
        super().__init__(message)
        self.symbol = symbol

    @classmethod
    def at(cls, symbol: str, size: object, site: Site) -> FixedDimensionError:
        text = f"the size '{symbol}' was declared dynamic, but the model fixes it at {size}"
        return cls(text + _show(site), symbol)


def _show_frame(frame: Frame, prefix: str, suffix: str) -> str:
    place = f"{Path(frame[0]).name}:{frame[1]}" if frame[0] else ""
    heading = f"{prefix}{place}{suffix}".removeprefix(", ")
    source = linecache.getline(*frame).strip()
    return (f"\n    {heading}" if heading else "") + (f"\n      {source}" if source else "")


def _show(site: Site, remark: str = "") -> str:
    own = site.file, site.line
    text = _show_frame(own, "", (f", in {site.module}" if site.module else "") + remark)
    deeper = site.stack[: site.stack.index(own)] if own in site.stack else ()
    # A library's line says more than PyTorch's, which only repeats the operator's name.
    library = next((frame for frame in deeper if "/torch/" not in frame[0]), None)
    return text + _show_frame(library, "which calls ", "") if library else text


def describe_unsupported(ops: list[UnsupportedOp]) -> str:
    text = f"{len(ops)} operator{'s' if len(ops) > 1 else ''} cannot be compiled"
    for op in ops:
        others = len(op.sites) - 1
        remark = f" ({others} more use{'s' if others > 1 else ''})" if others else ""
        text += f"\n  {op.name}: {op.reason}{_show(op.sites[0], remark)}"
    return text


def advise(
    error: UnsupportedOpError, *, has_fallback: bool, is_rewritten: Callable[[str], bool]
) -> UnsupportedOpError:
    """Adds advice on the options that might get past `error` and have not been passed."""
    names = [x.name for x in error.ops if not x.name.startswith(("prim", "python::", "the model"))]
    options = ["fallback=True to run them in PyTorch"] if names and not has_fallback else []
    options += [] if all(map(is_rewritten, names)) else ["decompositions={...} to rewrite them"]
    advice = f"\nPass {', or '.join(options)}." if options else ""
    return UnsupportedOpError(f"{error}{advice}", error.ops)


def to_error(problems: list[Problem], reproducer: str) -> BrazeError:
    """The error to raise; the extension module calls this."""
    uses: dict[tuple[str, str], dict[Site, None]] = {}
    errors: list[BrazeError] = []
    replay = (
        f"\nTo replay this fault: braze-opt --run-reproducer {reproducer}" if reproducer else ""
    )
    for kind, op, reason, (file, line), module, stack in problems:
        site = Site(file, line, module, tuple(stack))
        if kind == "fixed":
            symbol, _, size = reason.partition("=")
            return FixedDimensionError.at(symbol, size, site)
        if kind == "unsupported":
            uses.setdefault((op, reason), {})[site] = None
        elif kind == "invalid":
            errors.append(InputError(f"{op} fails on these inputs: {reason}{_show(site)}"))
        else:
            errors.append(InternalError(f"{reason}{_show(site)}{replay}"))
    if ops := [UnsupportedOp(*key, tuple(sites)) for key, sites in uses.items()]:
        return UnsupportedOpError(describe_unsupported(ops), ops)
    return errors[0] if errors else InternalError(f"the compiler failed without a message{replay}")
