"""Finds other people's devices, through the entry points of the group `braze.devices`.

An entry point has its device's name, and gives an object with the paths `driver` and `backend`.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

from braze import _runtime
from braze._run.files import PathLike, encode_path
from braze.errors import DeviceUnavailableError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

_BUILT_IN = ("cpu", "cuda", "sim")


def _list_entry_points() -> EntryPoints:
    # Slow to import, and most programs never need it.
    from importlib.metadata import entry_points

    return entry_points(group="braze.devices")


def list_kinds() -> list[str]:
    return sorted(_list_entry_points().names - set(_BUILT_IN))


def _find(kind: str, part: str) -> PathLike | None:
    if kind in _BUILT_IN or kind not in (points := _list_entry_points()).names:
        return None
    try:
        path: PathLike = getattr(points[kind].load(), part)
    except Exception as error:
        raise DeviceUnavailableError(f"the plug-in for '{kind}' has no {part}: {error}") from error
    return path


@functools.cache
def load_driver(kind: str) -> None:
    """Does nothing unless a plug-in serves this kind of device."""
    if path := _find(kind, "driver"):
        _runtime.load_driver(encode_path(path))


@functools.cache
def load_backend(kind: str) -> None:
    """Loads the plug-in's back end and its driver, if a plug-in serves this kind of device."""
    if path := _find(kind, "backend"):
        load_library(path)


def load_library(path: PathLike) -> None:
    # Import the compiler first, so that the library binds to this installation's copy.
    from braze import _compiler

    _compiler.load_plugin(encode_path(path))
