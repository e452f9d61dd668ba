"""Runs clang-tidy on each source whose inputs have changed since it last passed."""

import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "braze-tidy"


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True)


@functools.cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def find_inputs(build: Path) -> dict[Path, list[Path]]:
    """For each source, the project's own files that Ninja saw it include."""
    inputs = {}
    for record in output_of("ninja", "-C", build, "-t", "deps").split("\n\n"):
        paths = [Path(os.path.normpath(build / line.strip())) for line in record.splitlines()[1:]]
        # The examples include Braze's headers from where they are installed.
        ours = [
            p
            for p in paths
            if p.is_relative_to(ROOT) and (".venv" not in p.parts or "braze" in p.parent.parts[-4:])
        ]
        for source in (p for p in ours if p.suffix == ".cpp"):
            inputs[source] = [p for p in ours if p.suffix in (".cpp", ".h", ".inc")]
    return inputs


def check(build: Path, source: Path, key: str) -> bool:
    stamp = PASSED / hashlib.sha256(key.encode()).hexdigest()
    if stamp.exists():
        return True
    result = subprocess.run(
        ["clang-tidy", "-p", build, "--quiet", source], capture_output=True, text=True
    )
    if result.returncode:
        print(result.stdout, re.sub(r"\d+ warnings? generated.\n", "", result.stderr), flush=True)
        return False
    PASSED.mkdir(parents=True, exist_ok=True)
    stamp.touch()
    return True


def list_jobs(build: Path) -> Iterator[tuple[Path, Path, str]]:
    """The arguments of `check` for each source of a build folder."""
    inputs = find_inputs(build)
    # Upstream's headers change only with these versions.
    common = [output_of("clang-tidy", "--version"), version("torch"), version("pybind11")]
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"])
        if not source.is_relative_to(build):
            settings = [p / ".clang-tidy" for p in source.parents if (p / ".clang-tidy").exists()]
            parts = [entry["command"].replace(str(ROOT), ""), *common]
            yield build, source, "\n".join([*parts, *map(digest, [*settings, *inputs[source]])])


def main() -> None:
    jobs = [job for build in sys.argv[1:] for job in list_jobs(Path(build).resolve())]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda job: check(*job), jobs))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
