"""Tells from a function's bytecode what it may do with Python's state."""

from __future__ import annotations

import dis
import functools
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple


class Names(NamedTuple):
    globals: list[str]
    all: list[str]
    """Every name that the code uses, and every string constant that is an identifier."""
    imports: list[str]


def _list_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """The instructions of `code` and of the functions defined in it."""
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _list_instructions(constant)


def list_texts(constant: Any) -> Iterator[str]:
    if isinstance(constant, (tuple, frozenset)):
        yield from itertools.chain.from_iterable(map(list_texts, constant))
    elif isinstance(constant, str):
        yield constant


@functools.lru_cache(maxsize=4096)
def list_names(code: CodeType) -> Names:
    instructions = list(_list_instructions(code))
    named = (x for x in instructions if x.opcode in (*dis.hasname, *dis.hasconst))
    return Names(
        list(dict.fromkeys(x.argval for x in instructions if x.opname.endswith("_GLOBAL"))),
        list(dict.fromkeys(y for x in named for y in list_texts(x.argval) if y.isidentifier())),
        [x.argval for x in instructions if x.opname == "IMPORT_NAME"],
    )


@functools.lru_cache(maxsize=4096)
def compares_identities(code: CodeType) -> bool:
    """Whether the code uses `id`, or uses `is` with other than a constant or a global."""
    pairs = itertools.pairwise(_list_instructions(code))
    return "id" in list_names(code).globals or any(
        each.opname == "IS_OP" and before.opname not in ("LOAD_CONST", "LOAD_GLOBAL")
        for before, each in pairs
    )


def reads_beyond_appending(code: CodeType, name: str) -> bool:
    """Whether the code does more with a variable or attribute of this name than add items."""
    return any(
        each.argval == name
        and each.opname in ("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_ATTR")
        and following.argval not in ("append", "extend", "add")
        for each, following in itertools.pairwise(_list_instructions(code))
    )
