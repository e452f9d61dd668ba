"""The entry point of braze-compile."""

from __future__ import annotations

import argparse
import itertools
import sys
from pathlib import Path
from typing import Any

from braze import _runtime
from braze._cli.arguments import Tagged, group_by_method, read_argument
from braze._cli.batches import read_batches
from braze._compile import quantizing
from braze._compile.session import STAGES, Session
from braze._compile.source import Source, WeightSources
from braze._run import installation, plugins
from braze._run.files import replace_text
from braze.compilation import compile_generation
from braze.errors import ArtifactError, BrazeError, CaptureError, InputError
from braze.quantization import FORMATS, Quantization


def _read_model(
    options: argparse.Namespace, session: Session
) -> tuple[list[Source], WeightSources | None, quantizing.Quantizer | None]:
    path, calls, checks = options.model, options.calls, options.emit != "aten"
    if path.suffix != ".mlir":
        from braze._compile import capture

        model, methods, shapes = capture.load(path), {}, {}
        for name, texts in group_by_method(calls).items():
            types = itertools.chain(capture.list_parameter_types(model, name), itertools.repeat(""))
            read = list(map(read_argument, texts, types))
            methods[name] = tuple(value for value, _ in read) or None
            if any(axes for _, axes in read):
                shapes[name] = tuple(axes for _, axes in read)
        entries = capture.capture(
            model, None, None, shapes, methods, "auto", session, checks=checks
        )
        programs, sources = [x.program for x in entries], capture.find_weight_sources(entries)
        if options.emit in ("aten", "linalg"):
            return programs, sources, None
        if options.calibration and len(entries) > 1:
            raise InputError("--calibration takes one method")
        batches = read_batches(options.calibration, entries[0].example)
        # The inputs on the command line may be mere types, on which no error can be measured.
        examples: list[list[Any]] = [[] for _ in entries]
        given = batches if options.calibration else None
        return programs, sources, quantizing.plan(session, programs, sources, examples, given)
    if calls or options.calibration:
        raise InputError(
            "a .mlir file states its own inputs, so it takes no --input, --method or --calibration"
        )
    try:
        return [Source(path.read_text(encoding="utf-8-sig"))], None, None
    except (OSError, UnicodeDecodeError) as error:
        raise CaptureError(f"cannot read {path}: {error}") from None


def _names_language_model(path: Path) -> bool:
    """Whether `path` is a folder, or may be a name on the Hugging Face Hub."""
    is_name = not path.is_absolute() and len(path.parts) <= 2 and not path.exists()
    return path.is_dir() or (is_name and path.suffix not in (".pt", ".pth", ".pt2", ".mlir"))


def _compile_language_model(options: argparse.Namespace, shared: dict[str, Any]) -> None:
    if options.calls or options.calibration or options.emit != "braze" or options.seed is not None:
        raise InputError(
            "a language model takes no --input, --method, --calibration, --emit or --seed"
        )
    batch = 1 if options.batch is None else options.batch
    compiled = compile_generation(options.model, context=options.context, batch=batch, **shared)
    compiled.save(options.output or f"{options.model.absolute().name}.braze")


def _read_quantization(options: argparse.Namespace) -> Any:
    if options.max_error is None:
        return options.quantize
    bits = next((bits for bits, name in FORMATS.items() if name == options.quantize), None)
    if not bits:
        raise InputError("--max-error needs --quantize with bfloat16, int8 or int4")
    return Quantization(bits=bits, max_error=options.max_error)


