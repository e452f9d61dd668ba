"""Compares a compiled model with PyTorch, on the example inputs and on others."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from braze._compile import probes, rounding
from braze._compile.capture import Entry
from braze._run import conversion, device_calls
from braze._run.containers import split
from braze._run.pytrees import child_path
from braze._torch import fast_paths
from braze._torch.dithering import CodeDithering, Dithering
from braze._torch.effects.reachable import Reachable
from braze._torch.effects.side_effects import SideEffects
from braze._torch.places import OnHost
from braze._torch.widening import HALVES, Widening
from braze.device import DeviceTensor
from braze.errors import (
    ArtifactError,
    DeviceMemoryError,
    DeviceUnavailableError,
    ExecutionError,
    InputError,
    VerificationError,
)
from braze.executable import Executable

# Deep float32 networks differ from PyTorch by about 1e-5 of their outputs' scale.
_DEFAULT_TOLERANCE = 1e-3
# Where a model rounds to a narrower type, one flipped rounding changes that type's last digit.
_COARSE_TOLERANCES = {"tf32": 2e-2, "float16": 2e-2, "bfloat16": 1e-1, "int8": 2e-2}
# A made-up input may fall on a tie or a threshold, where rounding changes a few elements at will.
_MOST_WRONG_SHARE = 0.1
# A result of a few quantized values, or an ordering, may survive several noisy runs unchanged.
_MOST_DITHERED_RUNS = 16
# The median row of a language model with quantized activations differs by less than this.
_MOST_ROW_NOISE = 0.1

Results = list[tuple[str, Any]]
"""The leaves of a result, and the inputs as the call has left them, with their paths."""


class _Call(NamedTuple):
    description: str
    tensors: Sequence[Tensor]
    results: Results
    """The compiled model's results."""
    is_made_up: bool = False


class _Unverifiable(Exception):
    pass


def _leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    parts = None if isinstance(value, (Tensor, DeviceTensor)) else split(value, any_object=True)
    if parts is None:
        yield path, value
        return
    for i, child in enumerate(parts.children):
        yield from _leaves(child, child_path(path, parts.keys[i] if parts.keys else i))


def _copy(value: Any) -> Any:
    if isinstance(value, DeviceTensor):
        return conversion.to_torch(device_calls.to_host(value))
    return value.to("cpu", copy=True) if isinstance(value, Tensor) else value


def _run(callee: Callable[..., Any], entry: Entry, given: Sequence[Tensor]) -> Results:
    tensors = [tensor.clone() for tensor in given]
    if identities := (entry.program.arguments or {}).get("identities"):
        tensors = [tensors[first] for first in identities]
    args, kwargs = entry.example.arguments_with(tensors)
    with torch.no_grad(), contextlib.ExitStack() as contexts:
        if callee is entry.reference and entry.program.names_gpus:
            # PyTorch skips its fast paths under a mode such as `OnHost`, so imitate them.
            contexts.enter_context(fast_paths.imitating(Reachable([callee]).modules))
            contexts.enter_context(OnHost(tensors, entry.example.tensors))
        copies = [(path, _copy(x)) for path, x in _leaves(callee(*args, **kwargs), "result")]
    return [*copies, *zip((name for name, _ in entry.example.arrays), tensors, strict=True)]


def _run_compiled(compiled: Callable[..., Any], entry: Entry, *, makes_up: bool) -> list[_Call]:
    """Runs the example and made-up inputs, and returns the calls that the model accepts.

    A refused call changes no state, so it can be left out.
    """
    example = entry.example.copy_tensors()
    calls = [_Call("the example inputs", example, _run(compiled, entry, example))]

    def attempt(description: str, tensors: list[Tensor]) -> bool:
        with contextlib.suppress(InputError, ExecutionError):
            calls.append(_Call(description, tensors, _run(compiled, entry, tensors), True))
            return True
        return False

    scaled = probes.scale(example)
    if makes_up and any(x is not y for x, y in zip(scaled, example, strict=True)):
        attempt("other values", scaled)
    if makes_up:
        any(attempt("other sizes", tensors) for tensors in probes.list_other_sizes(entry.example))
    if len(calls) == 1 and attempt("a second call", list(example)):
        calls[-1] = calls[-1]._replace(is_made_up=False)
    return calls


def _run_eagerly(
    entry: Entry, calls: Sequence[_Call], mode: Widening | Dithering | None = None
) -> list[Results]:
    """The results of `calls`, up to the first at which PyTorch raises."""
    effects, results = SideEffects(entry.owner, written=entry.program.written), []
    with contextlib.suppress(Exception), effects:
        effects.rehearse(lambda: _run(entry.reference, entry, calls[0].tensors))
        for call in calls:
            tensors = list(map(mode.convert, call.tensors)) if mode else call.tensors
            with mode or contextlib.nullcontext():
                results.append(_run(entry.reference, entry, tensors))
    return results


