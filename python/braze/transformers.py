"""Hugging Face's `Trainer`, with its forward and backward passes compiled."""

from __future__ import annotations

import contextlib
import types
from collections.abc import Mapping
from typing import Any

import torch
import transformers

from braze._torch.effects.slots import replacing
from braze._torch.gpu_tensors import choose_device
from braze._torch.train.deferring import deferred
from braze._torch.train.engine import Engine, open_session
from braze._torch.train.recipe import Recipe


class Trainer(transformers.Trainer):
    """A `transformers.Trainer` whose forward and backward passes are compiled.

    `braze_options` takes the options of `braze.compile_training` that `TrainingArguments` lacks.
    The sizes that change from batch to batch become dynamic. The gradients are left in `grad`, so
    clipping, the optimizer and the callbacks run as they always do.
    """

    def __init__(self, *args: Any, braze_options: Mapping[str, Any] | None = None, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self._compiled = _CompiledStep(self, dict(braze_options or {}))

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        return self._compiled.run(super().training_step, model, inputs, num_items_in_batch)

    def train(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().train(*args, **kwargs)
        finally:
            self._compiled.stop()


class _CompiledStep:
    def __init__(self, trainer: Trainer, options: dict[str, Any]) -> None:
        self._trainer, self._seed = trainer, options.pop("seed", trainer.args.seed)
        shapes = options.pop("dynamic_shapes", None)
        self._dynamic_shapes = shapes and {"inputs": shapes}
        device = choose_device(options.pop("device", None), trainer.model)
        self._session = open_session(device, **options)
        # This replaces the trainer's state during a step, which must not depend on its log history.
        self._counts = types.SimpleNamespace()
        self._engine: Engine | None = None
        self._model: Any = None
        self._last_step, self._batches = -1, 0
        """The trainer's last `global_step`, and the batches that have been taken within it."""

    def _start(self, method: Any, model: Any) -> Engine:
        def run(inputs: Any, count: Any) -> Any:
            log = deferred(self._trainer.log, "it uses what log() returns")
            with replacing(vars(self._trainer), {"log": log}):
                return method(model, inputs, count)

        self.stop()
        roots = model, self._trainer
        recipe = Recipe(run, ["inputs", "count"], roots, model, counters=vars(self._counts))
        self._engine = Engine(recipe, self._session, self._dynamic_shapes, self._seed)
        self._model = model
        return self._engine

    def run(self, method: Any, model: Any, inputs: Any, count: Any) -> Any:
        engine = (
            self._engine if self._engine and model is self._model else self._start(method, model)
        )
        trainer, state = self._trainer, self._trainer.state
        self._batches = self._batches + 1 if state.global_step == self._last_step else 0
        self._last_step = state.global_step
        # So that a resumed run goes on with the random numbers that it would have drawn.
        engine.calls = state.global_step * trainer.args.gradient_accumulation_steps + self._batches
        vars(self._counts).update(
            {k: x for k, x in vars(state).items() if isinstance(x, (int, float))}
        )
        # Evaluation leaves the model in eval mode, for which the step would be recorded again.
        model.train()
        count = torch.tensor(count) if isinstance(count, int) else count
        with contextlib.ExitStack() as stack:
            stack.enter_context(replacing(vars(trainer), {"state": self._counts}))
            return engine.step((inputs, count), {}, then=stack.close)

    def stop(self) -> None:
        if self._engine:
            self._engine.detach()
        self._engine = self._model = None
