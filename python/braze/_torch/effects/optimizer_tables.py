"""Presents an optimizer as tables: its attributes, each group, and each parameter's state.

They are looked up anew at each reading, since `load_state_dict` replaces them all.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from braze._torch import compat
from braze._torch.effects.holders import Holder, Table

ATTRIBUTES, OUTLINE, GROUP, STATE = "attributes", "outline", "group", "state"

_ELSEWHERE = ("state", "param_groups", *compat.OPTIMIZER_MARKS)


@dataclass(frozen=True)
class _GroupCount:
    """The number of groups, stored as a key so that it cannot become an input of a program."""

    count: int


def has_own_tables(value: Any) -> bool:
    """Whether a value is an optimizer with its own state, and not a wrapper around one."""
    return issubclass(type(value), Optimizer) and isinstance(vars(value).get("state"), dict)


def list_parameters(optimizer: Optimizer) -> list[Tensor]:
    return [p for group in optimizer.param_groups for p in group["params"]]


def _refill(target: Table, new: Table, keys: list[Any]) -> None:
    """Updates `target` from `new`, and removes each of `keys` that `new` lacks."""
    for key in keys:
        if key not in new:
            del target[key]
    target.update(new)


def _hold_attributes(optimizer: Optimizer) -> Holder:
    def read() -> Table:
        return {name: x for name, x in vars(optimizer).items() if name not in _ELSEWHERE}

    def write(table: Table) -> None:
        _refill(vars(optimizer), table, list(read()))

    return Holder(read, write, lambda: [vars(optimizer)])


def _hold_outline(optimizer: Optimizer, parameters: list[Tensor]) -> Holder:
    """The number of groups, and the state that belongs to none of `parameters`."""
    known = set(map(id, parameters))

    def read_shared() -> Table:
        return {key: x for key, x in optimizer.state.items() if id(key) not in known}

    def write(table: Table) -> None:
        count = next(key for key in table if type(key) is _GroupCount)
        del optimizer.param_groups[count.count :]
        shared = {key: x for key, x in table.items() if key is not count}
        _refill(optimizer.state, shared, list(read_shared()))

    return Holder(lambda: {_GroupCount(len(optimizer.param_groups)): None} | read_shared(), write)


def _hold_group(optimizer: Optimizer, number: int) -> Holder:
    def find() -> Table:
        return optimizer.param_groups[number] if number < len(optimizer.param_groups) else {}

    return Holder(lambda: dict(find()), lambda table: _refill(find(), table, list(find())))


def _hold_state(optimizer: Optimizer, parameter: Tensor) -> Holder:
    def write(table: Table) -> None:
        state = optimizer.state.setdefault(parameter, {})
        _refill(state, table, list(state))
        if not state:
            del optimizer.state[parameter]

    def list_sources() -> list[Any]:
        return [vars(optimizer), optimizer.state, optimizer.state.get(parameter, ())]

    return Holder(lambda: dict(optimizer.state.get(parameter, ())), write, list_sources)


def hold_tables(optimizer: Optimizer) -> Iterator[tuple[tuple[Any, ...], str, Holder]]:
    """Yields each table's role, its path within the optimizer, and its holder.

    A role starts with the table's kind, such as `GROUP`.
    """
    parameters = list_parameters(optimizer)
    yield (ATTRIBUTES,), "", _hold_attributes(optimizer)
    yield (OUTLINE,), "state", _hold_outline(optimizer, parameters)
    for number in range(len(optimizer.param_groups)):
        yield (GROUP, number), f"param_groups.{number}", _hold_group(optimizer, number)
    for number, parameter in enumerate(parameters):
        yield (STATE, id(parameter)), f"state.{number}", _hold_state(optimizer, parameter)
