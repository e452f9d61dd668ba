"""Compare each zoo model's arena with its largest set of live tensors, and weigh a loaded model.

python memory.py [--models resnet18 gin]
"""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
import zoo

import braze

_FUNCTIONS = {"min": min, "max": max, "floordiv": int.__floordiv__, "mod": int.__mod__, "int": int}

# Runs in a process without PyTorch, and prints the bytes that loading and attaching add.
_WEIGH = """
import sys, braze
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096
before = resident()
model = braze.load(sys.argv[1])
model.attach()
print(resident() - before)
"""


def _evaluate(size: str, unknown: int) -> int:
    return int(eval(size, {}, defaultdict(lambda: unknown, _FUNCTIONS)))


def _largest_live_set(legal: str, unknown: int) -> int:
    """A temporary lives from its allocation to its last use, or to the end of a loop with one."""
    command = [
        Path(sys.executable).with_name("braze-opt"),
        "--form-kernels",
        "--exec-assign-buffers",
    ]
    text = subprocess.run(command, input=legal, capture_output=True, text=True, check=True).stdout
    lines = text[text.index("func.func @forward") : text.index("func.func @prepare")].splitlines()
    live = np.zeros(len(lines), np.int64)
    for start, line in enumerate(lines):
        if not (found := re.match(r"( *)(%\w+) = exec.alloc <(.*)>", line)):
            continue
        indent, end = len(found[1]), start
        for i in range(start + 1, len(lines)):
            depth = len(lines[i]) - len(lines[i].lstrip())
            if depth < indent:
                break
            if re.search(rf"{found[2]}\b", lines[i]) or (
                end == i - 1 and lines[end].startswith(" " * (indent + 1))
            ):
                end = i
        live[start : end + 1] += _evaluate(found[3], unknown)
    return int(live.max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--models", nargs="+", choices=zoo.MODELS, default=list(zoo.MODELS))
    print(f"{'MB':13}{'arena':>9}{'live':>9}{'ratio':>7}{'weights':>9}{'loaded':>9}")
    for name in parser.parse_args().models:
        model, inputs = zoo.model(name), zoo.inputs(name)
        # The sizes that come from data: a batch's molecules, or else nearly all of the edges.
        unknown = int(inputs[-1].max()) + 1 if name == "gin" else inputs[-1].shape[-1]
        compiled = braze.compile(model, inputs, verify=False)
        arena = _evaluate(compiled.report().arena_bytes, unknown)
        live = _largest_live_set(braze.lower(model, inputs, to="legal"), unknown)
        with tempfile.NamedTemporaryFile() as file:
            compiled.save(file.name)
            loaded = int(subprocess.check_output([sys.executable, "-c", _WEIGH, file.name]))
        sizes = (
            f"{each / 1e6:9.3f}" for each in (arena, live, compiled.report().weight_bytes, loaded)
        )
        print("{:13}{}{}{ratio:7.2f}{}{}".format(name, *sizes, ratio=arena / live), flush=True)


if __name__ == "__main__":
    main()
