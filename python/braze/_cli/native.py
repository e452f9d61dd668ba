"""The entry points of braze-opt and braze-translate, which start the programs of those names."""

from __future__ import annotations

import importlib.metadata
import os
import sys
from typing import NoReturn

from braze._run import installation


def _start(name: str) -> NoReturn:
    os.execv(installation.TOOLS / name, [name, *sys.argv[1:]])


def braze_opt() -> NoReturn:
    _start("braze-opt")


def braze_translate() -> NoReturn:
    """Starts braze-translate, with the installed PyTorch's libtorch on the library path."""
    try:
        torch = importlib.metadata.distribution("torch")
    except importlib.metadata.PackageNotFoundError:
        sys.exit("braze-translate needs PyTorch, which is not installed")
    if flaw := installation.find_importer_flaw(torch.version):
        sys.exit(f"braze-translate does not fit PyTorch {torch.version}, since {flaw}")
    folders = [str(torch.locate_file("torch/lib")), os.environ.get("LD_LIBRARY_PATH", "")]
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    _start("braze-translate")
