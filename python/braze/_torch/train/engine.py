"""Takes training steps: finds the program for each, with the other processes, and runs it."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Container
from typing import Any

import torch

from braze._compile.diagnostics import FixedDimensionError
from braze._compile.session import Session
from braze._compile.source import Source
from braze._run.interrupts import uninterrupted
from braze._torch.effects.reachable import Reachable
from braze._torch.example import Example
from braze._torch.resolve.resolver import Resolver
from braze._torch.train import collectives, gradients, replicas
from braze._torch.train.arguments import Arguments, expect_no_gradients
from braze._torch.train.capturing import Job
from braze._torch.train.execution import Executor
from braze._torch.train.programs import Program
from braze._torch.train.recipe import Recipe
from braze._torch.train.replicas import Members, Team
from braze._torch.train.variants import Variant, Variants
from braze._torch.train.watching import Lessons
from braze.errors import CaptureError, ExecutionError, InputError, UnsupportedOpError
from braze.executable import Executable

# The most recordings that may be made because a guard on a value has failed.
_MOST_EXTRA_RECORDINGS = 8


def open_session(
    device: Any, *, fallback: bool = False, decompositions: Any = None, **options: Any
) -> Session:
    """Takes the options of `compile_training` that concern the compiler."""
    return Session(device, resolver=Resolver(decompositions, fallback=fallback), **options)


class Engine:
    def __init__(
        self,
        recipe: Recipe,
        session: Session,
        dynamic_shapes: Any,
        seed: int,
        *,
        fixes_types: bool = False,
    ) -> None:
        """With `fixes_types`, all calls must have the shapes and the constants of the first."""
        self._session, self._resolver, self._lessons = session, session.resolver, Lessons()
        self._arguments = Arguments(recipe.signature, dynamic_shapes, are_fixed=fixes_types)
        self._recipe = dataclasses.replace(recipe, run=functools.partial(self._record, recipe.run))
        self._variants, self._executor = Variants(self._compile), Executor(recipe.gradients)
        self._extra_recordings = 0
        self.seed, self.calls = seed, 0
        self._team: Team | None = None
        self._unequal: list[torch.Tensor] = []
        """The tensors that must still get the first process's values."""
        if replicas.count_processes() > 1:
            self._find_team()

    def _find_team(self) -> None:
        recipe = self._recipe
        modules = Reachable(recipe.roots, recipe.unused()).modules
        if wrappers := collectives.list_wrappers(modules):
            group = wrappers[0].process_group
            self._team = Team(group) if group.size() > 1 else None
        elif recipe.list_averaged:
            self._team = Team(torch.distributed.group.WORLD)
            own = (x for each in modules for x in (*each.parameters(False), *each.buffers(False)))
            self._unequal = list({id(x): x for x in own}.values())

    def _record(self, run: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        args, kwargs = self._arguments.show_texts((args, kwargs))
        return run(*args, **kwargs)

    def _compile(self, program: Program, source: Source) -> Executable:
        if self._team is None and (group := program.findings.schedule.group) is not None:
            self._team = Team(group)
        return self._session.compile([source], exchanges=self._team)[0]

    def prepare(
        self,
        args: Any,
        kwargs: Any,
        keeps_gradients: bool = True,
        rejected: Container[Variant] = (),
        members: Members | None = None,
    ) -> tuple[Variant, Example]:
        """The program for a call with these arguments."""
        variant = None
        while variant is None:
            example = self._arguments.read(args, kwargs)
            group = self._team.group if self._team else None
            job = Job(
                self._recipe,
                self._resolver,
                self._lessons,
                example,
                keeps_gradients,
                group,
                members,
            )
            try:
                variant = self._variants.choose(job, rejected, self._executor.copies.vacate)
            except (CaptureError, FixedDimensionError, UnsupportedOpError):
                if not self._arguments.retreat():
                    raise
        expect_no_gradients(example, variant.program.parameters)
        # This waits until there is a program, since a refused step must leave the model as it was.
        if self._team and self._unequal:
            with uninterrupted():
                self._team.adopt_first(self._unequal)
                self._unequal = []
        return variant, example

    def _agree(self, prepare: Callable[..., tuple[Variant, Example]]) -> tuple[Variant, Example]:
        """Prepares a program that exchanges the same tensors in every process."""
        members = None
        while True:
            try:
                variant, example = prepare(members)
            except Exception:
                if self._team and not self._unequal:
                    self._team.decline()
                raise
            schedule, device = variant.program.findings.schedule, variant.executable.device
            if not self._team or schedule.group is None or self._team.agree(schedule, device):
                return variant, example
            if members is not None:
                raise ExecutionError(
                    "the processes' steps exchange different tensors; each must have the same "
                    "model, and make the same backward passes and collective calls"
                )
            members = self._team.unite(schedule.members)

    def _try(self, variant: Variant, example: Example) -> list[Any]:
        variant.executable.manual_seed(
            (self.seed << 128) + (replicas.get_rank() << 64) + self.calls
        )
        try:
            return self._executor.run(variant, example.tensors)
        finally:
            if self._team:
                self._team.abandon()

    def step(
        self,
        args: Any,
        kwargs: Any,
        *,
        keeps_gradients: bool = True,
        then: Callable[[], object] = lambda: None,
    ) -> Any:
        """`then` is the caller's own bookkeeping, which comes before the step's deferred calls."""
        rejected: list[Variant] = []
        while True:
            known = self._variants.list_programs() if rejected else []
            prepare = functools.partial(self.prepare, args, kwargs, keeps_gradients, rejected)
            variant, example = self._agree(prepare)
            is_extra = bool(rejected) and variant.program not in known
            self._extra_recordings += is_extra
            # Ctrl-C must not fall between a step and its bookkeeping.
            with uninterrupted():
                try:
                    values = self._try(variant, example)
                except InputError as error:
                    # A guard has failed and nothing has changed, so another program may serve.
                    if not variant.program.has_guards:
                        raise
                    if is_extra or self._team or self._extra_recordings >= _MOST_EXTRA_RECORDINGS:
                        advice = (
                            "Keep that value in a tensor, or return it and use it outside the step"
                        )
                        raise InputError(f"{error}. {advice}") from None
                    rejected.append(variant)
                    continue
                self._variants.retire(variant)
                self.calls += 1
                then()
                return variant.program.findings.script.replay(values)

    def detach(self) -> None:
        self._executor.copies.vacate()
        for executable in self._variants.executables.values():
            executable.detach()

    def forget_dropped_gradients(self) -> None:
        for program in self._variants.list_programs():
            gradients.forget_dropped(program.parameters)
