"""Forward, backward and update as one compiled program."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from braze._run.installation import expect_compiler
from braze._run.interrupts import uninterrupted
from braze.errors import InputError
from braze.executable import Executable
from braze.options import Arch, Decompositions, DeviceOptions
from braze.reporting import Report

if TYPE_CHECKING:
    from braze._torch.train.engine import Engine
    from braze._torch.train.steps import Step


class TrainingStep:
    """What `compile_training` gives. It trains the model and the optimizer that it was given."""

    def __init__(self, engine: Engine, step: Step, executable: Executable) -> None:
        self._engine, self._step, self._executable = engine, step, executable

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Returns what `model` or else `loss_fn` does, without gradients."""
        return self._engine.step(*self._step.begin(args, kwargs), then=self._step.end)

    def report(self) -> Report:
        """As `Executable.report`, for the program that was compiled first."""
        return self._executable.report()

    def detach(self) -> None:
        """Brings the weights and the optimizer's state back, and gives up the device."""
        self._engine.detach()

    def state_dict(self) -> dict[str, Any]:
        """The random state and the pending gradients, which neither model nor optimizer has."""
        return {"seed": self._engine.seed, "calls": self._engine.calls, **self._step.save_pending()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        with uninterrupted():
            try:
                seed, calls = int(state["seed"]), int(state["calls"])
                self._step.load_pending(int(state["accumulated"]), state["gradients"])
            except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
                raise InputError(
                    f"that is not the state of a step like this one: {error!r}"
                ) from None
            self._engine.seed, self._engine.calls = seed, calls


def compile_training(
    model: Any,
    inputs: Any,
    optimizer: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    loss_fn: Callable[[Any, Any], Any] | None = None,
    accumulate: int = 1,
    clip_norm: float | None = None,
    autocast: Any = None,
    seed: int | None = None,
    dynamic_shapes: Any = None,
    device: str | None = None,
    device_options: DeviceOptions = None,
    arch: Arch = "native",
    precision: str = "default",
    without: Iterable[str] | None = None,
    fallback: bool = False,
    decompositions: Decompositions = None,
    threads: int | None = None,
    cache: bool = True,
) -> TrainingStep:
    """Compiles one step of training for arguments like `inputs`.

    Args:
        model: An `nn.Module` or a function. With `optimizer`, it returns the loss, a tuple that
            starts with it, or something with a `loss`. Without, it takes the whole step itself.
        optimizer: Any `torch.optim.Optimizer`, or a list of them. Its settings are read at each
            call. `loss_fn`, `accumulate`, `clip_norm` and `autocast` need it.
        loss_fn: Takes the model's output and the last input, which the model then does not get.
        accumulate: The number of calls whose mean gradient makes one update.
        clip_norm: The most that the norm of all gradients together may be.
        autocast: `torch.bfloat16`, to run the forward pass under `torch.autocast`.
        seed: Of the random numbers, as for dropout; by default, `torch.initial_seed()`.

    The other arguments are those of `compile`.
    """
    expect_compiler()
    import torch

    from braze._torch.example import split_inputs
    from braze._torch.gpu_tensors import choose_device
    from braze._torch.train.engine import Engine, open_session
    from braze._torch.train.steps import FunctionStep, ModelStep

    autocast = torch.bfloat16 if autocast in (True, "bfloat16") else autocast or None
    is_limit = clip_norm is None or (isinstance(clip_norm, (int, float)) and clip_norm > 0)
    optimizers = optimizer if isinstance(optimizer, (list, tuple)) else [optimizer]
    is_whole = optimizer is None
    for holds, demand in (
        (callable(model), "model must be an nn.Module or a function"),
        (
            is_whole or all(isinstance(x, torch.optim.Optimizer) for x in optimizers),
            "optimizer must be a torch.optim.Optimizer, or a list of them",
        ),
        (loss_fn is None or callable(loss_fn), "loss_fn must be a function"),
        (type(accumulate) is int and accumulate > 0, "accumulate must be a positive integer"),
        (is_limit, "clip_norm must be a positive number"),
        (autocast in (None, torch.bfloat16), "autocast must be torch.bfloat16 or None"),
        (seed is None or type(seed) is int, "seed must be an integer"),
        (
            not is_whole or (loss_fn, accumulate, clip_norm, autocast) == (None, 1, None, None),
            "loss_fn, accumulate, clip_norm and autocast need an optimizer; a function that takes "
            "the whole step does such things itself",
        ),
    ):
        if not holds:
            raise InputError(demand)

    session = open_session(
        choose_device(device, model, inputs, kwargs),
        arch=arch,
        device_options=device_options,
        precision=precision,
        without=without,
        threads=threads,
        cache=cache,
        fallback=fallback,
        decompositions=decompositions,
    )
    step = (
        FunctionStep(model)
        if is_whole
        else ModelStep(model, optimizers, loss_fn, accumulate, clip_norm, autocast)
    )
    seed = torch.initial_seed() if seed is None else seed
    engine = Engine(step.recipe, session, dynamic_shapes, seed, fixes_types=not is_whole)
    variant, _ = engine.prepare(*step.begin(*split_inputs(inputs, kwargs)))
    if not variant.program.findings.has_differentiated:
        raise InputError("the step computes no gradient; pass the optimizer, or call backward()")
    return TrainingStep(engine, step, variant.executable)
