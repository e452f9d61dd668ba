"""What a compiled model does when the weights that it copied change."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from braze._sparse import expand
from braze._tensors import is_tensor

_clock = 0
# By a parameter's id, the time at which a training step last changed it.
_updated: dict[int, int] = {}


def note_update(parameters: Iterable[Any]) -> None:
    global _clock
    _clock += 1
    _updated.update(dict.fromkeys(map(id, parameters), _clock))


class Snapshot:
    """Warns once if a training step has changed the model."""

    def __init__(self, model: Any) -> None:
        self._parameters = list(map(weakref.ref, model.parameters()))
        self.renew()

    def renew(self) -> None:
        self._time = _clock

    def __call__(self) -> None:
        if self._time == _clock:
            return
        if any(_updated.get(id(each()), 0) > self._time for each in self._parameters):
            self._parameters = []
            warnings.warn(
                "the model has been trained since it was compiled, and this call uses the old "
                "weights; call load_state_dict(), or compile with follow=True",
                stacklevel=3,
            )
        self.renew()


class Follower:
    """Loads the model's weights whenever they differ from those that it loaded last."""

    def __init__(self, model: Any, load: Callable[[Mapping[str, Any]], None]) -> None:
        self._model, self._load = model, load
        self._loaded = {name: x.clone() for name, x in self._read().items()}

    def _read(self) -> dict[str, Any]:
        return {name: x for name, x in expand(self._model.state_dict()).items() if is_tensor(x)}

    def renew(self) -> None:
        self._loaded = {}

    def __call__(self) -> None:
        # By value, since an edit through `data` leaves no other trace.
        state, loaded = self._read(), self._loaded
        if state.keys() != loaded.keys() or not all(x.equal(loaded[k]) for k, x in state.items()):
            self._load(state)
            self._loaded = {name: x.clone() for name, x in state.items()}
