"""Strategies with which PyTorch Lightning's `Trainer` takes compiled steps."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import torch
from lightning.pytorch import Trainer, strategies

from braze._integrations.lightning_steps import CompiledStep, EvaluationStep, TrainingStep
from braze._torch.effects.slots import replacing
from braze._torch.train import replicas
from braze._torch.train.engine import open_session
from braze.errors import CaptureError, ExecutionError, InputError, UnsupportedOpError

_PRECISIONS = ("32-true", "bf16-mixed")


class _Compiling(strategies.Strategy):
    """What the strategies have in common."""

    def _configure(
        self,
        device: str | None,
        dynamic_shapes: Any = None,
        seed: int | None = None,
        compiles_evaluation: bool = True,
        **options: Any,
    ) -> None:
        self._device, self._dynamic_shapes, self._seed = device, dynamic_shapes, seed
        self._compiles_evaluation = compiles_evaluation
        self._options = options
        # This checks the options.
        open_session(device or "cpu", **options)
        self._steps: dict[str, CompiledStep | None] = {}
        """The compiled steps by method name, with None for one that runs in PyTorch."""
        self._ending = contextlib.ExitStack()

    def _get_step(self, name: str, make: Callable[..., CompiledStep]) -> Any:
        if name not in self._steps:
            session = open_session(self._device or str(self.root_device), **self._options)
            seed = torch.initial_seed() if self._seed is None else self._seed
            is_training = name == "training_step"
            self._steps[name] = make(self, session, self._dynamic_shapes, seed + (not is_training))
        return self._steps[name]

    def setup(self, trainer: Trainer) -> None:
        """Replaces Lightning's optimization loops whole, since they call the step's hooks."""
        super().setup(trainer)
        loops = trainer.fit_loop.epoch_loop
        for loop in (loops.automatic_optimization, loops.manual_optimization):
            run = functools.partial(self._train, trainer, loop.run)
            self._ending.enter_context(replacing(vars(loop), {"run": run}))

    def _train(self, trainer: Trainer, run: Callable[..., Any], *args: Any) -> Any:
        """The last of `args` has the arguments of `training_step`."""
        for is_refused, what, advice in (
            (
                trainer.precision not in _PRECISIONS,
                f"precision={trainer.precision!r}",
                "bf16-mixed",
            ),
            (trainer._detect_anomaly, "detect_anomaly=True", "Lightning's default strategy"),
            ("batch" not in args[-1], "dataloader_iter", "training_step(self, batch)"),
        ):
            if is_refused:
                raise InputError(f"Braze's strategy cannot train with {what}; use {advice}")
        # StochasticWeightAveraging ends with an epoch without backward, to update batch norm's
        # statistics.
        if trainer.fit_loop._skip_backward:
            return run(*args)
        return self._get_step("training_step", TrainingStep)(args[-1])

    def _evaluate(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Runs the compiled step, or PyTorch's if that fails, since a failure changes nothing."""
        name = method.__name__
        # Processes may have different numbers of batches, and so cannot agree on each.
        is_wanted = self._compiles_evaluation and not kwargs and replicas.count_processes() == 1
        if is_wanted and (step := self._get_step(name, functools.partial(EvaluationStep, method))):
            try:
                return step(*args)
            except (CaptureError, ExecutionError, InputError, UnsupportedOpError) as error:
                warnings.warn(f"{name} runs in PyTorch from now on: {error}", stacklevel=1)
                step.engine.detach()
                self._steps[name] = None
        return method(*args, **kwargs)

    def validation_step(self, *args: Any, **kwargs: Any) -> Any:
        return self._evaluate(super().validation_step, *args, **kwargs)

    def test_step(self, *args: Any, **kwargs: Any) -> Any:
        return self._evaluate(super().test_step, *args, **kwargs)

    def teardown(self) -> None:
        self._ending.close()
        steps, self._steps = self._steps, {}
        for step in filter(None, steps.values()):
            step.engine.detach()
            step.engine.forget_dropped_gradients()
        super().teardown()


class Strategy(_Compiling, strategies.SingleDeviceStrategy):
    """Compiles `training_step` with all that Lightning does around it, and the evaluation steps.

    It takes the options of `braze.compile_training` that the `Trainer` has none for.
    `dynamic_shapes` is nested like a batch; without it, the sizes that change become dynamic. With
    `compiles_evaluation=False`, validation and testing run in PyTorch.
    """

    strategy_name = "braze"

    def __init__(self, device: str = "cpu", **options: Any) -> None:
        super().__init__("cpu")
        self._configure(device, **options)


class DDPStrategy(_Compiling, strategies.DDPStrategy):
    """As `Strategy`, in several processes. `ddp` has the options of Lightning's `DDPStrategy`.

    By default, each process compiles for the device that Lightning gives it.
    """

    strategy_name = "braze_ddp"

    def __init__(
        self, device: str | None = None, *, ddp: Mapping[str, Any] | None = None, **options: Any
    ) -> None:
        super().__init__(**(ddp or {}))
        self._configure(device, **options)
