"""Compares Braze with eager PyTorch on PyTorch's own database of operator samples, OpInfo.

    python opinfo.py [--only scatter nn.functional] [--frontend export] [--dtype bfloat16]
    python opinfo.py --errors [--only scatter]

In float32 it fails unless the entries that are refused are exactly those in gaps.toml. In any
dtype it fails at a wrong result or a crash. With --errors it runs error_inputs.py instead.
"""

from __future__ import annotations

import argparse
import functools
import itertools
import os
import sys
import tomllib
import warnings
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import error_inputs
import torch
from entries import SIGNALLED, Verdict, judge_all, load_database
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

import braze

FRONTENDS = ("record", "export")
_CANDIDATES = 150


@functools.cache
def load_gaps(frontend: str) -> dict[str, str]:
    """The entries that are known to be refused in float32, each with the reason.

    With `"gradient"`, these include the ones whose gradient is.
    """
    gaps = tomllib.loads(Path(__file__).with_name("gaps.toml").read_text(encoding="utf-8"))["gap"]
    return {
        name: gap["reason"]
        for gap in gaps
        if gap.get("frontend", frontend) == frontend
        for name in gap["entries"]
    }


@dataclass
class Sample:
    operator: Any
    arguments: Any

    @property
    def tensors(self) -> list[Tensor]:
        return [x.detach().clone() for x in tree_leaves(self.arguments) if isinstance(x, Tensor)]

    def run(self, tensors: list[Tensor]) -> list[Any]:
        remaining = iter(tensors)
        first, args, kwargs = tree_map_only(Tensor, lambda _: next(remaining), self.arguments)
        return list(tree_leaves(self.operator(first, *args, **kwargs)))

    def has_one_answer(self) -> bool:
        """Whether it maps dense tensors to others, and draws no random numbers."""
        before = torch.get_rng_state()
        try:
            results = self.run(self.tensors)
        except Exception:
            return False
        return (
            bool(self.tensors and results)
            and torch.equal(before, torch.get_rng_state())
            and all(
                isinstance(x, Tensor) and x.layout == torch.strided
                for x in (*self.tensors, *results)
            )
        )


def choose_samples(entry: Any, dtype: torch.dtype, count: int, **options: bool) -> list[Sample]:
    has_garbage = "empty" in entry.name or entry.name.startswith("resize")
    reseeds = "wrapper_set_seed" in getattr(getattr(entry.op, "__code__", None), "co_names", ())
    if has_garbage or reseeds or dtype not in entry.supported_dtypes("cpu"):
        return []
    torch.manual_seed(0)
    given = itertools.islice(entry.sample_inputs("cpu", dtype, **options), _CANDIDATES)
    samples = [Sample(entry.op, (x.input, x.args, x.kwargs)) for x in given]
    usable = [sample for sample in samples if sample.has_one_answer()]
    return usable[:: -(-len(usable) // count)] if usable else []


def find_difference(actual: Tensor, expected: Tensor) -> str:
    tolerances = {}
    if (expected.is_floating_point() or expected.is_complex()) and expected.numel():
        scale = float(expected.abs().nan_to_num(0, 0, 0).max().clamp(1, 1e3))
        rtol, atol = (2e-2, 1e-2) if expected.itemsize == 2 else (1e-4, 1e-5)
        tolerances = {"rtol": rtol, "atol": atol * scale}
    try:
        torch.testing.assert_close(actual, expected, equal_nan=True, **tolerances)
    except AssertionError as difference:
        return str(difference)
    return ""


def judge(name: str, frontend: str, dtype: torch.dtype = torch.float32, count: int = 6) -> Verdict:
    """`pass`, `refused`, `wrong`, `crash`, or `skipped` where there is nothing to compare.

    All samples of an entry are one program, since compiling takes longer than they do.
    """
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        samples = choose_samples(load_database()[name], dtype, count)
        if not samples:
            return Verdict("skipped")

        def run_all(*operands: list[Tensor]) -> list[list[Any]]:
            return [sample.run(own) for sample, own in zip(samples, operands, strict=True)]

        ours, theirs = ([sample.tensors for sample in samples] for _ in range(2))
        try:
            compiled = braze.compile(run_all, tuple(ours), frontend=frontend, verify=False)
            actual = compiled(*ours)
        except (braze.UnsupportedOpError, braze.CaptureError, braze.InputError) as refusal:
            return Verdict("refused", str(refusal))
        except Exception as error:
            return Verdict("crash", repr(error))
        # What the samples wrote to their operands counts too.
        pairs = zip([*actual, *ours], [*run_all(*theirs), *theirs], strict=True)
        for i, (results, expected) in enumerate(pairs):
            for difference in filter(None, map(find_difference, results, expected)):
                return Verdict("wrong", f"in sample {i % len(samples)}: {difference}")
    return Verdict("pass")


def main() -> None:
    os.environ["BRAZE_VERIFY_EACH_PASS"] = "1"
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", default=[""], help="the beginnings of entries' names")
    parser.add_argument("--errors", action="store_true", help="sweep what PyTorch refuses")
    parser.add_argument("--frontend", nargs="+", choices=FRONTENDS, default=FRONTENDS)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--samples", type=int, default=6, help="the most for each entry")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()

    names = [name for name in load_database() if name.startswith(tuple(options.only))]
    if options.errors:
        sys.exit(bool(error_inputs.sweep(names, options.jobs)))
    dtype, surprises = getattr(torch, options.dtype), 0
    for frontend in options.frontend:
        jobs = [(name, frontend, dtype, options.samples) for name in names]
        tally: Counter[str] = Counter()
        for name, verdict in zip(names, judge_all(judge, jobs, options.jobs), strict=True):
            kind, detail = verdict or SIGNALLED
            tally[kind] += 1
            is_unlisted = (kind == "refused") != (name in load_gaps(frontend))
            if kind in ("wrong", "crash") or (dtype == torch.float32 and is_unlisted):
                surprises += 1
                text = " ".join(detail.split())[:240] or "gaps.toml lists it"
                print(f"{frontend} {kind} {name}: {text}", flush=True)
        compared = tally.total() - tally["skipped"]
        others = ", ".join(f"{tally[kind]} {kind}" for kind in ("refused", "wrong", "crash"))
        print(f"{frontend}: {tally['pass']} of {compared} entries pass; {others}", flush=True)
    sys.exit(bool(surprises))


if __name__ == "__main__":
    main()
