"""Captures one entry point of a model, with the best front end that can."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from braze._compile.diagnostics import FixedDimensionError
from braze._compile.session import Session
from braze._compile.source import Source, Weights
from braze._torch.effects.reachable import Reachable
from braze._torch.example import Example
from braze._torch.fx import exporting
from braze._torch.record.inference import Recording, RecordingRefused
from braze._torch.torchscript import jit, scripting, tracing
from braze.errors import BrazeError, CaptureError, InputError, UnsupportedOpError
from braze.reporting import Guard

FRONTENDS = ("record", "trace", "script", "export")
Frontend = Callable[[str, Any, Example, Weights], Source]


class Captured(NamedTuple):
    program: Source
    guards: list[Guard]

    def count_guards(self) -> tuple[int, int]:
        """Counts the guards that capture added unasked: those on values, and then all."""
        own = [guard for guard in self.guards if guard.is_from_capture and not guard.is_declared]
        return sum(not guard.condition for guard in own), len(own)


@dataclasses.dataclass(frozen=True)
class Chooser:
    name: str
    example: Example
    earlier: Weights
    checker: Session | None
    """If set, each attempt is checked, and raises whatever would keep it from compiling."""
    is_alone: bool = True
    """Whether the model has no other entry point."""

    def attempt(self, frontend: Frontend, callee: Any) -> Captured:
        """Leaves each `Dim.AUTO` free, unless the model or one of its operators needs it fixed."""
        sizes = self.example.sizes
        try:
            return self._attempt_as_is(frontend, callee)
        except UnsupportedOpError:
            if not sizes.optional:
                raise
        symbols = sorted(sizes.optional)
        settled: list[str] = []
        # No error says which size is at fault, so all are fixed, and then freed one at a time.
        with sizes.fixing(symbols):
            self._attempt_as_is(frontend, callee)
        for i, symbol in enumerate(symbols):
            try:
                with sizes.fixing([*settled, *symbols[i + 1 :]]):
                    self._attempt_as_is(frontend, callee)
            except UnsupportedOpError:
                settled.append(symbol)
        for symbol in settled:
            sizes.fix(symbol)
        return self._attempt_as_is(frontend, callee)

    def _attempt_as_is(self, frontend: Frontend, callee: Any) -> Captured:
        sizes = self.example.sizes
        while True:
            try:
                program = frontend(self.name, callee, self.example, self.earlier)
                program = dataclasses.replace(program, ranges=sizes.list_ranges())
                return Captured(program, self.checker.check(program).guards if self.checker else [])
            except FixedDimensionError as error:
                if error.symbol not in sizes.optional:
                    raise
                sizes.fix(error.symbol)

    def attempt_script(self, callee: Any, *, is_python: bool) -> Captured:
        """Numbers are run-time values, unless the model needs one of them to be a constant."""
        importing = functools.partial(scripting.import_script, is_python=is_python)
        try:
            return self.attempt(functools.partial(importing, fixes_numbers=False), callee)
        except UnsupportedOpError:
            return self.attempt(functools.partial(importing, fixes_numbers=True), callee)
        except InputError:
            if self.is_alone or not self.checker:
                raise
            # The method may fail only until another one has set an attribute, so skip the check.
            return dataclasses.replace(self, checker=None).attempt_script(
                callee, is_python=is_python
            )

    def choose(self, callee: Any, frontend: str, recording: Recording) -> Captured:
        attempts: dict[str, Callable[[], Captured]] = {
            "record": lambda: self.attempt(recording.record, callee),
            "trace": lambda: self.attempt(functools.partial(tracing.trace, recording), callee),
            "script": lambda: self.attempt_script(
                scripting.script(callee, frontend == "script"), is_python=True
            ),
            "export": lambda: self.attempt(functools.partial(exporting.export, recording), callee),
        }
        if frontend != "auto":
            return attempts[frontend]()

        captures: list[Captured] = []
        failures: list[BrazeError] = []
        # A script keeps a loop of unknown length, a trace keeps the sizes inside a TorchScript
        # submodule dynamic, and export reads `torch.cond` and its like.
        for each in ("record", "script", "trace", "export"):
            if each == "trace" and not any(map(jit.is_torchscript, Reachable([callee]).modules)):
                continue
            if each == "export" and (captures or type(failures[0]) is not CaptureError):
                break
            try:
                captures.append(attempts[each]())
            except (CaptureError, InputError, UnsupportedOpError) as failure:
                failures.append(failure)
            # Only the recorder follows a tensor from device to device.
            if recording.depends_on_gpus:
                break
            if captures and (
                not any(captures[-1].count_guards())
                or "places" in (captures[-1].program.arguments or ())
            ):
                break
        if captures:
            return min(captures, key=Captured.count_guards)
        if isinstance(failures[0], RecordingRefused):
            raise failures[0]
        for error in (x for x in failures if not isinstance(x, CaptureError)):
            raise error
        raise CaptureError("\n".join(map(str, failures))) from failures[0].__cause__
