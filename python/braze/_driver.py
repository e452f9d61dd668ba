"""Drives the native compiler, which is loaded only when it is needed."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from braze._program import Program
from braze.errors import InputError
from braze.executable import Executable, check_threads
from braze.reporting import Guard, Report

if TYPE_CHECKING:
    from braze import _compiler

STAGES = ("aten", "prim", "legal", "exec", "llvm", "asm")
_PORTABLE = ("x86-64-v4", "x86-64-v3", "x86-64")

Arch = str | Sequence[str]


def _sources(programs: Sequence[Program]) -> list[_compiler.Source]:
    from braze import _compiler

    return [
        _compiler.Source(p.text, *(json.dumps(s) if s else "" for s in (p.arguments, p.results)))
        for p in programs
    ]


def _guards(guards: list[_compiler.Guard]) -> list[Guard]:
    return list(
        dict.fromkeys(Guard(g.condition, g.message, g.place, g.blames_input) for g in guards)
    )


class Driver:
    def __init__(self, device: str = "cpu", arch: Arch = "native") -> None:
        archs = _PORTABLE if arch == "portable" else [arch] if isinstance(arch, str) else arch
        if not isinstance(archs, Sequence) or not all(isinstance(a, str) for a in (device, *archs)):
            raise InputError(f"device and arch must be names, got {device!r} and {arch!r}")
        self._device, self._archs = device, list(archs)

    def _options(self, on_stage: Callable[[str], None] | None = None) -> _compiler.Options:
        from braze import _compiler

        return _compiler.Options(
            device=self._device,
            archs=self._archs,
            verifies_each_pass=bool(os.environ.get("BRAZE_VERIFY_EACH_PASS")),
            dump_directory=os.environ.get("BRAZE_DUMP_DIR", ""),
            on_stage=on_stage,
        )

    def check(self, program: Program) -> list[Guard]:
        """Raises what compiling would, or returns the program's guards."""
        from braze import _compiler

        return _guards(_compiler.check(_sources([program]), self._options()))

    def lower(self, programs: Sequence[Program], to: str) -> str:
        from braze import _compiler

        if to not in STAGES:
            raise InputError(f"to must be one of {', '.join(STAGES)}; got {to!r}")
        return _compiler.lower(_sources(programs), getattr(_compiler.Stage, to), self._options())

    def compile(
        self,
        programs: Sequence[Program],
        threads: int | None = None,
        on_stage: Callable[[str], None] | None = None,
    ) -> tuple[Executable, Report]:
        """The report is the executable's own, and the caller may add to it."""
        from braze import _compiler, _runtime

        limit = check_threads(threads)
        weights = {name: x.numpy(force=True) for name, x in programs[-1].weights.items()}
        artifact, found = _compiler.compile(_sources(programs), weights, self._options(on_stage))
        report = Report(
            frontend=", ".join(dict.fromkeys(program.frontend for program in programs)),
            guards=_guards(found.guards),
            kernels=found.kernels,
            launches=found.launches,
            arena_bytes=found.arena_bytes,
        )
        rebuilds = [program.rebuilds for program in programs]
        return Executable(_runtime.Model(artifact, limit), report, rebuilds), report
