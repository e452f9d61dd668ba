"""Times a language model in each format, beside llama.cpp on the GGUF files that are given.

Rates are tokens a second: reading a prompt of 512, decoding after it, and decoding after 2,048.
KL is the mean divergence of the next token's distribution from eager PyTorch's in float32. The
peer needs llama-cpp-python, built for this processor.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import braze

PROMPT, FAR, STEPS, ROUNDS = 512, 2048, 24, 3
THREADS = len(os.sched_getaffinity(0))

# It runs in a new process, so that nothing is loaded or cached beforehand.
_COMPILE_AND_MAP = """
import pathlib, re, sys, time, numpy, torch, transformers, braze
name, form, path = sys.argv[1:]
status = pathlib.Path("/proc/self/status")
peak = lambda: int(re.search("VmHWM:(.*)kB", status.read_text())[1]) / 1024
before, start = peak(), time.perf_counter()
model = braze.compile_generation(name, quantize=form, cache=False)
print(f"compiles in {time.perf_counter() - start:.1f} s, adding {peak() - before:.0f} MB", end="")
model.save(path)
start = time.perf_counter()
braze.load(path, mmap=True).generate(numpy.arange(1, 9)[None], max_new_tokens=1, do_sample=False)
print(f"; mapped, its first token takes {time.perf_counter() - start:.2f} s")
"""


class LlamaCpp:
    def __init__(self, path: str, has_flash_attention: bool) -> None:
        import llama_cpp

        options = {"n_threads": THREADS, "n_threads_batch": THREADS, "verbose": False}
        self._model = llama_cpp.Llama(
            path, n_ctx=FAR + 256, flash_attn=has_flash_attention, **options
        )

    def rewind(self, length: int) -> None:
        self._model.n_tokens = length

    def feed(self, ids: Any) -> None:
        self._model.eval(ids[0].tolist())


def predict_in_llama_cpp(path: str, ids: Any) -> Any:
    """The logits after each of `ids`. Keeping them all is slow, so this model is never timed."""
    import llama_cpp

    model = llama_cpp.Llama(path, n_ctx=PROMPT, logits_all=True, verbose=False)
    model.eval(ids[0].tolist())
    return model.scores[None, :PROMPT]


def measure_seconds(action: Callable[[], object]) -> float:
    # The threads of whatever ran last spin for a while.
    time.sleep(0.1)
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def measure_bandwidth() -> float:
    """In bytes a second, with every core summing a part of 1 GB."""
    x = torch.ones(1 << 28)
    return x.nbytes / min(measure_seconds(x.sum) for _ in range(5))


def measure_rates(engine: Any, text: Any) -> list[float]:
    def rate(start: int, pieces: list[Any]) -> float:
        def run() -> None:
            engine.rewind(start)
            for ids in pieces:
                engine.feed(ids)

        seconds = statistics.median(measure_seconds(run) for _ in range(ROUNDS))
        return float(sum(x.shape[1] for x in pieces) / seconds)

    def decode(start: int) -> float:
        return rate(start, np.split(text[:, start : start + STEPS], STEPS, 1))

    rates = [rate(0, [text[:, :PROMPT]]), decode(PROMPT)]
    engine.feed(text[:, PROMPT + STEPS : FAR])
    return [*rates, decode(FAR)]


def measure_lookup(model: braze.Generator, tokenizer: Any) -> str:
    """On a task that copies much of its prompt."""
    passage = " ".join(topics["truth"].split())
    asked = [{"role": "user", "content": f"Repeat this text exactly:\n\n{passage}"}]
    prompt = tokenizer.apply_chat_template(asked, add_generation_prompt=True, return_tensors="pt")
    model.generate(**prompt, max_new_tokens=1)

    def rate(guesses: int | None) -> float:
        options = {"max_new_tokens": 96, "do_sample": False, "prompt_lookup_num_tokens": guesses}
        seconds = measure_seconds(lambda: model.generate(**prompt, **options))
        return float((model.length + 1 - prompt.input_ids.size(1)) / seconds)

    return f"generate() gives {rate(None):.0f} tokens a second, and {rate(5):.0f} with lookup"


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--formats", nargs="+", default=["bfloat16", "int8", "int4"])
    parser.add_argument("--gguf", nargs="*", default=[], help="the same model, for llama.cpp")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    text = np.array([tokenizer.encode(" ".join(topics["specialnames"].split()))])
    eager = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    expected = eager(torch.from_numpy(text[:, :PROMPT])).logits.log_softmax(-1)
    del eager
    bandwidth = measure_bandwidth()
    print(f"The memory gives {bandwidth / 1e9:.1f} GB/s")

    def describe(logits: Any, rates: list[float]) -> str:
        ours = torch.from_numpy(logits).log_softmax(-1)
        divergence = float((expected.exp() * (expected - ours)).sum(-1).mean())
        return "KL {:.5f}, prompt {:.0f}, decode {:.1f}, far {:.1f}".format(divergence, *rates)

    for path in options.gguf:
        both = (measure_rates(LlamaCpp(path, x), text) for x in (False, True))
        logits = predict_in_llama_cpp(path, text[:, :PROMPT])
        print(f"{path}: {describe(logits, list(map(max, *both)))}", flush=True)
    for form in options.formats:
        model = braze.compile_generation(options.model, context=FAR + 256, quantize=form)
        logits = model.feed(text[:, :PROMPT], logits="all")
        rates, size = measure_rates(model, text), model.report().weight_bytes
        print(f"{form}: {describe(logits, rates)}")
        print(f"  {size / 1e6:.0f} MB of weights, at {size * rates[1] / bandwidth:.0%} of that")
        print(f"  {measure_lookup(model, tokenizer)}\n  ", end="", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            arguments = options.model, form, f"{folder}/model.braze"
            subprocess.run([sys.executable, "-c", _COMPILE_AND_MAP, *arguments], check=True)


if __name__ == "__main__":
    main()
