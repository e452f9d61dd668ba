"""Keeps Ctrl-C away from the places where it would leave something half done."""

from __future__ import annotations

import contextlib
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from types import FrameType


@contextlib.contextmanager
def _holding_back(may_pass: Callable[[FrameType | None], bool]) -> Iterator[None]:
    """At most one Ctrl-C passes. Any other takes effect when the block has ended."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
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
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if is_held:
            handler(signal.SIGINT, None)


def uninterrupted() -> AbstractContextManager[None]:
    """Holds Ctrl-C back until the block has ended."""
    return _holding_back(lambda _: False)


def _is_outside_transitions(frame: FrameType | None) -> bool:
    names = (each.f_code.co_name for each, _ in traceback.walk_stack(frame))
    return {"__enter__", "__exit__"}.isdisjoint(names)


def cleanly_interrupted() -> AbstractContextManager[None]:
    """Lets Ctrl-C end the block, but never while a context manager is being entered or left."""
    return _holding_back(_is_outside_transitions)
