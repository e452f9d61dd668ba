"""Records what a step exchanges with other processes, as calls out of its program.

A bucket of gradients is sent as soon as it is full, and is waited for when the backward pass ends.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from braze._torch import compat
from braze._torch.effects.slots import replacing
from braze._torch.places import Run
from braze._torch.record import arithmetic
from braze._torch.record.arithmetic import Origin
from braze._torch.record.sym_node import unwrap
from braze._torch.train import replicas
from braze._torch.train.replicas import Exchange, Members, Schedule
from braze._torch.train.step_recorder import StepRecorder

_BUCKET_BYTES = 25 << 20
_REDUCTIONS = ("SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR")


def list_wrappers(modules: Iterable[torch.nn.Module]) -> list[DistributedDataParallel]:
    return [x for x in modules if isinstance(x, DistributedDataParallel)]


def _list_synchronized(wrapper: DistributedDataParallel) -> list[Tensor]:
    named = wrapper.module.named_parameters()
    return [x for name, x in named if name not in wrapper.parameters_to_ignore]


class _Reducer:
    """Stands for a `DistributedDataParallel`'s reducer.

    Lightning prepares the reducer itself before each manual backward pass.
    """

    def __init__(self, arm: Callable[[], None]) -> None:
        self.prepare_for_backward = lambda _: arm()

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *_: None


class Collectives:
    """Records the collective operations of one run."""

    def __init__(
        self,
        recorder: StepRecorder,
        list_averaged: Callable[[], list[Tensor]],
        members: Members | None,
    ) -> None:
        """`list_averaged` serves a step without `DistributedDataParallel`.

        `members` is given where the processes' own backward passes differ.
        """
        self._recorder, self._list_averaged, self._members = recorder, list_averaged, members
        self._wrappers = list_wrappers(recorder.side_effects.reachable.modules)
        self._armed: dict[int, DistributedDataParallel] = {}
        """By their positions, the wrappers whose forward pass awaits its backward pass."""
        self.schedule = Schedule()

    def _use_group(self, group: Any) -> None:
        group = group or distributed.group.WORLD
        if self.schedule.group not in (None, group):
            self._recorder.refuse("it uses two process groups; use the second between steps")
        self.schedule.group = group

    def _call_out(self, key: int, inputs: list[Tensor], size: int, dtype: torch.dtype) -> Any:
        return self._recorder.record_rule("braze::call_out", "", key, inputs, [size], dtype)

    def start(
        self, tensors: Sequence[Tensor], scale: float = 1, **details: Any
    ) -> Callable[[], None]:
        """Sends tensors of one dtype. What this returns stores the exchange's result in them."""
        with compat.without_torch_function(), torch.no_grad():
            sizes = [arithmetic.fix(unwrap(x.numel())) for x in tensors]
            flat = torch.cat(
                [x.reshape(-1) if scale == 1 else x.reshape(-1) * scale for x in tensors]
            )
        key = replicas.start_key(len(self.schedule.exchanges))
        self.schedule.exchanges.append(Exchange(sum(sizes), flat.dtype, **details))
        self._call_out(key, [flat], 0, flat.dtype)

        def finish() -> None:
            result = self._call_out(key - 1, [], sum(sizes), tensors[0].dtype)
            # This process's own values only choose the branch that is recorded first.
            result.recorded.real = self._recorder.to_value(flat).example
            result.recorded.memory.origin = Origin.DATA
            with compat.without_torch_function(), torch.no_grad():
                for tensor, part in zip(tensors, result.split_with_sizes(sizes), strict=True):
                    tensor.copy_(part.view(tensor.shape))

        return finish

    def _run_wrapped(self, number: int, *args: Any, **kwargs: Any) -> Any:
        """Does what the wrapper's `forward` does, without its reducer."""
        wrapper = self._wrappers[number]
        if compat.has_communication_hooks(wrapper) or wrapper.mixed_precision:
            self._recorder.refuse(
                "its DistributedDataParallel has a communication hook or mixed_precision; remove "
                "that, and use autocast,"
            )
        if wrapper.process_group.size() == 1:
            return wrapper.module(*args, **kwargs)
        self._use_group(wrapper.process_group)
        if wrapper.will_sync_module_buffers():  # type: ignore[no-untyped-call]
            buffers = wrapper.modules_buffers
            for dtype in dict.fromkeys(x.dtype for x in buffers):
                self.start([x for x in buffers if x.dtype == dtype], reduction=None)()
        result = wrapper.module(*args, **kwargs)
        is_armed = torch.is_grad_enabled() and wrapper.require_backward_grad_sync
        if wrapper.modules_buffers:
            wrapper.require_forward_param_sync = is_armed
        if is_armed:
            self._arm(number)
        return result

    def _arm(self, number: int) -> None:
        if (wrapper := self._wrappers[number]).process_group.size() > 1:
            self._use_group(wrapper.process_group)
            self._armed[number] = wrapper

    @contextlib.contextmanager
    def unwrapping(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for number, wrapper in enumerate(self._wrappers):
                forward = functools.partial(self._run_wrapped, number)
                reducer = _Reducer(functools.partial(self._arm, number))
                stack.enter_context(
                    replacing(vars(wrapper), {"forward": forward, "reducer": reducer})
                )
            yield

    def _number_parameters(self) -> list[dict[int, Tensor]]:
        """The parameters to average, by module, under numbers that all processes agree on."""
        if not self._wrappers:
            return [dict(enumerate(self._list_averaged()))]
        numbered, count = [], 0
        for number, wrapper in enumerate(self._wrappers):
            own = _list_synchronized(wrapper)
            numbered.append(dict(enumerate(own, count)) if number in self._armed else {})
            count += len(own)
        return numbered

    def _differentiate(self, run: Callable[[], None]) -> None:
        with compat.without_torch_function():
            modules = self._number_parameters() if replicas.count_processes() > 1 else []
            trained = {i: x for each in modules for i, x in each.items() if x.requires_grad}
        if not trained:
            run()
            return
        self._use_group(self.schedule.group)
        limit = min((x.bucket_bytes_cap for x in self._armed.values()), default=_BUCKET_BYTES)
        buckets, reached = _Buckets(self, self._recorder, limit), set()

        def note(number: int, parameter: Tensor) -> None:
            reached.add(number)
            if self._members is None:
                buckets.add(number, parameter)

        with contextlib.ExitStack() as stack:
            with compat.without_modes():
                for i, x in trained.items():
                    hook = functools.partial(note, i)
                    stack.enter_context(x.register_post_accumulate_grad_hook(hook))  # type: ignore[no-untyped-call]
            run()
        # A module that this pass has not reached waits for the next, as it does in PyTorch.
        done = [i for i, each in enumerate(modules) if not reached.isdisjoint(each)]
        self._armed = {i: x for i, x in self._armed.items() if i not in done}
        with compat.without_torch_function():
            own = [k for i in done for k, x in modules[i].items() if x.grad is not None]
            passes = (self._members or ())[len(self.schedule.members) :]
            for number in reversed([x for x in (passes[0] if passes else own) if x in trained]):
                if trained[number].grad is None:
                    trained[number].grad = torch.zeros_like(trained[number])
                buckets.add(number, trained[number])
        buckets.finish()
        self.schedule.members += (tuple(own),)

    def _exchange(self, function: Any, tensor: Tensor, options: dict[str, Any]) -> None:
        if options["async_op"]:
            self._recorder.refuse(f"it calls {function.__name__}() with async_op; leave that out")
        self._use_group(options["group"])
        if function is distributed.broadcast:
            source = options["group_src"]
            if source is None:
                source = distributed.get_group_rank(self.schedule.group, options["src"])
            self.start([tensor], reduction=None, source=source)()
        elif names := [x for x in _REDUCTIONS if getattr(distributed.ReduceOp, x) == options["op"]]:
            self.start([tensor], reduction=names[0])()
        else:
            self._recorder.refuse("it reduces with a factor; multiply first, and use ReduceOp.SUM,")

    def intercept(self, run: Run, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if distributed.is_available() and function in (
            distributed.all_reduce,
            distributed.broadcast,
        ):
            return self._exchange(function, args[0], kwargs)
        # A reentrant checkpoint has a backward pass within the outer one.
        if function is torch.autograd.backward and compat.find_running_node_number() is None:
            return self._differentiate(lambda: run(function, args, kwargs))
        return run(function, args, kwargs)

    def finish(self, team_group: Any) -> None:
        """Ends the run with a call that learns whether another process has failed.

        `team_group` is the process group of the step's other programs, if they have one.
        """
        if team_group is not None:
            self._use_group(team_group)
        if self.schedule.group is not None:
            self._call_out(replicas.VERDICT, [], 0, torch.int64)


class _Buckets:
    """Groups the gradients of one backward pass into buckets, and sends each when it is full."""

    def __init__(self, collectives: Collectives, recorder: StepRecorder, limit: int) -> None:
        self._collectives, self._recorder, self._limit = collectives, recorder, limit
        self._filling: dict[int, Tensor] = {}
        self._bytes = 0
        self._sent: dict[int, Hashable] = {}
        """The value number of each gradient as it was sent."""
        self._finishes: list[Callable[[], None]] = []

    def _send(self) -> None:
        numbers, gradients = tuple(self._filling), list(self._filling.values())
        scale = 1 / self._collectives.schedule.group.size()
        self._finishes.append(self._collectives.start(gradients, scale, parameters=numbers))
        self._sent |= {i: self._recorder.to_value(x).value_number for i, x in self._filling.items()}
        self._filling, self._bytes = {}, 0

    def add(self, number: int, parameter: Tensor) -> None:
        """Adds a gradient to the bucket. One that has changed since it was sent is sent again."""
        with compat.without_torch_function():
            gradient = parameter.grad
            value = gradient is not None and self._recorder.to_value(gradient).value_number
            if gradient is None or value == self._sent.get(number):
                return
            if self._filling and next(iter(self._filling.values())).dtype != gradient.dtype:
                self._send()
            self._bytes += 0 if number in self._filling else parameter.nbytes
            self._filling[number] = gradient
            if self._bytes >= self._limit:
                self._send()

    def finish(self) -> None:
        if self._filling:
            self._send()
        for finish in self._finishes:
            finish()
