"""Turns the compiler's diagnostics into one exception."""

from __future__ import annotations

import linecache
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


def _show(site: Site, remark: str = "") -> str:
    place = [f"{Path(site.file).name}:{site.line}"] if site.file else []
    place += [f"in {site.module}"] if site.module else []
    source = linecache.getline(site.file, site.line).strip()
    lines = [f"    {', '.join(place)}{remark}"] if place else []
    lines += [f"      {source}"] if source else []
    return "".join(f"\n{line}" for line in lines)


def _unsupported(ops: list[UnsupportedOp]) -> UnsupportedOpError:
    text = f"{len(ops)} operator{'s' if len(ops) > 1 else ''} cannot be compiled"
    for op in ops:
        others = len(op.sites) - 1
        remark = f" ({others} more use{'s' if others > 1 else ''})" if others else ""
        text += f"\n  {op.name}: {op.reason}{_show(op.sites[0], remark)}"
    return UnsupportedOpError(text, ops)


def to_error(problems: list[Problem]) -> BrazeError:
    """The error to raise; the extension module calls this."""
    uses: dict[tuple[str, str], dict[Site, None]] = {}
    errors: list[BrazeError] = []
    for kind, op, reason, (file, line), module, stack in problems:
        site = Site(file, line, module, tuple(stack))
        if kind == "unsupported":
            uses.setdefault((op, reason), {})[site] = None
        elif kind == "invalid":
            errors.append(InputError(f"{op} fails on these inputs: {reason}{_show(site)}"))
        else:
            errors.append(InternalError(f"{reason}{_show(site)}"))
    if uses:
        return _unsupported([UnsupportedOp(*key, tuple(sites)) for key, sites in uses.items()])
    return errors[0] if errors else InternalError("the compiler failed without a message")
