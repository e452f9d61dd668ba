"""Measures what serving costs beside the calls: starting, compiling again, and leaks.

python serving.py
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import zoo
from training import read_megabytes

import braze

ONNX_RUNTIME = """
import numpy, onnxruntime
session = onnxruntime.InferenceSession("m.onnx")
numpy.save("y.npy", session.run(None, {session.get_inputs()[0].name: numpy.load("x.npy")})[0])
"""
BRAZE = 'import braze, numpy; numpy.save("y.npy", braze.load("m.braze")(numpy.load("x.npy")))'


def measure_start(folder: Path) -> None:
    model, (x,) = zoo.model("resnet50"), zoo.inputs("resnet50")
    braze.compile(model, x, cache=False).save(folder / "m.braze")
    torch.onnx.export(model, (x,), folder / "m.onnx", verbose=False)
    np.save(folder / "x.npy", x.numpy())
    runner = Path(sys.executable).with_name("braze-run")
    for name, command in {
        "braze-run": [runner, "m.braze", "--input=x.npy", "--output=y.npy"],
        "braze.load": [sys.executable, "-c", BRAZE],
        "onnxruntime": [sys.executable, "-c", ONNX_RUNTIME],
    }.items():
        times = []
        for _ in range(11):
            start = time.perf_counter()
            subprocess.run(command, cwd=folder, check=True)
            times.append(time.perf_counter() - start)
        assert zoo.error(torch.from_numpy(np.load(folder / "y.npy")), model(x)) <= zoo.TOLERANCE
        print(f"ResNet-50's first answer from {name}: {statistics.median(times):.3f} s", flush=True)


def measure_cache() -> None:
    print("Seconds beyond capture and verification\nmodel            new  cached")
    for name in zoo.MODELS:
        model, inputs, times = zoo.model(name), zoo.inputs(name), []
        for is_cached in (False, True):
            start = time.perf_counter()
            report = braze.compile(model, inputs).report()
            apart = report.seconds["capture"] + report.seconds["verify"]
            times.append(time.perf_counter() - start - apart)
            assert report.is_cached == is_cached
        print(f"{name:14}{times[0]:6.2f}{times[1]:8.2f}", flush=True)


def measure_leaks() -> None:
    (x,) = zoo.inputs("policy")
    compiled = braze.compile(zoo.model("policy"), x, dynamic_shapes=[{0: "batch"}])
    batches = [x.repeat(n, 1) for n in (1, 2, 3, 5)]
    batches += [batch.numpy() for batch in batches]
    for calls in range(1, 1_000_001):
        compiled(batches[calls % len(batches)])
        if calls in (1_000, 500_000, 1_000_000):
            print(f"After {calls:>9,} calls, {read_megabytes('VmRSS'):.2f} MB are resident")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["BRAZE_CACHE_DIR"] = f"{scratch}/cache"
        measure_leaks()
        measure_start(Path(scratch))
        measure_cache()