def _compile(options: argparse.Namespace) -> None:
    installation.expect_compiler(needs_torch=options.model.suffix != ".mlir")
    if options.runner and options.emit != "executable":
        raise InputError("--runner needs --emit=executable")
    for path in options.plugin:
        plugins.load_library(path)
    cores = options.tensor_cores
    shared = {
        "device": options.device,
        "arch": options.arch or "native",
        "device_options": None if cores is None else {"tensor_cores": cores},
        "precision": options.precision,
        "without": [name for names in options.without for name in names.split(",")],
        "quantize": _read_quantization(options),
        "cache": not options.no_cache,
    }
    if _names_language_model(options.model):
        _compile_language_model(options, shared)
        return
    if options.context is not None or options.batch is not None:
        raise InputError("--context and --batch are for a language model's folder or name")
    resolver = None
    if options.model.suffix != ".mlir":
        from braze._torch.resolve.resolver import Resolver

        resolver = Resolver()
    session = Session(**shared, resolver=resolver)
    programs, sources, quantizer = _read_model(options, session)
    if options.emit in ("braze", "executable"):
        runner = options.emit == "executable" and (options.runner or True)
        output = options.output or options.model.with_suffix("" if runner else ".braze")
        if output.resolve() == options.model.resolve():
            raise InputError(f"the output would replace {options.model}; name another with -o")
        compiled = (quantizer.compile() if quantizer else session.compile(programs, sources))[0]
        compiled.manual_seed(options.seed)
        compiled.save(output, executable=runner)
        return
    text = session.lower(quantizer.settle() if quantizer else programs, options.emit)
    if options.output:
        replace_text(options.output, text)
        return
    try:
        print(text, end="", flush=True)
    except OSError as error:
        raise ArtifactError(f"cannot write the output: {error}") from None


def _describe_operators() -> str:
    installation.expect_compiler()
    from braze._cli.operators import write_page

    return write_page()


class _Print(argparse.Action):
    """Prints what `const` gives, and exits."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        sys.stdout.write(self.const())
        parser.exit()


def braze_compile() -> None:
    parser = argparse.ArgumentParser(
        prog="braze-compile", description="Compiles a saved model to native code."
    )
    parser.add_argument(
        "model",
        type=Path,
        help="a .pt or .pt2 file, a .mlir file without weights, or the folder or name of a "
        "Hugging Face language model",
    )
    for name, description in (
        (
            "input",
            "once for each argument: a .npy file, a type such as 1x3x224x224xf32, or a constant. "
            "A name without an x, as in batchx3xf32, is a dynamic size",
        ),
        ("method", "a method to compile in place of forward, before its inputs; may be repeated"),
    ):
        parser.add_argument(
            f"--{name}",
            action=Tagged,
            const=name,
            dest="calls",
            default=[],
            metavar=name.upper(),
            help=description,
        )
    parser.add_argument(
        "-o", "--output", type=Path, help="by default MODEL.braze, or standard output for text"
    )
    parser.add_argument("--emit", choices=("braze", "executable", *STAGES), default="braze")
    parser.add_argument("--device", default="cpu", help="cpu, cuda, sim or a plug-in's")
    parser.add_argument(
        "--arch",
        action="append",
        help="native, portable, x86-64-v3, aarch64, sm_90, ...; may be repeated",
    )
    parser.add_argument("--precision", choices=("strict", "default", "fast"), default="default")
    parser.add_argument("--quantize", choices=("bfloat16", "float16", "int8", "int4"))
    parser.add_argument(
        "--calibration",
        action="append",
        default=[],
        metavar="FILES",
        help="typical inputs for --quantize: a .npy file for each tensor, joined by commas. A file "
        "may hold many batches along its first axis; may be repeated",
    )
    parser.add_argument(
        "--max-error", type=float, help="layers stay in float until the relative error is this"
    )
    parser.add_argument("--context", type=int, help="a language model's most tokens in a sequence")
    parser.add_argument("--batch", type=int, help="a language model's most sequences at once")
    parser.add_argument("--seed", type=int, help="makes the model's random numbers repeatable")
    parser.add_argument(
        "--tensor-cores", action=argparse.BooleanOptionalAction, help="a GPU uses them by default"
    )
    parser.add_argument(
        "--without",
        action="append",
        default=[],
        help="primitives or element types to treat as missing",
    )
    parser.add_argument(
        "--runner", type=Path, help="for --emit=executable: a braze-run for another processor"
    )
    parser.add_argument("--plugin", action="append", default=[], help="a back end's shared library")
    parser.add_argument("--no-cache", action="store_true", help="neither reuse code nor keep it")
    for flag, subject, describe in (
        ("--operators", "the supported operators", _describe_operators),
        (
            "--cmake-dir",
            "the folder of the CMake package",
            lambda: f"{installation.CMAKE_PACKAGE}\n",
        ),
        ("--version", "the release", lambda: f"Braze {_runtime.version}\n"),
    ):
        parser.add_argument(flag, action=_Print, nargs=0, const=describe, help=f"print {subject}")
    try:
        _compile(parser.parse_args())
    except BrazeError as error:
        sys.exit(f"{type(error).__name__}: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
