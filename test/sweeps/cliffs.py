"""Times every operator of OpInfo at a realistic size beside eager PyTorch, and lists the slower.

    python cliffs.py [--only sort linalg] [--samples 4] [--dtype bfloat16] [--all] [--json FILE]

Each side has one thread, they take turns, and the clock is the thread's CPU time, so other work on
the machine matters little. A ratio is eager's median over Braze's. The sweep fails at a wrong
result, a crash, or a case that is over three times slower than eager.
"""

from __future__ import annotations

import argparse
import json
import os
import signal
import statistics
import sys
import textwrap
import time
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from enlarging import ORDERING, as_function, make_large_samples
from entries import judge_all, load_database
from opinfo import Sample, load_gaps
from torch import Tensor

import braze

CLIFF = 1 / 3
_TOLERANCE = 1e-3
_ROUNDS = 7
# A case gets no further round after this, and none at all if its first call took as long.
_CASE_SECONDS = 0.25
_HANG_SECONDS = 120


@dataclass
class Case:
    name: str
    kind: str
    """`pass`, `wrong`, `refused`, `crash`, or `small` for an entry that could not be enlarged."""
    arguments: str = ""
    detail: str = ""
    eager_ms: float = 0.0
    braze_ms: float = 0.0

    @property
    def ratio(self) -> float:
        return self.eager_ms / self.braze_ms


def describe(sample: Sample) -> str:
    def show(x: Any) -> str:
        if isinstance(x, Tensor):
            kind = "" if x.is_floating_point() else f":{show(x.dtype)}"
            return ("x".join(map(str, x.shape)) or "scalar") + kind
        if isinstance(x, (list, tuple)):
            return f"[{','.join(map(show, x))}]"
        return f"{x:.3g}" if isinstance(x, float) else str(x).removeprefix("torch.")[:20]

    first, args, kwargs = sample.arguments
    return " ".join([*map(show, (first, *args)), *(f"{k}={show(x)}" for k, x in kwargs.items())])


def measure_error(actual: Tensor, expected: Tensor) -> float:
    """Relative to the norm; for integers, which rounding may tip, the share that differs."""
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return float("inf")
    if torch.equal(actual, expected):
        return 0.0
    if not expected.is_floating_point():
        return int((actual != expected).count_nonzero()) / expected.numel()
    agree = (actual == expected) | (actual.isnan() & expected.isnan())
    distance = (actual.double() - expected).masked_fill_(agree, 0).norm()
    error = distance / expected.nan_to_num(0, 0, 0).double().norm() if distance else distance
    return float(error.nan_to_num(nan=float("inf"), posinf=float("inf")))


def _find_difference(
    name: str, sample: Sample, actual: list[Tensor], expected: list[Tensor]
) -> str:
    # A narrow type has too few values for them all to be distinct.
    has_ties = name in ORDERING and sample.arguments[0].dtype not in (torch.float32, torch.float64)
    for i, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if has_ties and theirs.dtype == torch.int64:
            continue
        if (name, i) == ("linalg.eigh", 1):  # An eigenvector's sign is not promised.
            ours = ours * (ours * theirs).sum(-2, keepdim=True).sign()
        error = measure_error(ours, theirs)
        is_half = theirs.is_floating_point() and theirs.itemsize == 2
        if error > (2e-2 if is_half else _TOLERANCE) and not _is_as_exact(sample, i, ours, theirs):
            return f"result {i} is off by {error:.1e}"
    return ""


def _is_as_exact(sample: Sample, index: int, ours: Tensor, theirs: Tensor) -> bool:
    """Whether both are about as far from float64's result, as in a sum that cancels."""
    try:
        wide = [x.double() if x.is_floating_point() else x for x in sample.tensors]
        exact = sample.run(wide)[index].to(theirs.dtype)
    except RuntimeError:
        return False
    return measure_error(ours, exact) <= 4 * measure_error(theirs, exact) < float("inf")


def _time(function: Callable[..., Any], tensors: list[Tensor]) -> tuple[float, Any]:
    start = time.thread_time()
    results = function(*tensors)
    return time.thread_time() - start, results