@dataclass
class _Tolerances:
    given: Mapping[str, float]
    default: float = _DEFAULT_TOLERANCE

    def find_difference(self, actual: Any, expected: Any, allowance: float) -> str | None:
        """`allowance` is the share of a tensor's elements that may differ."""
        if isinstance(expected, (int, float)) and isinstance(actual, (int, float, Tensor)):
            actual, expected = (torch.as_tensor(x, dtype=torch.float64) for x in (actual, expected))
        if not isinstance(expected, Tensor) or not isinstance(actual, Tensor):
            is_same = type(actual) is type(expected) and actual == expected
            return None if is_same else f"is {actual!r}, where PyTorch has {expected!r}"
        if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
            return (
                f"is {actual.dtype}{list(actual.shape)}, where PyTorch has "
                f"{expected.dtype}{list(expected.shape)}"
            )
        wrong = actual != expected
        if (expected.is_floating_point() or expected.is_complex()) and wrong.any():
            finite = expected[expected.isfinite()].abs().double()
            scale = float(finite.square().mean().sqrt().nan_to_num())
            rtol = self.given.get("rtol", self.default)
            atol = self.given.get("atol", self.default * scale + 1e-5)
            wrong = ~torch.isclose(actual, expected, rtol, atol, equal_nan=True)
        if int(wrong.sum()) <= allowance * wrong.numel():
            return None
        distance = float(rounding.subtract(actual, expected)[wrong].abs().max())
        count = f"{int(wrong.sum())} of {wrong.numel()}"
        return f"differs from PyTorch's in {count} elements, by up to {distance:.3g}"


def _choose_tolerance(executable: Executable) -> float:
    coarse = (_COARSE_TOLERANCES[name] for name in executable.report().rounds_to)
    return max(coarse, default=_DEFAULT_TOLERANCE)


