"""Keeps the programs of a step, and records another where none of them serves."""

from __future__ import annotations

import dataclasses
import gc
import warnings
from collections.abc import Callable, Container, Hashable
from dataclasses import dataclass

from braze import _compiler
from braze._compile.source import Source
from braze._run.conversion import fetch_array
from braze._torch.train import capturing
from braze._torch.train.capturing import Job
from braze._torch.train.programs import Program
from braze.errors import CaptureError, InputError
from braze.executable import Executable

_MOST_PROGRAMS = 32
_SUSPECT_RECORDINGS = 12


@dataclass(eq=False)
class Variant:
    key: Hashable
    """The result of `Job.describe` for the calls that this variant serves."""
    program: Program
    executable: Executable


class Variants:
    def __init__(self, compile_program: Callable[[Program, Source], Executable]) -> None:
        self._compile_program = compile_program
        self._variants: list[Variant] = []
        """The last to be used comes first."""
        self.executables: dict[Hashable, Executable] = {}
        """Programs that differ only in what the host does share one."""
        self._recordings = 0
        """The number of recordings since a program was last reused."""

    def _compile(self, program: Program, source: Source, obstacle: str | None) -> Executable:
        key = source.text, *(fetch_array(x, name).tobytes() for name, x in source.weights.items())
        if key not in self.executables:
            if len(self.executables) == _MOST_PROGRAMS:
                raise InputError(
                    f"the step has been compiled {_MOST_PROGRAMS} times, for sizes that are not "
                    "dynamic or for Python state that keeps changing"
                    + (f", such as {obstacle}" if obstacle else "")
                )
            self.executables[key] = self._compile_program(program, source)
        return self.executables[key]

    def _record(self, job: Job, last: Variant | None) -> Variant:
        """`last` is the likeliest of the variants that do not serve."""
        sizes, table = job.example.sizes.get_values(), job.recipe.gradients
        obstacle = last.program.prepare(sizes, table) if last else None
        changes = last.program.watch.list_changes() if last else []
        numbers = frozenset(last.program.watch.list_changed_numbers() if last else ())
        program, source = capturing.capture(dataclasses.replace(job, changed=numbers))
        if changed := program.prepare(sizes, table):
            raise CaptureError(
                f"cannot capture the training step: it changes {changed} in a way that compiled "
                "code cannot repeat; do that outside the step"
            )
        variant = Variant(job.describe(), program, self._compile(program, source, obstacle))
        if job.lessons.needs_values:  # The example's tensors are as large as a step's.
            gc.collect()
        _compiler.release_free_memory()

        is_alike = last and last.executable is variant.executable
        if last and is_alike and last.program.describe_host_work() == program.describe_host_work():
            job.lessons.idle.update(changes)
        self._recordings += 1
        if self._recordings == _SUSPECT_RECORDINGS:
            warnings.warn(
                "each step is recorded again, which is slow, because of "
                f"{obstacle or 'its arguments'}; work that out before the step, and pass a number",
                stacklevel=1,
            )
        return variant

    def choose(
        self, job: Job, rejected: Container[Variant], make_room: Callable[[], None]
    ) -> Variant:
        """Finds a variant that serves `job`, or else calls `make_room` and records one."""
        key, sizes = job.describe(), job.example.sizes.get_values()
        alike = [x for x in self._variants if x.key == key and x not in rejected]
        serving = (x for x in alike if x.program.prepare(sizes, job.recipe.gradients) is None)
        if found := next(serving, None):
            self._recordings = 0
        else:
            make_room()
            found = self._record(job, alike[0] if alike else None)
        others = [x for x in self._variants if x is not found and not x.program.serves_once]
        self._variants = [found, *others[: 2 * _MOST_PROGRAMS]]
        return found

    def retire(self, variant: Variant) -> None:
        """Drops a variant that serves only once. Call this after each step that it has taken."""
        if variant.program.serves_once:
            self._variants.remove(variant)

    def list_programs(self) -> list[Program]:
        return [x.program for x in self._variants]
