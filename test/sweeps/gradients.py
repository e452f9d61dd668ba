"""Compares the gradients of a compiled training step with eager PyTorch's, on OpInfo's samples.

    python gradients.py [--only scatter nn.functional]

It takes the entries that compile and have a gradient. It fails at a wrong gradient or a crash, and
unless the entries that are refused are exactly those in gaps.toml.
"""

from __future__ import annotations

import argparse
import os
import sys
import warnings
from collections import Counter

import torch
from entries import SIGNALLED, Verdict, judge_all, load_database
from opinfo import Sample, choose_samples, find_difference, load_gaps
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

import braze


class Weighed(nn.Module):
    """Has the samples' operands for parameters, and a weighted sum of the results for its loss."""

    def __init__(self, samples: list[Sample], dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.samples, self.operands = samples, []
        for sample in samples:
            originals = (x for x in tree_leaves(sample.arguments) if isinstance(x, Tensor))
            own = (x.to(dtype) if x.dtype == torch.float32 else x for x in sample.tensors)
            pairs = zip(own, originals, strict=True)
            self.operands.append([nn.Parameter(x) if y.requires_grad else x for x, y in pairs])
        self.trained = nn.ParameterList(x for x in tree_leaves(self.operands) if x.requires_grad)

    def forward(self, zero: Tensor) -> Tensor:
        loss = zero
        for sample, operands in zip(self.samples, self.operands, strict=True):
            for y in sample.run([x.clone() for x in operands]):
                if y.requires_grad:
                    parts = torch.view_as_real(y.resolve_conj()) if y.is_complex() else y
                    loss = loss + (parts.flatten() * torch.arange(parts.numel()).cos()).sum()
        return loss


def _find_expected(model: Weighed) -> tuple[Tensor | None, ...]:
    return torch.autograd.grad(model(torch.zeros(())), list(model.trained), allow_unused=True)


def _has_gradient(sample: Sample) -> bool:
    try:
        _find_expected(Weighed([sample]))
    except Exception:
        return False
    return True


def _is_rounding(ours: Tensor, theirs: Tensor, samples: list[Sample], position: int) -> bool:
    """Whether it is within four times eager's own distance from float64, as where terms cancel."""
    exact = _find_expected(Weighed(samples, torch.float64))[position]
    return bool((ours - exact).abs().max() <= 4 * (theirs - exact).abs().max())


def judge(name: str, count: int = 6) -> Verdict:
    entry = load_database()[name]
    if not entry.supports_autograd or name in load_gaps("record"):
        return Verdict("skipped")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        chosen = choose_samples(entry, torch.float32, count, requires_grad=True)
        if not (samples := list(filter(_has_gradient, chosen))):
            return Verdict("skipped")
        model = Weighed(samples)
        expected = _find_expected(model)
        # After one step, the momentum is the gradient.
        optimizer = torch.optim.SGD(model.parameters(), lr=0, momentum=0.5)
        try:
            braze.compile_training(model, torch.zeros(()), optimizer)(torch.zeros(()))
        except (braze.UnsupportedOpError, braze.CaptureError, braze.InputError) as refusal:
            return Verdict("refused", str(refusal))
        except Exception as error:
            return Verdict("crash", repr(error))
    for i, (x, theirs) in enumerate(zip(model.trained, expected, strict=True)):
        ours = optimizer.state[x].get("momentum_buffer")
        if (ours is None) != (theirs is None):
            return Verdict("wrong", f"only one of the two has a gradient for operand {i}")
        if (
            theirs is not None
            and (difference := find_difference(ours, theirs))
            and not _is_rounding(ours, theirs, samples, i)
        ):
            return Verdict("wrong", f"for operand {i}: {difference}")
    return Verdict("pass")


def main() -> None:
    os.environ["BRAZE_VERIFY_EACH_PASS"] = "1"
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", default=[""], help="the beginnings of entries' names")
    parser.add_argument("--samples", type=int, default=6, help="the most for each entry")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()

    names = [name for name in load_database() if name.startswith(tuple(options.only))]
    verdicts = judge_all(judge, [(name, options.samples) for name in names], options.jobs)
    tally: Counter[str] = Counter()
    surprises = 0
    for name, verdict in zip(names, verdicts, strict=True):
        kind, detail = verdict or SIGNALLED
        tally[kind] += 1
        is_unlisted = kind != "skipped" and (kind == "refused") != (name in load_gaps("gradient"))
        if kind in ("wrong", "crash") or is_unlisted:
            surprises += 1
            text = " ".join(detail.split())[:240] or "gaps.toml lists it"
            print(f"{kind} {name}: {text}", flush=True)
    others = ", ".join(f"{tally[kind]} {kind}" for kind in ("refused", "wrong", "crash"))
    print(f"{tally['pass']} of {tally.total() - tally['skipped']} entries pass; {others}")
    sys.exit(bool(surprises))


if __name__ == "__main__":
    main()
