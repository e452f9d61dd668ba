"""Has a scheduler that a step calls take its step after the program.

A schedule branches on its count in endless ways, each of which would need a recording.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler

from braze._torch import compat
from braze._torch.effects.bytecode import list_names
from braze._torch.effects.holders import has_same_leaves
from braze._torch.effects.reachable import Reachable
from braze._torch.effects.side_effects import SideEffects
from braze._torch.effects.slots import Slot, replacing
from braze._torch.train.deferring import Unusable, deferred, refuse

_TOO_LATE = (
    "it uses what scheduler.step() has just changed, other than to log or return it; make that "
    "call last, after optimizer.step(),"
)


@dataclass(frozen=True)
class _Setting:
    """An attribute of a scheduler or, with `group`, an item of one of its optimizer's groups."""

    scheduler: LRScheduler
    group: int | None
    name: str

    def find_table(self) -> dict[str, Any]:
        groups = self.scheduler.optimizer.param_groups
        return vars(self.scheduler) if self.group is None else groups[self.group]

    def __call__(self, index: int | None = None, **assigned: Any) -> Any:
        """Reads the setting or one of its items, after assigning the keyword `value` if given."""
        table = self.find_table()
        table[self.name] = assigned.get("value", table[self.name])
        return table[self.name] if index is None else table[self.name][index]


def _may_change(value: Any) -> bool:
    if type(value) is list:
        return all(map(_may_change, value)) and not any(type(x) is list for x in value)
    return isinstance(value, (int, float, tuple, Tensor, Unusable))


def _list_settings(scheduler: LRScheduler) -> list[_Setting]:
    groups = enumerate(scheduler.optimizer.param_groups)
    settings = [
        _Setting(scheduler, i, k) for i, x in groups for k in x if not isinstance(x[k], int)
    ]
    settings += (_Setting(scheduler, None, name) for name in vars(scheduler))
    return [x for x in settings if x.name != "params" and _may_change(x.find_table()[x.name])]


class _Schedules:
    """Defers the scheduler steps of one run."""

    def __init__(self, effects: SideEffects, stack: contextlib.ExitStack) -> None:
        self._effects, self._stack = effects, stack
        self._shown: dict[tuple[int, str], tuple[_Setting, Any]] = {}
        """By a table's id and a key, what stands there for a value that is not known yet."""
        self._read: list[tuple[set[str], dict[Slot, Any]]] = []
        """For each step, the names that its schedule may read, and their changes so far."""

    def _list_changes(self, names: set[str]) -> dict[Slot, Any]:
        changes = self._effects.list_changes() if names else ()
        own = (x for x in changes if not x[0].place.distance.library_objects)
        return {x: new for x, _, new in own if x.key in names and not x.place.optimizer_part}

    def _defer_assignments(self) -> None:
        for key, (setting, shown) in list(self._shown.items()):
            if (value := setting.find_table().get(setting.name)) is not shown:
                deferred(setting, "")(value=value)
                self._shown[key] = setting, value

    def step(
        self, scheduler: LRScheduler, step: Callable[..., Any], *args: Any, **kwargs: Any
    ) -> None:
        self._defer_assignments()
        deferred(step, _TOO_LATE)(*args, **kwargs)
        for setting in _list_settings(scheduler):
            table, read = setting.find_table(), deferred(setting, _TOO_LATE)
            value = table[setting.name]
            shown = list(map(read, range(len(value)))) if type(value) is list else read()
            self._shown[id(table), setting.name] = setting, shown
            self._stack.enter_context(replacing(table, {setting.name: shown}))
        with compat.without_modes():
            roots = [
                getattr(x, "lr_lambdas", None) for x in self._effects.reachable.schedulers.values()
            ]
            functions = Reachable(roots, self._effects.reachable.modules).functions
        codes = [x.__code__ for x in functions]
        names = {x for code in codes for x in (*list_names(code).all, *code.co_freevars)}
        self._read.append((names - vars(scheduler).keys(), self._list_changes(names)))

    def finish(self) -> None:
        self._defer_assignments()
        for names, before in self._read:
            for slot, value in self._list_changes(names).items():
                if slot not in before or not has_same_leaves(before[slot], value):
                    refuse(
                        f"it changes {slot.path}, which a schedule reads, after scheduler.step(); "
                        "make that call last"
                    )


@contextlib.contextmanager
def deferring_steps(effects: SideEffects) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        schedules = _Schedules(effects, stack)
        for scheduler in effects.reachable.schedulers.values():
            step = functools.partial(schedules.step, scheduler, scheduler.step)
            stack.enter_context(replacing(vars(scheduler), {"step": step}))
        yield
        schedules.finish()
