"""From a PyTorch model to an `Executable`, a `Generator`, a dry run, or the text of a stage."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from braze import _integrations
from braze._compile import quantizing
from braze._compile.progress import Progress
from braze._compile.session import Session
from braze._run.installation import expect_compiler
from braze.errors import InputError, UnsupportedOpError
from braze.executable import Executable
from braze.generation import Generator
from braze.options import Arch, Decompositions, DeviceOptions
from braze.quantization import Quantization
from braze.reporting import CheckResult


def compile(
    model: Any,
    inputs: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    methods: Mapping[str, Any] | None = None,
    device: str | None = None,
    device_options: DeviceOptions = None,
    arch: Arch = "native",
    precision: str = "default",
    without: Iterable[str] | None = None,
    quantize: str | Quantization | None = None,
    calibration: Any = None,
    frontend: str = "auto",
    fallback: bool = False,
    decompositions: Decompositions = None,
    threads: int | None = None,
    follow: bool | None = None,
    seed: int | None = None,
    verify: bool | Mapping[str, float] = True,
    cache: bool = True,
    progress: bool | None = None,
) -> Executable:
    """Compiles a model for arguments like `inputs`.

    Args:
        model: An `nn.Module`, a function, a TorchScript module or function, an
            `ExportedProgram`, or the path of a `.pt` or `.pt2` file. Its weights are copied.
        inputs: One tensor, a tuple of arguments, or a mapping of keywords. An exported program
            needs none.
        kwargs: Keyword arguments, beside positional `inputs`.
        dynamic_shapes: By position or by name, nested like the inputs, `{axis: name}` for each
            tensor. Equal names mean equal sizes. A `torch.export.Dim` serves as a name.
        methods: `{name: inputs}` in place of `inputs`, for entry points that share weights and
            state. `dynamic_shapes` is then keyed by method.
        device: `"cpu"`, `"cuda"`, `"sim"` or a plug-in's, and perhaps a number, as in `"cuda:1"`.
            It need not be present until the model is called. By default it is the GPU that has
            the inputs or the weights, or else the CPU.
        device_options: `"wait"`, the seconds to wait for a device that another process holds;
            and `"tensor_cores"`, whether a GPU may use its matrix instructions, as by default.
        arch: `"native"`, an architecture such as `"x86-64-v3"` or `"sm_90"`, a list to choose
            from at load, or `"portable"`.
        precision: `"default"`; `"strict"`, which does without Winograd and a GPU's atomic
            sums; or `"fast"`, which lets tensor cores round float32 to tf32.
        without: Primitives, composites and element types to treat as missing on the device.
        quantize: `"bfloat16"`, `"float16"`, `"int8"`, `"int4"` or a `Quantization`, for linear
            layers, convolutions, experts and embeddings. The model is verified before it is
            quantized.
        calibration: An iterable of typical `inputs`, from which `quantize` takes the ranges of
            the layers' inputs. With `methods`, a dict of them by method.
        frontend: `"record"`, `"trace"`, `"script"`, `"export"`, or `"auto"`, which starts with
            the recorder and prefers a capture that turns no inputs away.
        fallback: Whether operators that cannot be compiled run in PyTorch. Such a model cannot
            be saved.
        decompositions: `{operator: function}`, where the function computes the operator from
            others. It comes before Braze's own rule.
        follow: Whether each call first takes up any change to the module's weights. Left out,
            it takes up only what a compiled training step has done to them.
        seed: Starts the model's own stream of random numbers. By default each call is seeded
            from PyTorch's generator.
        threads: The most threads that a call uses; by default, every usable core.
        verify: Whether to compare with PyTorch, on `inputs` and others; or
            `{"rtol": ..., "atol": ...}`.
        cache: Whether to reuse code from the compile cache, and to keep new code there.
        progress: Whether to show a progress bar; by default, on a terminal.
    """
    expect_compiler()
    from braze._torch.gpu_tensors import choose_device, lending
    from braze._torch.resolve.resolver import Resolver

    session = Session(
        choose_device(device, model, inputs, kwargs, methods),
        arch,
        device_options=device_options,
        precision=precision,
        without=without,
        quantize=quantize,
        threads=threads,
        cache=cache,
        resolver=Resolver(decompositions, fallback=fallback),
    )
    with (
        Progress(progress) as stages,
        lending(model, is_moved=not session.has_device) as find_original,
    ):
        stages.begin("capture")
        from braze._compile.capture import capture, find_weight_sources, list_examples
        from braze._compile.verification import Verifier
        from braze._torch.compiled_module import Original
        from braze._torch.effects.side_effects import find_owner
        from braze._torch.following import EditFollower, TrainingFollower
        from braze._torch.weight_sources import find_paths, gather_modules

        module = find_owner(model)
        if follow and module is None:
            raise InputError("follow=True needs an nn.Module, or a method of one")
        verifier = Verifier(verify)
        entries = capture(model, inputs, kwargs, dynamic_shapes, methods, frontend, session)
        sources = find_weight_sources(entries)
        programs, verdict = [entry.program for entry in entries], ""
        quantizer = quantizing.plan(session, programs, sources, list_examples(entries), calibration)
        if quantizer and verifier.is_on:
            stages.begin("verify")
            verdict = f"{verifier.run(quantizer.plain, entries)}, before quantizing"
        if quantizer:
            executable, report = quantizer.compile(stages.begin, measures=verifier.is_on)
        else:
            executable, report = session.compile(programs, sources, stages.begin)
        stages.begin("verify")
        report.verification = verdict or verifier.run(executable, entries)
        weights, paths = entries[-1].program.weights, sources.paths
        follows = follow or follow is None
        followed = module
        if follows and module is None:
            followed = gather_modules(model, weights)
            paths = find_paths(followed, weights)
    executable._original = Original(module)
    report.seconds = stages.seconds
    executable.manual_seed(seed)
    if follows and followed is not None:
        weights = {name: find_original(x) for name, x in weights.items()}
        kind = EditFollower if follow else TrainingFollower
        executable._follow(kind(executable._model, followed, weights, paths))
    return executable


def compile_generation(
    model: Any,
    *,
    context: int | None = None,
    batch: int = 1,
    quantize: str | Quantization | None = None,
    cache_dtype: Any = None,
    device: str | None = None,
    device_options: DeviceOptions = None,
    arch: Arch = "native",
    precision: str = "default",
    without: Iterable[str] | None = None,
    fallback: bool = False,
    decompositions: Decompositions = None,
    threads: int | None = None,
    verify: bool | Mapping[str, float] = True,
    cache: bool = True,
    progress: bool | None = None,
) -> Generator:
    """Compiles a language model, with a key-value cache that takes memory as it fills.

    Args:
        model: A model of transformers that can generate, or its name or folder, whose weights
            are then read one at a time.
        context: The most tokens that a sequence may hold; by default, the model's own limit.
        batch: The most sequences or beams at once.
        cache_dtype: That of the keys and values. By default it is the model's own, or float16
            for a float32 model with integer weights.

    The other arguments are those of `compile`.
    """
    expect_compiler()
    from braze._torch.gpu_tensors import choose_device
    from braze._torch.resolve.resolver import Resolver

    for name, limit in (("context", 1 if context is None else context), ("batch", batch)):
        if type(limit) is not int or not 0 < limit < 2**31:
            raise InputError(f"{name} must be a positive integer below 2**31, got {limit!r}")
    if isinstance(quantize, Quantization) and (quantize.exclude or quantize.max_error is not None):
        raise InputError("compile_generation takes a Quantization without exclude and max_error")
    compiling = _integrations.load_language_compiler()
    with Progress(progress) as stages:
        stages.begin("capture")
        model, checkpoint = compiling.open_source(model)
        session = Session(
            choose_device(device, model),
            arch,
            device_options=device_options,
            precision=precision,
            without=without,
            quantize=checkpoint.format if checkpoint and quantize is None else quantize,
            threads=threads,
            cache=cache,
            resolver=Resolver(decompositions, fallback=fallback),
        )
        generator: Generator = compiling.compile_model(
            model,
            checkpoint,
            session,
            stages,
            context=context,
            batch=batch,
            cache_dtype=cache_dtype,
            verify=verify,
        )
    return generator


def check(
    model: Any,
    inputs: Any = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    methods: Mapping[str, Any] | None = None,
    device: str | None = None,
    device_options: DeviceOptions = None,
    arch: Arch = "native",
    precision: str = "default",
    without: Iterable[str] | None = None,
    quantize: str | Quantization | None = None,
    frontend: str = "auto",
    fallback: bool = False,
    decompositions: Decompositions = None,
) -> CheckResult:
    """A dry run of `compile`, which lists the unsupported operators instead of raising."""
    expect_compiler()
    from braze._compile.capture import capture
    from braze._torch.gpu_tensors import choose_device, lending
    from braze._torch.resolve.resolver import Resolver

    session = Session(
        choose_device(device, model, inputs, kwargs, methods),
        arch,
        device_options=device_options,
        precision=precision,
        without=without,
        quantize=quantize,
        resolver=Resolver(decompositions, fallback=fallback),
    )
    try:
        with lending(model, is_moved=not session.has_device):
            entries = capture(model, inputs, kwargs, dynamic_shapes, methods, frontend, session)
    except UnsupportedOpError as error:
        return CheckResult(error.ops, [])
    return CheckResult([], [guard for entry in entries for guard in entry.guards])


def lower(
    model: Any,
    inputs: Any = None,
    *,
    to: str,
    kwargs: Mapping[str, Any] | None = None,
    dynamic_shapes: Any = None,
    methods: Mapping[str, Any] | None = None,
    device: str | None = None,
    device_options: DeviceOptions = None,
    arch: Arch = "native",
    precision: str = "default",
    without: Iterable[str] | None = None,
    quantize: str | Quantization | None = None,
    calibration: Any = None,
    frontend: str = "auto",
    fallback: bool = False,
    decompositions: Decompositions = None,
) -> str:
    """The text of a stage: `"aten"`, `"prim"`, `"legal"`, `"exec"`, `"llvm"`, `"asm"`, `"ptx"`.

    `"linalg"` is the model in upstream MLIR dialects alone, with its weights as constants.
    The other arguments are those of `compile`. `braze-opt` reads the first four.
    """
    expect_compiler()
    from braze._compile.capture import capture, find_weight_sources, list_examples
    from braze._torch.gpu_tensors import choose_device, lending
    from braze._torch.resolve.resolver import Resolver

    session = Session(
        choose_device(device, model, inputs, kwargs, methods),
        arch,
        device_options=device_options,
        precision=precision,
        without=without,
        quantize=quantize,
        resolver=Resolver(decompositions, fallback=fallback),
    )
    with lending(model, is_moved=not session.has_device):
        # The aten stage exists whether or not it can be compiled.
        entries = capture(
            model, inputs, kwargs, dynamic_shapes, methods, frontend, session, checks=to != "aten"
        )
        programs = [entry.program for entry in entries]
        if to not in ("aten", "linalg") and (quantize or calibration is not None):
            known = find_weight_sources(entries), list_examples(entries)
            if quantizer := quantizing.plan(session, programs, *known, calibration):
                programs = quantizer.settle()
        return session.lower(programs, to)
