"""Generates text with GPT-2, from one compilation that serves the prompt and every later token.

It downloads openai-community/gpt2 from huggingface.co.
"""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

import braze

NAME = "openai-community/gpt2"
OPTIONS = {"use_cache": True, "logits_to_keep": 1}


def generate(model: Callable[..., Any], prompt: torch.Tensor, count: int = 32) -> list[int]:
    cache, ids, tokens = DynamicCache(), prompt, []
    for _ in range(count):
        ids = model(input_ids=ids, past_key_values=cache, **OPTIONS).logits.argmax(-1)
        tokens.append(int(ids))
    return tokens


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    model = AutoModelForCausalLM.from_pretrained(NAME).eval().requires_grad_(False)
    example = {"input_ids": torch.tensor([[1, 2, 3]]), "past_key_values": DynamicCache(), **OPTIONS}
    fast = braze.compile(model, example, dynamic_shapes={"input_ids": {1: "tokens"}})

    prompt = tokenizer("A compiler is a program that", return_tensors="pt").input_ids
    tokens = generate(fast, prompt)
    print(tokenizer.decode([*prompt[0], *tokens]))
    if tokens != generate(model, prompt):
        raise SystemExit("PyTorch generates other tokens")

    seconds: dict[str, list[float]] = {"PyTorch": [], "Braze": []}
    for _ in range(5):
        for times, each in zip(seconds.values(), (model, fast), strict=True):
            start = time.perf_counter()
            generate(each, prompt)
            times.append(time.perf_counter() - start)
    theirs, ours = map(statistics.median, seconds.values())
    print(f"The same 32 tokens: PyTorch {theirs:.2f} s, Braze {ours:.2f} s, {theirs / ours:.2f}x")


if __name__ == "__main__":
    main()
