"""Where the package's native parts are."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path

from braze import _runtime
from braze.errors import CaptureError

# Not this file's folder, which an editable installation leaves in the source tree.
_PREFIX = Path(_runtime.__file__).parent

TOOLS = _PREFIX / "bin"
CMAKE_PACKAGE = _PREFIX / "lib" / "cmake" / "Braze"
TORCH_VERSION = _PREFIX / "torch_version.txt"
"""Names the PyTorch that the TorchScript importer was built against, if it was built."""


def expect_compiler(*, needs_torch: bool = True) -> None:
    """Raises CaptureError, which says what to install, where models can only be run."""
    if not find_spec("braze._compiler"):
        raise CaptureError(
            "this is braze-runtime, which only runs saved models. To compile, uninstall it and "
            'install "braze[compile]"'
        )
    if needs_torch and not find_spec("torch"):
        raise CaptureError('compiling a model needs PyTorch; install "braze[compile]"')


def find_importer_flaw(torch_version: str) -> str | None:
    """Why the TorchScript importer is not safe to load beside this PyTorch, if it is not."""
    try:
        built_for = TORCH_VERSION.read_text().strip()
    except OSError:
        return "it was not built"
    return None if built_for == torch_version.partition("+")[0] else f"it was built for {built_for}"
