"""Runs the tools, and Python programs, in processes of their own, and interrupts this one."""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from braze import _runtime

ROOT = Path(__file__).parents[2]
BUILD = ROOT / "build"
RUNTIME_LIBRARY = Path(_runtime.__file__).parent / "lib/libBrazeRuntime.so"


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


@contextlib.contextmanager
def interrupted_by(number):
    """Sets the handler itself, since a background job starts with SIGINT ignored."""
    previous = signal.signal(number, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(number, previous)
