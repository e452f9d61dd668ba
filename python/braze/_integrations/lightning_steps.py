"""Records one of Lightning's steps, with its hooks, as Lightning itself runs it.

The trainer is too large to watch for changes. A step therefore sees only the attributes that it is
known to ask for, and those are read again before each step.
"""

from __future__ import annotations

import contextlib
import inspect
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from lightning.pytorch import Callback, LightningModule
from lightning.pytorch.profilers import PassThroughProfiler
from torchmetrics import Metric, MetricCollection

from braze._compile.session import Session
from braze._torch import compat, locations
from braze._torch.effects import holders, optimizer_tables
from braze._torch.effects.slots import replacing
from braze._torch.record import recorder
from braze._torch.train.deferring import Unusable, deferred, refuse
from braze._torch.train.engine import Engine
from braze._torch.train.recipe import Recipe

_STEP_HOOKS = (
    "on_before_zero_grad",
    "on_before_backward",
    "on_after_backward",
    "on_before_optimizer_step",
)
_METRIC_METHODS = ("forward", "update", "compute", "reset")
_COUNTERS = ("current_epoch", "global_step")
_SETTINGS = ("accumulate_grad_batches", "gradient_clip_val", "gradient_clip_algorithm")
# The objects of a trainer that a step may use, and that are then watched like the model.
_PARTS = ("optimizers", "lr_scheduler_configs", "precision_plugin", "datamodule", "state")
_OF_METRIC = (
    "it computes with a metric's value, which it can only log or return; use a function of "
    "torchmetrics.functional"
)
_OF_LOGGER = "it uses what a logger returns; make that call in on_train_batch_end"


class _Unread(BaseException):
    """The step has asked the trainer for something new, whose name this holds."""


class _Logger:
    """Stands for a logger or a part of one. Its calls are made after the step."""

    def __init__(self, target: Any) -> None:
        self._target = target

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._target)

    def __getattr__(self, name: str) -> Any:
        return _show_logger(getattr(self._target, name))

    def __getitem__(self, key: Any) -> Any:
        return _show_logger(self._target[key])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return deferred(self._target, _OF_LOGGER)(*args, **kwargs)


def _show_logger(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_show_logger, value))
    return value if holders.is_plain(value) else _Logger(value)


def _log(module: LightningModule, method: str, hook: str, /, *args: Any, **kwargs: Any) -> None:
    """Logs as if from `hook`, since Lightning's defaults depend on the hook that logs."""
    with replacing(vars(module), {"_current_fx_name": hook}):
        getattr(module, method)(*args, **kwargs)


def _defer_logging(module: LightningModule, method: str) -> Callable[..., None]:
    def defer(*args: Any, **kwargs: Any) -> None:
        deferred(_log, "")(module, method, module._current_fx_name, *args, **kwargs)

    return defer


def _is_metric(module: Any) -> bool:
    return isinstance(module, (Metric, MetricCollection))


class _StaleState(Unusable):
    """Replaces a metric's state while its update is deferred.

    It hides `__iter__`, since hashing a metric, as any walk over modules does, would iterate it.
    """

    __iter__ = property()

    def __getattr__(self, name: str) -> NoReturn:
        if name == "__iter__":
            raise AttributeError(name)
        self._refuse()


def _defer_metric(module: Any, name: str, stack: contextlib.ExitStack) -> Callable[..., Any]:
    """Defers a metric's method. After a call, its state is unusable until `stack` closes."""
    method = deferred(getattr(module, name), _OF_METRIC)

    def defer(*args: Any, **kwargs: Any) -> Any:
        for metric in (x for x in module.modules() if isinstance(x, Metric)):
            stale = dict.fromkeys((*metric.metric_state, "_update_count"), _StaleState(_OF_METRIC))
            stack.enter_context(replacing(vars(metric), stale))
        return method(*args, **kwargs)

    return defer


