"""Names the tensors that a recorded model holds, and makes weights of them."""

from __future__ import annotations

import collections

from torch import Tensor

from braze._compile.source import Weights
from braze._run import state_dicts
from braze._torch.builder import Builder, Value, tensor_type
from braze._torch.effects.reachable import Reachable
from braze._torch.record.python_state import TensorState
from braze._torch.record.setting import Held, Literal
from braze._torch.weight_sources import identify, is_dense


class WeightNames:
    def __init__(
        self, builder: Builder, reachable: Reachable, earlier: Weights, state: TensorState
    ) -> None:
        """`earlier` has the weights of the model's other entry points, which keep their names."""
        self._builder, self.weights = builder, dict(earlier)
        self._state = {name for names in state.slots.values() for name in names.values()}
        self._names = {identify(x): name for name, x in earlier.items() if name not in self._state}
        self._paths: dict[tuple[object, ...], str] = {}
        """The path of each tensor that is part of a module, by its `identify` key."""
        for path, tensor in reachable.tensors.values():
            for name, part in state_dicts.expand({path: tensor}).items():
                if is_dense(part) and not reachable.is_outside(tensor):
                    self._paths.setdefault(identify(part), name)
        self._sharers = collections.Counter(place[0] for place in self._paths)

    def _choose_name(self, tensor: Tensor) -> str:
        if (place := identify(tensor)) not in self._names:
            name = self._paths.get(place) or "constant"
            while name in self.weights or name in self._state:
                name += f"_{len(self.weights)}"
            self._names[place] = name
        return self._names[place]

    def write(self, source: Held | Literal) -> Value:
        tensor = source.tensor
        if not is_dense(tensor) or not tensor_type((), tensor.dtype):
            return self._builder.opaque(f"a {tensor.layout} tensor of {tensor.dtype}")
        state = source.name if isinstance(source, Held) else ""
        name, place = state or self._choose_name(tensor), identify(tensor)
        self.weights[name] = tensor.detach()
        # Only state and a module's unshared tensors may be written. A write to any other tensor
        # would have to reach its owner, or an overlapping weight.
        is_private = place in self._paths and self._sharers[place[0]] == 1
        return self._builder.weight(name, tensor, is_frozen=not (state or is_private))
