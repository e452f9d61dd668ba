"""From a language model of transformers to a `Generator`."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import transformers

from braze import _runtime
from braze._compile.capture import capture
from braze._compile.progress import Progress
from braze._compile.session import Session
from braze._compile.source import Source
from braze._compile.verification import Verifier
from braze._integrations.language.checkpoints import Checkpoint, open_model
from braze._integrations.language.entry_points import (
    EntryPoints,
    choose_context,
    make_encoder_inputs,
)
from braze._integrations.language.stand_in import describe_generation, make_stand_in
from braze._run import conversion
from braze._torch.builder import spell_dtype
from braze._torch.effects.side_effects import SideEffects
from braze._torch.gpu_tensors import lending
from braze._torch.weight_sources import find_sources
from braze.errors import (
    ArtifactError,
    CaptureError,
    DeviceMemoryError,
    DeviceUnavailableError,
    InputError,
)
from braze.executable import Executable
from braze.generation import Engine, Generator


def _choose_cache_dtype(given: Any, model: Any, quantize: str | None) -> torch.dtype | None:
    """The KV cache's dtype, or None for the dtype in which the model computes its keys."""
    if given is None:
        is_narrowed = quantize in ("int8", "int4") and model.dtype is torch.float32
        return torch.float16 if is_narrowed else None
    if (name := spell_dtype(given)) not in ("float16", "bfloat16", "float32"):
        raise InputError(f"cache_dtype must be float16, bfloat16 or float32; got {given!r}")
    dtype: torch.dtype = getattr(torch, name)
    return dtype


def _capture(points: EntryPoints, context: int, batch: int, session: Session) -> list[Source]:
    # CPU kernels choose between one token and many at run time. A GPU needs a separate `step`.
    examples, shapes = points.make_examples(context, batch, has_step=session.has_device)
    with points.with_steady_rotations():
        entries = capture(points, None, None, shapes, examples, "record", session)
    count = len(entries[0].example.tensors)
    caches = list(range(count - points.count_caches(), count))
    return [
        dataclasses.replace(x.program, expendable_inputs=caches)
        if x.name in ("forward", "step")
        else x.program
        for x in entries
    ]


def _verify(executable: Executable, points: EntryPoints, verifier: Verifier) -> str:
    """Compares a prompt and the tokens after it with one call of the model that has no cache."""
    native = _runtime.Generator(executable._model)
    limits = executable._model.generation
    assert limits
    rows, length = min(limits.batch, 2), min(limits.context, 8)
    generator = torch.Generator().manual_seed(0)
    ids = torch.randint(points.vocabulary, (rows, length), generator=generator)
    mask = torch.ones_like(ids)
    mask[1:, : length // 4] = 0
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    with SideEffects(points.model, written=()), torch.no_grad():
        inputs = make_encoder_inputs(points.model, rows) if points.has_encoder else []
        source = points.encode(*inputs) if inputs else []
        options = {"attention_mask": mask, "position_ids": positions, "use_cache": False}
        expected = points.call_model(ids, source, **options).logits.float()
    tokens = torch.stack([ids, positions, mask], -1).numpy()
    try:
        results = executable.methods["encode"](*inputs) if inputs else []
        arrays = [conversion.fetch_array(x, "source") for x in results]
        encoded = _runtime.Encoded(arrays) if arrays else None
        ends = sorted({min(end, length) for end in (3, 4, 8)})
        pieces = [
            native.advance(_runtime.Conversation(tokens[:, :end], encoded), end - start)
            for start, end in zip([0, *ends], ends, strict=False)
        ]
    except (ArtifactError, DeviceUnavailableError, DeviceMemoryError) as error:
        return f"no: {error}"
    actual, is_visible = torch.from_numpy(np.concatenate(pieces, 1)), mask.bool()
    verifier.compare_rows(executable, actual[is_visible], expected[is_visible], "the logits")
    return "yes, on a prompt and the tokens after it"


def open_source(model: Any) -> tuple[Any, Checkpoint | None]:
    if isinstance(model, (str, os.PathLike)):
        return open_model(model)
    if not isinstance(model, transformers.PreTrainedModel) or not model.can_generate():
        advice = "; pass its get_base_model()" if hasattr(model, "get_base_model") else ""
        raise CaptureError(
            "expected a model of transformers that can generate, or its name or folder; got "
            f"{type(model).__name__}{advice}"
        )
    if model.training:
        raise InputError("the model is in training mode; call model.eval() first")
    return model, None


def compile_model(
    model: Any,
    checkpoint: Checkpoint | None,
    session: Session,
    stages: Progress,
    *,
    context: int | None,
    batch: int,
    cache_dtype: Any,
    verify: bool | Mapping[str, float],
) -> Generator:
    verifier = Verifier(verify)
    context = choose_context(model, context)
    with lending(model, is_moved=True):
        points = EntryPoints(model, _choose_cache_dtype(cache_dtype, model, session.quantize))
        programs = _capture(points, context, batch, session)
        sources = find_sources(model, programs[-1].weights)
        options: Any = {"generation": describe_generation(model, context, batch, points.vocabulary)}
        if checkpoint:
            verdict, options["read"] = "no: the weights are read one at a time", checkpoint.read
        elif not verifier.is_on:
            verdict = "no: verify=False"
        elif session.quantize:
            stages.begin("verify")
            plain = session.unquantized().compile(programs, sources, **options)[0]
            verdict = f"{_verify(plain, points, verifier)}, before quantizing"
            del plain
        else:
            verdict = ""
        executable, report = session.compile(programs, sources, stages.begin, **options)
        stages.begin("verify")
        if executable._model.state_names:
            names = ", ".join(executable._model.state_names)
            raise CaptureError(f"the model has state beside its cache, which calls change: {names}")
        report.verification = verdict or _verify(executable, points, verifier)
        report.seconds = stages.seconds
    return Generator(
        Engine(executable), make_stand_in(model, counts_from_zero=points.counts_from_zero)
    )
