"""Installs wheels in new environments, and uses them with no compiler or LLVM in reach."""

import argparse
import shutil
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from manual import extract_program

FIRST_PAGE = Path(__file__).parents[1] / "docs" / "getting-started.md"

SERVE = """
import importlib.metadata, sys
import braze, numpy as np

assert next(importlib.metadata.distributions(name=sys.argv[1])).version == braze.__version__
assert "torch" not in sys.modules
np.testing.assert_allclose(braze.load("m.braze")(np.load("x.npy")), np.load("y.npy"), atol=1e-5)
"""

REFUSE = """
import braze

try:
    braze.compile(abs, ())
    raise SystemExit("the runtime has compiled")
except braze.CaptureError as error:
    assert "braze[compile]" in str(error), error
"""

COMPILE = """
import re, sys
import braze, numpy as np, torch

model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.GELU()).eval().requires_grad_(False)
x = torch.randn(2, 4)
np.save("x.npy", x), np.save("y.npy", model(x))
torch.export.save(torch.export.export(model, (x,)), "m.pt2")
for frontend, chosen in (("auto", "record"), ("export", "export")):
    fast = braze.compile(model, x, frontend=frontend)
    torch.testing.assert_close(fast(x), model(x))
    assert fast.report().frontend == chosen
try:
    torch.testing.assert_close(braze.compile(model, x, frontend="trace")(x), model(x))
    assert sys.argv[1] == "same", "the importer took another PyTorch"
except braze.CaptureError as error:
    assert sys.argv[1] == "other" and "rebuild" in str(error), error

mapped = set(re.findall(r"/\\S*/lib(?:LLVM|MLIR|Braze|fmt)\\S*", open("/proc/self/maps").read()))
assert len(mapped) >= 4 and all(path.startswith(sys.prefix) for path in mapped), mapped
print(f"The wheel works with Python {sys.version.split()[0]} and PyTorch {torch.__version__}")
"""


class Environment:
    """A new one in `folder`, where its programs run too."""

    def __init__(self, folder: Path, name: str, python: Path, *packages: str) -> None:
        self._folder, self._tools = folder, folder / name / "bin"
        subprocess.run([python, "-m", "venv", "--without-pip", folder / name], check=True)
        install = [shutil.which("uv"), "pip", "install", "-q", "--python", self._tools / "python"]
        subprocess.run([*install, *packages], cwd=folder, check=True)
        (self.package,) = (folder / name).glob("lib/python3.??/site-packages/braze")

    def run(self, tool: str, *arguments: str, output: int | None = None) -> None:
        bare = {"HOME": str(self._folder), "PATH": str(self._tools)}
        command = [self._tools / tool, *arguments]
        subprocess.run(command, cwd=self._folder, env=bare, check=True, stdout=output)

    def serve(self, distribution: str) -> None:
        """Python checks the saved answer, and then the one that braze-run puts in its place."""
        self.run("python", "-c", SERVE, distribution)
        self.run("braze-run", "m.braze", "--input=x.npy", "--output=y.npy")
        self.run("python", "-c", SERVE, distribution)


def try_compiler(folder: Path, python: Path, wheel: Path, torch: str | None) -> None:
    pinned = f"torch=={torch}.*" if torch else f"torch=={version('torch')}"
    environment = Environment(folder, "compiler", python, f"{wheel}[compile]", pinned)
    run = environment.run
    (folder / "first_page.py").write_text(extract_program(FIRST_PAGE))
    run("python", "first_page.py", output=subprocess.DEVNULL)

    is_same = not torch or version("torch").startswith(torch)
    run("python", "-c", COMPILE, "same" if is_same else "other")
    run("braze-compile", "m.pt2", "--emit=aten", "-o", "m.mlir")
    run("braze-opt", "m.mlir", "--braze-to-prim", "-o", "prim.mlir")
    if is_same:
        (folder / "m.ir").write_text("graph(%x : Float(2)):\n  return (%x)")
        run("braze-translate", "--import-torchscript", "m.ir", "-o", "ir.mlir")
        run("braze-opt", "ir.mlir", "--braze-to-prim", "-o", "prim.mlir")
    run("braze-compile", "m.pt2")
    environment.serve("braze")

    size = (environment.package / "lib" / "libBrazeRuntime.so").stat().st_size
    print(f"It has {wheel.stat().st_size / 1e6:.0f} MB, and its runtime library {size:,} B")
    if size >= 1e6:
        sys.exit("The runtime must stay under 1 MB")


def try_runtime(folder: Path, python: Path, wheel: Path) -> None:
    """It runs what `try_compiler` has left in `folder`."""
    environment = Environment(folder, "runtime", python, str(wheel))
    environment.serve("braze-runtime")
    environment.run("python", "-c", REFUSE)
    print(f"The runtime's wheel works, and has {wheel.stat().st_size / 1e6:.1f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("torch", nargs="?", help="a version of PyTorch, such as 2.16")
    parser.add_argument("--runtime", type=Path, help="a wheel of braze-runtime")
    parser.add_argument("--python", type=Path, default=sys.executable)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        try_compiler(Path(folder), options.python, options.wheel.resolve(), options.torch)
        if options.runtime:
            try_runtime(Path(folder), options.python, options.runtime.resolve())


if __name__ == "__main__":
    main()
