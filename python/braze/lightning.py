"""A strategy with which PyTorch Lightning's `Trainer` takes compiled steps."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn
from unittest import mock

import torch
from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch.utils._pytree import tree_map, tree_map_only
from torchmetrics import Metric

from braze._driver import Driver
from braze._resolver import Resolver
from braze._training.engine import Engine
from braze._training.programs import Recipe
from braze.errors import CaptureError, InputError

# They run between the parts of a step, where a compiled one has no room.
_CALLBACK_HOOKS = ("on_before_backward", "on_after_backward", "on_before_optimizer_step")
_MODULE_HOOKS = (*_CALLBACK_HOOKS, "backward", "optimizer_step", "configure_gradient_clipping")
_PRECISIONS = {"32-true": None, "bf16-mixed": torch.bfloat16}
_OPERATORS = """getattr bool int index float eq ne lt le gt ge add radd sub rsub mul rmul mod
    floordiv truediv rtruediv pow rpow"""


def _make_forbidden(name: str) -> type:
    """A class for what changes between steps in Python, which a program would freeze."""

    def refuse(*_: Any) -> NoReturn:
        raise CaptureError(f"a compiled training_step cannot use {name}; use it in another hook")

    return type("Forbidden", (), {f"__{each}__": refuse for each in _OPERATORS.split()})


_BatchIndex = _make_forbidden("batch_idx")
_Trainer = _make_forbidden("the trainer, its logger, current_epoch or global_step")
_MetricValue = _make_forbidden("a metric's value but to log it")


@dataclass(frozen=True)
class _Deferred:
    """A call that the step makes once it has run, with the real tensors."""

    function: Callable[..., Any]
    arguments: Any
    result: Any


class _Recording:
    """Stands in for `training_step`. Its logs and metrics become results of the program."""

    def __init__(self, module: LightningModule) -> None:
        self._module = module
        self._scripts: list[list[_Deferred]] = []

    def _defer(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._scripts[-1].append(_Deferred(function, (args, kwargs), _MetricValue()))
        return self._scripts[-1][-1].result

    def _defer_log(self, name: str, value: Any, *args: Any, **kwargs: Any) -> None:
        if not isinstance(value, (torch.Tensor, Metric, _MetricValue)):
            raise CaptureError(
                f"a compiled training_step cannot log the Python number '{name}', which it "
                "would freeze; log it in another hook"
            )
        self._defer(
            functools.partial(type(self._module).log, self._module, name), value, *args, **kwargs
        )

    @contextlib.contextmanager
    def _deferring(self) -> Iterator[None]:
        replacements: list[tuple[Any, dict[str, Any]]] = [
            (self._module, {"log": self._defer_log, "_trainer": _Trainer()})
        ]
        for metric in (each for each in self._module.modules() if isinstance(each, Metric)):
            methods = {
                name: getattr(metric, name) for name in ("forward", "update", "compute", "reset")
            }
            replacements.append(
                (metric, {k: functools.partial(self._defer, f) for k, f in methods.items()})
            )
        with contextlib.ExitStack() as stack:
            for owner, attributes in replacements:
                stack.enter_context(mock.patch.dict(vars(owner), attributes))
            yield

    def __call__(self, batch: Any, extras: int) -> tuple[Any, ...]:
        self._scripts.append([])
        with self._deferring():
            output = self._module.training_step(batch, *[_BatchIndex()] * extras)
        tensors: list[torch.Tensor] = []
        for call in self._scripts[-1]:
            tree_map_only(torch.Tensor, tensors.append, call.arguments)
        loss = output.get("loss") if isinstance(output, dict) else output
        return loss, output, len(self._scripts) - 1, tensors

    def replay(self, script: int, tensors: list[torch.Tensor]) -> None:
        remaining = iter(tensors)
        values: dict[int, Any] = {}

        def fill(leaf: Any) -> Any:
            return next(remaining) if isinstance(leaf, torch.Tensor) else values.get(id(leaf), leaf)

        for call in self._scripts[script]:
            args, kwargs = tree_map(fill, call.arguments)
            values[id(call.result)] = call.function(*args, **kwargs)


class Strategy(SingleDeviceStrategy):
    """Compiles `training_step` with its backward pass and update. Other steps run in PyTorch.

    It takes the options of `braze.compile_training` that the `Trainer` has none for.
    `dynamic_shapes` is nested like a batch; without it, each new shape is compiled once.
    """

    strategy_name = "braze"

    def __init__(
        self,
        device: str = "cpu",
        *,
        dynamic_shapes: Any = None,
        seed: int | None = None,
        fallback: bool = False,
        decompositions: Any = None,
        **options: Any,
    ) -> None:
        super().__init__("cpu")
        resolver = Resolver(decompositions, fallback=fallback)
        self._driver = Driver(device, resolver=resolver, **options)
        self._dynamic_shapes, self._seed = {"batch": dynamic_shapes}, seed
        self._running: tuple[Engine, _Recording] | None = None

    def _start(self, module: LightningModule) -> tuple[Engine, _Recording]:
        trainer = module.trainer
        hooks = [hook for hook in _MODULE_HOOKS if is_overridden(hook, module)]
        for callback in trainer.callbacks:  # type: ignore[attr-defined]
            hooks += [hook for hook in _CALLBACK_HOOKS if is_overridden(hook, callback, Callback)]
        for holds, what in (
            (not hooks, f"the hooks {', '.join(hooks)}"),
            (module.automatic_optimization, "manual optimization"),
            (len(self.optimizers) == 1, "a module without exactly one optimizer"),
            (trainer.precision in _PRECISIONS, f"precision={trainer.precision!r}"),
        ):
            if not holds:
                raise InputError(f"braze.lightning.Strategy cannot train with {what}")
        limit = trainer.gradient_clip_val or None
        by_value = trainer.gradient_clip_algorithm == "value"
        recording = _Recording(module)
        recipe = Recipe(
            module,
            recording,
            self.optimizers[0],
            trainer.accumulate_grad_batches,
            clip_norm=None if by_value else limit,
            clip_value=limit if by_value else None,
            autocast=_PRECISIONS[trainer.precision],
        )
        seed = torch.initial_seed() if self._seed is None else self._seed
        self._accumulate = recipe.accumulate
        return Engine(recipe, self._driver, self._dynamic_shapes, seed), recording

    def training_step(self, batch: Any, *extras: Any) -> Any:
        module: Any = self.lightning_module
        if self._running is None:
            self._running = self._start(module)
        engine, recording = self._running
        if module.trainer.accumulate_grad_batches != self._accumulate:
            raise InputError("braze.lightning.Strategy cannot train with accumulation that changes")
        # So that a resumed run goes on with the random numbers that it would have drawn.
        engine.calls = module.trainer.fit_loop.total_batch_idx
        updates = not module.trainer.fit_loop._should_accumulate()
        example = engine.read_arguments((batch, len(extras)), {})
        _, output, script, tensors = engine.step(example, updates=updates)
        recording.replay(script, tensors)
        return output

    def backward(self, closure_loss: Any, *_: Any, **__: Any) -> Any:
        return closure_loss

    def optimizer_step(self, optimizer: Any, closure: Callable[[], Any], *_: Any, **__: Any) -> Any:
        return closure()

    def teardown(self) -> None:
        if self._running:
            self._running[0].detach()
        self._running = None
        super().teardown()