def _compare(name: str, sample: Sample) -> Case:
    arguments, eager = describe(sample), as_function(sample)
    # Each has its own, since some operators write to theirs.
    theirs, ours = sample.tensors, sample.tensors
    try:
        compiled = braze.compile(eager, tuple(ours), threads=1, verify=False, cache=False)
        first_seconds, actual = _time(compiled, ours)
    except (braze.UnsupportedOpError, braze.CaptureError, braze.InputError) as refusal:
        return Case(name, "refused", arguments, str(refusal))
    except Exception as error:
        return Case(name, "crash", arguments, repr(error))
    eager_seconds, expected = _time(eager, theirs)
    difference = _find_difference(name, sample, actual, expected)
    del actual, expected

    rounds = [(eager_seconds, first_seconds)] if first_seconds > _CASE_SECONDS else []
    while len(rounds) < _ROUNDS and sum(map(sum, rounds)) < _CASE_SECONDS:
        rounds.append((_time(eager, theirs)[0], _time(compiled, ours)[0]))
    eager_ms, braze_ms = (statistics.median(times) * 1e3 for times in zip(*rounds, strict=True))
    return Case(name, "wrong" if difference else "pass", arguments, difference, eager_ms, braze_ms)


def judge(name: str, dtype: torch.dtype = torch.float32, count: int = 2) -> list[Case]:
    """It gives no case where there is nothing to compare."""
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        samples = make_large_samples(name, dtype, count)
        if samples is None:
            return []
        return [_compare(name, sample) for sample in samples] or [Case(name, "small")]


def _judge_or_die(name: str, dtype: torch.dtype, count: int) -> list[Case]:
    """The alarm has no handler, so it ends the process even within a kernel."""
    load_database()
    signal.alarm(_HANG_SECONDS)
    try:
        return judge(name, dtype, count)
    except Exception as error:
        return [Case(name, "crash", detail=repr(error))]
    finally:
        signal.alarm(0)


def report(cases: list[Case], shows_all: bool) -> bool:
    """Prints the cases, the worst first, and says whether the sweep passes."""
    timed = sorted((case for case in cases if case.braze_ms), key=lambda case: case.ratio)
    print(f"{'':100}{'eager ms':>10}{'braze ms':>10}{'ratio':>9}")
    for case in timed:
        if shows_all or case.ratio < 1:
            label = f"{case.name:36} {case.arguments}"
            print(
                f"{label:100.100}{case.eager_ms:10.2f}{case.braze_ms:10.2f}"
                f"{case.ratio:8.3f}x{' wrong' * (case.kind == 'wrong')}"
            )
    for case in cases:
        if case.kind in ("wrong", "refused", "crash"):
            print(
                f"{case.kind} {case.name} {case.arguments}: {' '.join(case.detail.split())[:200]}"
            )
    if small := [case.name for case in cases if case.kind == "small"]:
        print(textwrap.fill(f"not enlarged, or with too little work: {' '.join(small)}", 100))

    kinds, ratios = [case.kind for case in cases], [case.ratio for case in timed]
    cliffs = sum(ratio < CLIFF for ratio in ratios)
    mean = f", geometric mean {statistics.geometric_mean(ratios):.2f}x" if ratios else ""
    print(
        f"{len(timed)} cases of {len({case.name for case in timed})} entries{mean}; "
        f"{sum(ratio < 1 for ratio in ratios)} slower than eager, {cliffs} over three times; "
        + ", ".join(f"{kinds.count(kind)} {kind}" for kind in ("wrong", "refused", "crash"))
    )
    return not (cliffs or "wrong" in kinds or "crash" in kinds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", default=[""], help="the beginnings of entries' names")
    parser.add_argument("--samples", type=int, default=2, help="the most to scale for an entry")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--all", action="store_true", help="also list the cases that are faster")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--json", type=Path, help="also write every case to this file")
    options = parser.parse_args()

    known = (name for name in load_database() if name not in load_gaps("record"))
    names = [name for name in known if name.startswith(tuple(options.only))]
    if not names:
        parser.error("--only matches no entry that Braze compiles")
    # Otherwise malloc at times returns a large result's pages to the system, and the faults of the
    # next call take ten times as long as a cheap operator. The workers inherit these.
    os.environ.setdefault("MALLOC_MMAP_THRESHOLD_", str(32 << 20))
    os.environ.setdefault("MALLOC_TRIM_THRESHOLD_", str(1 << 30))
    jobs = [(name, getattr(torch, options.dtype), options.samples) for name in names]
    cases: list[Case] = []
    for name, found in zip(names, judge_all(_judge_or_die, jobs, options.jobs), strict=True):
        cases += [Case(name, "crash", detail="a signal, or a hang")] if found is None else found
        if options.json:
            options.json.write_text(json.dumps([asdict(case) for case in cases], indent=1))
    sys.exit(not report(cases, options.all))


if __name__ == "__main__":
    main()
