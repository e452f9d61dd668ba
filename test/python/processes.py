"""Runs the tools, and Python programs, in processes of their own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build"


def run(tool, *arguments, **options):
    command = [Path(sys.executable).parent / tool, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def assert_fails(result, message):
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith(message)


def run_python(program, *arguments, **environment):
    """Its output, once it has succeeded."""
    result = run("python", "-c", textwrap.dedent(program), *arguments, env=os.environ | environment)
    assert result.returncode == 0, result.stderr
    return result.stdout
