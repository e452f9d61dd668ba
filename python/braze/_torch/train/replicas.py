"""Exchanges a step's tensors with the other processes of `torch.distributed`.

The processes agree before a step that all can take it, and before its first write that none has
failed. One that fails in between still takes part in each exchange, so the others never wait.
"""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import torch.distributed as distributed
from torch import Tensor

from braze._run.conversion import Array, to_torch
from braze._torch.gpu_tensors import view_gpu_bytes
from braze.errors import ExecutionError

VERDICT = -2
"""The key of a program's last `braze::call_out`, which learns whether any process has failed.

Exchanges have lower keys, and fallbacks have higher ones.
"""

Members = tuple[tuple[int, ...], ...]
"""For each backward pass, the numbers of the parameters whose gradients are averaged."""


def start_key(number: int) -> int:
    """The key of the call that starts exchange `number`. The call that finishes it has key - 1."""
    return VERDICT - 1 - 2 * number


class Exchange(NamedTuple):
    size: int
    dtype: torch.dtype
    reduction: str | None = "SUM"
    """The name of a `ReduceOp`. None for a broadcast."""
    source: int = 0
    """The rank within the group that a broadcast comes from."""
    parameters: tuple[int, ...] = ()
    """The numbers of the parameters whose gradients are exchanged."""


@dataclass
class Schedule:
    """What a program exchanges, in order."""

    exchanges: list[Exchange] = field(default_factory=list)
    members: Members = ()
    group: Any = None


def count_processes() -> int:
    is_joined = distributed.is_available() and distributed.is_initialized()
    return distributed.get_world_size() if is_joined else 1


def get_rank() -> int:
    return distributed.get_rank() if count_processes() > 1 else 0


@contextlib.contextmanager
def _talking() -> Iterator[None]:
    try:
        yield
    except distributed.DistBackendError as error:
        raise ExecutionError(f"the process group's back end has failed: {error}") from error
    except RuntimeError as error:
        raise ExecutionError(f"another process of the training has gone: {error}") from error


class Team:
    """The processes of one group, as one of them sees them."""

    def __init__(self, group: Any) -> None:
        self.group = group
        backends = distributed.get_backend_config(group).split(",")
        self._device_types = [each.partition(":")[0] for each in backends]
        """The device types whose tensors the group's back end takes."""
        self._exchanges: list[Exchange] = []
        self._started: list[tuple[Tensor, Any] | None] = []
        self._gpu: torch.device | None = None
        """The program's GPU, if the back end can exchange its memory."""
        self._is_open = False
        """Whether the others wait for this process's verdict."""

    def _choose_device(self, own: torch.device) -> torch.device:
        """`own` if the back end takes tensors there, or else a device where it does."""
        if own.type in self._device_types:
            return own
        return self._gpu or torch.device(self._device_types[0])

    def _find_greatest(self, numbers: list[int]) -> list[int]:
        tensor = torch.tensor(numbers, device=self._choose_device(torch.device("cpu")))
        with _talking():
            distributed.all_reduce(tensor, distributed.ReduceOp.MAX, self.group)
        return tensor.tolist()

    def adopt_first(self, tensors: Sequence[Tensor]) -> None:
        """Gives every process the first one's values."""
        for tensor in (x.detach() for x in tensors):
            sent = tensor.to(self._choose_device(tensor.device)).contiguous()
            with _talking():
                distributed.broadcast(sent, group=self.group, group_src=0)
            tensor.copy_(sent)

    def decline(self) -> None:
        """Stands for `agree` in a process that cannot take the step."""
        with contextlib.suppress(ExecutionError):
            self._find_greatest([1, 0, 0])

    def agree(self, schedule: Schedule, device: str) -> bool:
        """Returns whether all processes have this schedule. Call it before the program runs."""
        is_reached = device.startswith("cuda:") and "cuda" in self._device_types
        self._gpu = torch.device(device) if is_reached and torch.cuda.is_available() else None
        mark = zlib.crc32(repr(schedule.exchanges).encode())
        has_failed, greatest, least = self._find_greatest([0, mark, -mark])
        if has_failed:
            raise ExecutionError("the step has failed in another process")
        self._exchanges, self._started = schedule.exchanges, []
        self._is_open = greatest == -least
        return self._is_open

    def unite(self, members: Members) -> Members:
        """The parameters that get a gradient in any process."""
        everyones: list[Any] = [None] * distributed.get_world_size(self.group)
        with _talking():
            distributed.all_gather_object(everyones, members, self.group)
        return tuple(tuple(sorted(set().union(*each))) for each in zip(*everyones, strict=False))

    def _start(self, tensor: Tensor) -> None:
        """The exchange goes on in the back end's own threads or stream."""
        exchange = self._exchanges[len(self._started)]
        sent = tensor.to(self._choose_device(tensor.device), copy=True)
        options: dict[str, Any] = {"group": self.group, "async_op": True}
        with _talking():
            if exchange.reduction:
                reduction = getattr(distributed.ReduceOp, exchange.reduction)
                work = distributed.all_reduce(sent, reduction, **options)
            else:
                work = distributed.broadcast(sent, group_src=exchange.source, **options)
        self._started.append((sent, work))

    def _finish(self, number: int) -> Tensor | None:
        if (started := self._started[number]) is None:
            return None
        self._started[number] = None
        with _talking():
            started[1].wait()
        return started[0]

    @staticmethod
    def serves(key: int) -> bool:
        return key <= VERDICT

    def takes_addresses(self, key: int) -> bool:
        """Whether the tensors of that call out stay on the program's device."""
        return self.serves(key) and self._gpu is not None

    def _view(self, operand: Array | int, exchange: Exchange) -> Tensor:
        if not isinstance(operand, int):
            return to_torch(operand)  # type: ignore[no-any-return]
        count = exchange.size * exchange.dtype.itemsize
        return view_gpu_bytes(operand, count, self._gpu).view(exchange.dtype)

    def answer(self, key: int, operands: list[Array | int]) -> None:
        """Serves a call out. The last of `operands` is its result."""
        number, is_finish = divmod(start_key(0) - key, 2)
        if key == VERDICT:
            self._is_open = False
            if self._find_greatest([0]) != [0]:
                raise ExecutionError("the step has failed in another process")
            return
        tensor = self._view(operands[0], self._exchanges[number])
        if is_finish:
            tensor.copy_(self._finish(number))  # type: ignore[arg-type]
        elif number == len(self._started):
            self._start(tensor)
        else:
            raise ExecutionError("the device ran out of memory in the middle of an exchange")
        # The program goes on as soon as this returns, perhaps in another stream.
        if tensor.is_cuda:
            torch.cuda.current_stream(tensor.device).synchronize()

    def abandon(self) -> None:
        """Call this after each run of a program.

        If the program has failed, this completes its exchanges and tells the other processes.
        """
        with contextlib.suppress(ExecutionError):
            if self._is_open:
                self._is_open = False
                for each in self._exchanges[len(self._started) :]:
                    self._start(torch.zeros(each.size, dtype=each.dtype, device="cpu"))
                for number in range(len(self._started)):
                    self._finish(number)
                self._find_greatest([1])
        self._started = []