@contextlib.contextmanager
def _deferring_reports(modules: list[Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for module in modules:
            methods: dict[str, Any] = {}
            if isinstance(module, LightningModule):
                methods = {name: _defer_logging(module, name) for name in ("log", "log_dict")}
            elif _is_metric(module):
                methods = {x: _defer_metric(module, x, stack) for x in _METRIC_METHODS}
            stack.enter_context(replacing(vars(module), methods))
        yield


def _has_step_hooks(callback: Callback) -> bool:
    """Whether a step hook is overridden, even by a wrapper, which `is_overridden` misses."""
    hooks = ((getattr(callback, name), getattr(Callback, name)) for name in _STEP_HOOKS)
    return any(getattr(own, "__func__", None) is not base for own, base in hooks)


class _Progress:
    """Stands for a loop's counts, which advance after the step."""

    def __init__(self, real: Any, calls: list[Any]) -> None:
        self._real, self._calls = real, calls

    def __getattr__(self, name: str) -> _Progress:
        return _Progress(getattr(self._real, name), self._calls)

    def __call__(self) -> None:
        self._calls.append(self._real)
        deferred(self._real, "")()


class CompiledStep:
    """A subclass says what is recorded, in `_perform`."""

    def __init__(self, strategy: Any, session: Session, dynamic_shapes: Any, seed: int) -> None:
        self._strategy, module = strategy, strategy.lightning_module
        self._trainer = module.trainer
        self._counters: dict[Any, Any] = {}
        self._facts: dict[str, Any] = {}
        self._asked = [*_SETTINGS, "precision_plugin"]
        """The attributes of the trainer that are among the facts."""
        recipe = Recipe(
            self._run,
            ["batch"],
            (module, strategy.model, self._facts),
            module,
            unused=lambda: [self._trainer],
            is_unread=_is_metric,
            refuses_output=isinstance(self, EvaluationStep),
            counters=self._counters,
            list_averaged=self._list_averaged,
        )
        self.engine = Engine(recipe, session, dynamic_shapes and (dynamic_shapes,), seed)

    def _perform(self, batch: Any) -> Any:
        raise NotImplementedError

    def _list_averaged(self) -> list[Any]:
        return []

    def _show(self, name: str, read: Callable[[str], Any], is_lightnings: bool) -> Any:
        """What the step sees of the trainer's attribute."""
        if name in self._counters or name in self._asked:
            return (self._counters if name in self._counters else self._facts)[name]
        if name == "profiler":
            return PassThroughProfiler()
        if is_lightnings and name in ("callbacks", "fit_loop"):
            waiting = types.SimpleNamespace(_should_accumulate=lambda: self._facts["accumulates"])
            return self._facts["callbacks"] if name == "callbacks" else waiting
        value = None if name.endswith("_metrics") else read(name)
        if name in ("strategy", "lightning_module", "model"):
            return value
        if name in ("logger", "loggers"):
            return _show_logger(value)
        if name in _PARTS or (holders.is_plain(value) and not name.endswith("_metrics")):
            raise _Unread(name)
        return refuse(
            f"it uses the trainer's {name}; use that in another hook, such as on_train_batch_end,"
        )

    @contextlib.contextmanager
    def _watching_trainer(self) -> Iterator[None]:
        """Intercepts the trainer's attributes by swapping its class, so callbacks are covered."""
        plain: Any = type(self._trainer)
        running, is_reading = recorder.find_running(), False

        def read(name: str) -> Any:
            nonlocal is_reading
            try:
                is_reading = True
                with compat.without_modes():
                    return getattr(self._trainer, name)
            finally:
                is_reading = False

        def get(trainer: Any, name: str) -> Any:
            if is_reading or name.startswith("__") or recorder.find_running() is not running:
                return plain.__getattribute__(trainer, name)
            caller = sys._getframe(1).f_globals.get("__name__", "")
            return self._show(name, read, caller.startswith("lightning."))

        def assign(trainer: Any, name: str, value: Any) -> None:
            if is_reading or name.startswith("__") or recorder.find_running() is not running:
                plain.__setattr__(trainer, name, value)
            elif name == "should_stop":
                deferred(setattr, "")(trainer, name, value)
            else:
                refuse(f"it sets the trainer's {name}; do that in another hook")

        members = {"__getattribute__": get, "__setattr__": assign}
        self._trainer.__class__ = type(plain.__name__, (plain,), members)
        try:
            yield
        finally:
            self._trainer.__class__ = plain

    def _run(self, batch: Any) -> Any:
        running: Any = recorder.find_running()
        with _deferring_reports(running.side_effects.reachable.modules), self._watching_trainer():
            return self._perform(batch)

    def _read_facts(self) -> None:
        trainer = self._trainer
        self._counters.update({name: getattr(trainer, name) for name in _COUNTERS})
        self._facts.update({name: getattr(trainer, name) for name in self._asked})
        # A program calls the very loggers that it was recorded with, whose state is not watched.
        self._facts["loggers"] = str(list(map(id, trainer.loggers)))

    def _step(self, batch: Any, *, keeps_gradients: bool = False) -> Any:
        while True:
            self._read_facts()
            try:
                return self.engine.step((batch,), {}, keeps_gradients=keeps_gradients)
            except _Unread as unread:
                self._asked += unread.args


class EvaluationStep(CompiledStep):
    def __init__(self, method: Callable[..., Any], *arguments: Any) -> None:
        """`method` is the strategy's own, which runs the step in PyTorch."""
        super().__init__(*arguments)
        self._method = method

    def _perform(self, batch: Any) -> Any:
        return self._method(batch, *(self._counters[i] for i in range(self._facts["indices"])))

    def __call__(self, batch: Any, *indices: int) -> Any:
        self._counters.update(enumerate(indices))
        self._facts["indices"] = len(indices)
        return self._step(batch)


def _may_read_gradients(trainer: Any) -> bool:
    """Whether a hook other than Lightning's own comes before this step's gradients are cleared."""
    names = ["on_train_batch_end", "on_train_batch_start"]
    if trainer.fit_loop.epoch_loop._num_ready_batches_reached():
        names += ["on_train_epoch_end", "on_train_epoch_start"]
    owners = trainer.lightning_module, *trainer.callbacks
    hooks = (getattr(owner, name) for owner in owners for name in names)
    packages = (getattr(hook, "__globals__", {}).get("__name__", "") for hook in hooks)
    return any(package.partition(".")[0] != "lightning" for package in packages)


class TrainingStep(CompiledStep):
    """Lightning's loop of optimization, automatic or manual, for one batch."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._asked += ["optimizers", "lr_scheduler_configs"]
        self._loops = self._trainer.fit_loop.epoch_loop
        self._advances: list[Any] = []
        """The calls that the run under way has made on the loop's counts."""

    def _list_averaged(self) -> list[Any]:
        optimizers = () if self._facts["accumulates"] else self._facts["optimizers"]
        return [x for each in optimizers for x in optimizer_tables.list_parameters(each)]

    def _show(self, name: str, *details: Any) -> Any:
        value = super()._show(name, *details)
        if name != "global_step":
            return value
        automatic, manual = self._loops.automatic_optimization, self._loops.manual_optimization
        updates = automatic.optim_progress.optimizer.step, manual.optim_step_progress
        return value + sum(self._advances.count(x.increment_completed) for x in updates)

    def _perform(self, batch: Any) -> Any:
        index, self._advances = self._counters["batch_idx"], []
        arguments = dict(zip(self._facts["keywords"], (batch, index), strict=False))
        if self._facts["is_automatic"]:
            loop = type(real := self._loops.automatic_optimization)(self._trainer)
            loop.optim_progress = _Progress(real.optim_progress, self._advances)
            return loop.run(self._facts["optimizers"][0], index, arguments)
        loop = type(real := self._loops.manual_optimization)(self._trainer)
        loop.optim_step_progress = _Progress(real.optim_step_progress, self._advances)
        return loop.run(arguments)

    def __call__(self, arguments: dict[str, Any]) -> Any:
        trainer, is_automatic = (
            self._trainer,
            self._strategy.lightning_module.automatic_optimization,
        )
        callbacks = list(filter(_has_step_hooks, trainer.callbacks))
        # Changes to an installed library's objects are normally ignored, so watch these explicitly.
        installed = (x for x in callbacks if locations.is_installed(inspect.getfile(type(x))))
        self._facts.update(
            callbacks=callbacks,
            callback_states=list(map(vars, installed)),
            keywords=list(arguments),
            is_automatic=is_automatic,
            accumulates=is_automatic and trainer.fit_loop._should_accumulate(),
        )
        self._counters["batch_idx"] = self._loops.batch_idx
        # So that a resumed run goes on with the random numbers that it would have drawn.
        self.engine.calls = self._loops.total_batch_idx
        return self._step(
            next(iter(arguments.values())), keeps_gradients=_may_read_gradients(trainer)
        )
