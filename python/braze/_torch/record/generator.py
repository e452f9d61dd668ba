"""Follows a model that saves PyTorch's generator and goes back to it, as checkpointing does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from braze._torch import compat
from braze._torch.builder import Call
from braze._torch.record.terms import Refusal, Term

# An unusual number of draws, so that no state which the model has stored equals a marker.
_MARKER_DISTANCE = 1009


def _identify(state: torch.Tensor) -> bytes:
    with compat.without_modes():
        return state.numpy().tobytes()


class GeneratorFollower:
    """A program draws its numbers from a counter, and PyTorch's generator serves as a marker.

    The generator moves on with each draw that is recorded. Where the model has put it back, the
    counter goes back to the value that it had there. The caller restores the generator.
    """

    def __init__(self, append: Callable[[Call], Term]) -> None:
        """`append` adds a call to the recording."""
        self._append = append
        self._counters: dict[bytes, Term] = {}
        self.has_gone_back = False
        self.one: Term | None = None
        """An int64 1 that the compiler cannot fold, so that it does not merge repeated draws."""
        self._first = self._current = self._mark()

    def _mark(self) -> bytes:
        with compat.without_modes():
            torch.rand(_MARKER_DISTANCE)
        return _identify(torch.get_rng_state())

    def find_marker(self) -> bytes:
        """Raises Refusal if the model has seeded the generator."""
        marker = _identify(torch.get_rng_state())
        if marker != self._current and marker not in self._counters:
            raise Refusal(
                "it seeds PyTorch's generator (use Braze's seed= for that), or gives it a state "
                "from outside the call, before it draws numbers"
            )
        return marker

    def is_state(self, value: Any) -> bool:
        """Whether `torch.get_rng_state()` has given this during the run."""
        if type(value) is not torch.Tensor or value.dtype != torch.uint8 or not value.is_cpu:
            return False
        is_sized = value.shape == (len(self._current),)
        return is_sized and _identify(value) in (self._current, *self._counters)

    def prepare_draw(self) -> None:
        """Call this before each random operator. It rewinds the counter if the model went back."""
        marker, counter = self.find_marker(), self._append(Call("braze::random_state", []))
        self._counters[self._current] = self._append(Call("braze::copy", [counter]))
        if marker != self._current:
            self.has_gone_back = True
            earlier = self._counters[marker]
            earlier = self._append(Call("mul", [earlier, self.one])) if self.one else earlier
            self._append(Call("copy_", [counter, earlier, False], 1, [0]))
        # A draw from an old marker may take more or fewer numbers this time, so it must end at a
        # marker that has not been used.
        self._current = self._mark()
        while self._current in self._counters:
            self._current = self._mark()

    def finish(self) -> None:
        if self._counters and self.find_marker() == self._first:
            raise Refusal(
                "it takes back all that it draws from PyTorch's generator, as fork_rng() does, so "
                "PyTorch would repeat the numbers at each call"
            )
