"""Keeps Ctrl-C away from the places where it would leave something half done."""

from __future__ import annotations

import contextlib
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from types import FrameType

Retry = Callable[[], object]
"""Lets a Ctrl-C that has been held back take effect, if it now may."""

# PyTorch calls the last two from C++ that crashes on an exception.
_DELICATE = {"__enter__", "__exit__", "__instancecheck__", "__torch_dispatch__"}


@contextlib.contextmanager
def _holding_back(may_pass: Callable[[FrameType | None], bool]) -> Iterator[Retry]:
    """Lets one Ctrl-C through where `may_pass` allows. Any other waits for the block's end."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield lambda: None
        return
    is_held = has_passed = False

    def receive(number: int, frame: FrameType | None) -> None:
        nonlocal is_held, has_passed
        is_held = has_passed or not may_pass(frame)
        if not is_held:
            has_passed = True
            handler(number, frame)

    try:
        signal.signal(signal.SIGINT, receive)
        yield lambda: signal.raise_signal(signal.SIGINT) if is_held else None
    finally:
        signal.signal(signal.SIGINT, handler)
        if is_held:
            handler(signal.SIGINT, None)


def uninterrupted() -> AbstractContextManager[object]:
    """Holds Ctrl-C back until the block has ended."""
    return _holding_back(lambda _: False)


def _is_safe(frame: FrameType | None) -> bool:
    return _DELICATE.isdisjoint(each.f_code.co_name for each, _ in traceback.walk_stack(frame))


def cleanly_interrupted() -> AbstractContextManager[Retry]:
    """Lets Ctrl-C end the block, but not within a context manager's methods or PyTorch's C++."""
    return _holding_back(_is_safe)
