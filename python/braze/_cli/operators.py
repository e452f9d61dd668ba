"""Writes the page of supported operators, from the compiler's rules and PyTorch's registry."""

from __future__ import annotations

import textwrap

import torch

from braze import _compiler
from braze._torch import compat
from braze._torch.resolve import decomposition
from braze._torch.resolve.calls import find_operator


def classify() -> dict[str, str]:
    """For each overload of ATen: `rule`, `decomposition` or `none`."""
    rules, kinds = set(_compiler.list_rules()), {}
    for qualified in sorted(compat.list_operator_names()):
        callee = qualified.removeprefix("aten::")
        if "::" in callee or not (op := find_operator(callee)):
            continue
        name = callee.partition(".")[0]
        # A rule serves its operator's in-place form too.
        has_rule = rules & {callee, name, name.removesuffix("_")}
        kinds[callee] = (
            "rule" if has_rule else "decomposition" if decomposition.list_ways(op) else "none"
        )
    return kinds


def write_page() -> str:
    sections = {
        "rule": "Braze has a rule for these",
        "decomposition": "PyTorch decomposes these, and they compile if their parts do",
        "none": "These need `fallback=True` or a decomposition of yours",
    }
    best: dict[str, str] = {}
    for callee, kind in classify().items():
        name = callee.partition(".")[0]
        # In-place and `out=` overloads are supported only as well as the functional one.
        if not compat.find_schema(find_operator(callee)).is_mutable:
            best[name] = min(best.get(name, kind), kind, key=list(sections).index)
    page = f"# ATen's operators in PyTorch {torch.__version__}\n"
    for kind, title in sections.items():
        names = [f"`{name}`" for name, own in best.items() if own == kind]
        page += f"\n## {title} ({len(names)})\n\n{textwrap.fill(', '.join(names), 100)}\n"
    return page
