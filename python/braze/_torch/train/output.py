"""Notices where the user's step prints or writes, which a program would not do again."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

from braze._torch import locations
from braze._torch.train.deferring import refuse

_SAVERS = {
    *("save", "savetxt", "savez", "savez_compressed", "savefig", "save_image", "imsave", "imwrite"),
    *("tofile", "to_csv", "write_text", "write_bytes", "writerow", "writerows"),
}
# Outside the standard library these may be anything, such as the methods of a memory network.
_WRITERS = {"write", "writelines", "dump", "put", "put_nowait"}
_MESSAGES = {"print", "pprint", "debug", "info", "warning", "error", "critical"}
_OUTPUT = _SAVERS | _WRITERS | _MESSAGES
_PRINT_KEYWORDS = {"sep", "end", "file", "flush"}
# The only built-in `put` is that of a tensor or an array.
_BUILT_IN_OUTPUT = _OUTPUT - {"put"}


def _is_users(file: str) -> bool:
    return locations.is_models(file) and not locations.is_installed(file)


def _is_shown(file: Any) -> bool:
    return any(file is x or file is getattr(x, "buffer", x) for x in (sys.stdout, sys.stderr))


class OutputWatcher:
    """Refuses a step that writes data. One that prints gets a warning, unless `is_strict`."""

    def __init__(self, *, is_strict: bool) -> None:
        self._is_strict, self._may_hold_files = is_strict, False
        self.warning: str | None = None

    def _note(self, name: str, caller: FrameType | None, *, loses_data: bool) -> None:
        if caller is None or not _is_users(file := caller.f_code.co_filename):
            return
        if self._is_strict or loses_data:
            refuse(f"a program cannot repeat {name}(); call it outside the step, and not")
        self.warning = self.warning or (
            f"the training step calls {name}() at {Path(file).name}:{caller.f_lineno}, which "
            "runs only while the step is recorded; do that outside it"
        )

    def _may_print_to_file(self, code: CodeType) -> bool:
        """A profile function cannot see the arguments of a built-in call."""
        tuples = (x for x in code.co_consts if type(x) is tuple)
        is_redirected = any("file" in x and _PRINT_KEYWORDS.issuperset(x) for x in tuples)
        names_streams = not {"stdout", "stderr"}.isdisjoint(code.co_names)
        return is_redirected and (self._may_hold_files or not names_streams)

    def _note_builtin(self, frame: FrameType, event: str, function: Any) -> None:
        if event != "c_call" or (name := function.__name__) not in _BUILT_IN_OUTPUT:
            return
        if function is print:
            self._note(name, frame, loses_data=self._may_print_to_file(frame.f_code))
        else:
            self._note(name, frame, loses_data=not _is_shown(function.__self__))

    def _hear_builtins(self) -> None:
        """Only a profile function hears of built-in calls, and it slows the recording down."""
        if sys.getprofile() is None:
            sys.setprofile(self._note_builtin)

    def note_call(self, frame: FrameType) -> None:
        """Checks a Python call whose `frame` has just begun."""
        name, file = frame.f_code.co_name, frame.f_code.co_filename
        if _is_users(file):
            if not _BUILT_IN_OUTPUT.isdisjoint(frame.f_code.co_names):
                self._hear_builtins()
        elif name in _OUTPUT:
            is_writer = name in _WRITERS and (self._may_hold_files or not locations.is_models(file))
            self._note(name, frame.f_back, loses_data=is_writer or name in _SAVERS)

    @contextlib.contextmanager
    def watching(self, *, may_hold_files: bool) -> Iterator[None]:
        """Watches for output. With `may_hold_files`, all built-in calls are checked.

        The step may call a file's method under any name.
        """
        self._may_hold_files = may_hold_files
        try:
            if may_hold_files:
                self._hear_builtins()
            yield
        finally:
            if sys.getprofile() == self._note_builtin:
                sys.setprofile(None)