class Verifier:
    def __init__(self, option: bool | Mapping[str, float]) -> None:
        self.is_on, given = (
            option is not False,
            dict(option) if isinstance(option, Mapping) else {},
        )
        is_valid = set(given) <= {"rtol", "atol"} and all(
            isinstance(value, (int, float)) and value >= 0 for value in given.values()
        )
        if not is_valid or not isinstance(option, (bool, Mapping)):
            raise InputError(f"verify must be a bool, or a dict of rtol and atol; got {option!r}")
        self._tolerances, self._has_halves, self._has_codes = _Tolerances(given), False, False

    def _find_fault(
        self, entry: Entry, calls: list[_Call], *, dithers_floats: bool = True
    ) -> tuple[_Call, str | None]:
        """The first call that differs and how, or else the last that PyTorch accepts."""
        expected = _run_eagerly(entry, calls)
        if not expected:
            raise _Unverifiable("PyTorch raises on the example inputs")

        @functools.cache
        def rerun(seed: int | None) -> list[Results]:
            dither = CodeDithering if self._has_codes else Dithering
            return _run_eagerly(entry, calls, Widening() if seed is None else dither(seed))

        def is_rounding(ours: Any, theirs: Any, i: int, k: int) -> bool:
            def find(seed: int | None) -> Any:
                other = rerun(seed)[i : i + 1]
                return other[0][k][1] if other and len(other[0]) == len(expected[i]) else None

            # A detector's labels follow the order of its scores.
            is_coarse = getattr(theirs, "dtype", None) in (torch.float32, torch.int64)
            if self._has_halves and rounding.is_as_precise(ours, theirs, find(None)):
                return True
            dithers = self._has_codes or (is_coarse and dithers_floats)
            noisy = map(find, range(_MOST_DITHERED_RUNS))
            return dithers and rounding.is_within_noise(ours, theirs, noisy)

        for i, (call, theirs) in enumerate(zip(calls, expected, strict=False)):
            if len(call.results) != len(theirs):
                return call, f"the result of {entry.name}() has other containers than PyTorch's"
            allowance = _MOST_WRONG_SHARE * call.is_made_up
            for k, ((_, ours), (path, value)) in enumerate(zip(call.results, theirs, strict=True)):
                difference = self._tolerances.find_difference(ours, value, allowance)
                if difference and (self._tolerances.given or not is_rounding(ours, value, i, k)):
                    return call, f"'{path}' of {entry.name}() {difference}"
        return calls[len(expected) - 1], None

    def _is_unstable(self, entry: Entry, calls: list[_Call]) -> bool:
        """Whether PyTorch's own result for the last call is mostly rounding error."""
        nudged = [*calls[:-1], calls[-1]._replace(tensors=probes.nudge(calls[-1].tensors))]
        results = _run_eagerly(entry, nudged)
        own = [call._replace(results=x) for call, x in zip(calls, results, strict=False)]
        return len(own) == len(calls) and bool(
            self._find_fault(entry, own, dithers_floats=False)[1]
        )

    def _recurs(self, executable: Executable, entry: Entry, calls: list[_Call]) -> bool:
        """Whether the last call differs on nearby values too, as it does unless by chance."""
        compiled, again = executable.clone().methods[entry.name], []
        with contextlib.suppress(InputError, ExecutionError), torch.random.fork_rng(devices=[]):
            for call in calls:
                tensors = probes.scale(call.tensors) if call is calls[-1] else call.tensors
                again.append(call._replace(tensors=tensors, results=_run(compiled, entry, tensors)))
        return len(again) < len(calls) or self._find_fault(entry, again)[1] is not None

    def _compare(self, executable: Executable, entry: Entry) -> list[str]:
        """Says what the entry point has been verified on."""
        # A loop might never end on other values, and PyTorch's kernels might not check them.
        makes_up = not entry.program.has_loops and not executable.report().fallbacks
        try:
            with torch.random.fork_rng(devices=[]):
                calls = _run_compiled(
                    executable.clone().methods[entry.name], entry, makes_up=makes_up
                )
        except (InputError, ExecutionError) as error:
            # PyTorch would go on until memory ends. `PackedList::describeExcess` owns the text.
            is_excess = "it grows a list that is longer than the limit" in str(error)
            example = _Call("", entry.example.copy_tensors(), [])
            if not is_excess and not _run_eagerly(entry, [example]):
                raise _Unverifiable("PyTorch raises on the example inputs") from None
            message = f"the compiled model refuses the example inputs: {error}"
            raise VerificationError(message) from error
        except (ArtifactError, DeviceUnavailableError, DeviceMemoryError) as error:
            raise _Unverifiable(error) from None

        call, fault = self._find_fault(entry, calls)
        calls = calls[: [x is call for x in calls].index(True) + 1]
        may_be_chance = fault and call.is_made_up
        if may_be_chance and (
            self._is_unstable(entry, calls) or not self._recurs(executable, entry, calls)
        ):
            calls.pop()
        elif fault:
            looser = (
                "looser tolerances"
                if self._tolerances.given
                else "verify={'rtol': ..., 'atol': ...}"
            )
            raise VerificationError(
                f"{fault}, on {call.description}. If that is rounding, pass {looser} or "
                "verify=False"
            )
        return [each.description for each in calls]

    def compare_rows(
        self, executable: Executable, actual: Tensor, expected: Tensor, name: str
    ) -> None:
        """Judges by the median row, since one flipped rounding may send a row to another expert."""
        fault = None
        if self._tolerances.given:
            fault = self._tolerances.find_difference(actual, expected, 0)
        elif not torch.equal(is_finite := actual.isfinite(), expected.isfinite()):
            fault = "is not finite where PyTorch's is, or the reverse"
        else:
            gaps, sizes = (x.where(is_finite, 0).norm(dim=1) for x in (actual - expected, expected))
            noise = _MOST_ROW_NOISE * ("int8" in executable.report().rounds_to)
            if (error := float((gaps / sizes).nanmedian())) > max(
                _choose_tolerance(executable), noise
            ):
                fault = f"differs from PyTorch's by {error:.2%}"
        if fault:
            raise VerificationError(
                f"a row of {name} {fault}. If that is rounding, pass "
                "verify={'rtol': ..., 'atol': ...} or verify=False"
            )

    def run(self, executable: Executable, entries: Sequence[Entry]) -> str:
        """Raises VerificationError, or returns a verdict for the report."""
        if not self.is_on:
            return "no: verify=False"
        report = executable.report()
        if report.is_random:
            return "no: the model draws random numbers"
        self._tolerances.default = _choose_tolerance(executable)
        self._has_halves = any(getattr(torch, name, None) in HALVES for name in report.rounds_to)
        self._has_codes = "int8" in report.rounds_to
        kinds: dict[str, None] = {}
        reasons = []
        for entry in entries:
            try:
                kinds |= dict.fromkeys(self._compare(executable, entry))
            except _Unverifiable as reason:
                reasons.append(reason)
        return f"no: {reasons[0]}" if reasons else f"yes, on {' and '.join(kinds)}"
