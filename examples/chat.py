"""A chat in the terminal, which streams each answer and shows its tokens a second.

By default it downloads HuggingFaceTB/SmolLM2-135M-Instruct from huggingface.co. Ctrl-C ends an
answer, and Ctrl-D the chat.
"""

import argparse
import time
from typing import Any

from transformers import AutoTokenizer, TextStreamer

import braze


class TimedStreamer(TextStreamer):
    """It hears the prompt first, and then each token."""

    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer, skip_prompt=True, skip_special_tokens=True)
        self.times: list[float] = []

    def put(self, value: Any) -> None:
        self.times.append(time.perf_counter())
        super().put(value)  # type: ignore[no-untyped-call]

    def describe(self) -> str:
        start, first, *rest = self.times
        rate = f", then {len(rest) / (rest[-1] - first):.0f} tokens a second" if rest else ""
        return f"[first token in {first - start:.2f} s{rate}]"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--quantize", default="int8", help="bfloat16, float16, int8 or int4")
    parser.add_argument("--tokens", type=int, default=512, help="the most in one answer")
    options = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = braze.compile_generation(options.model, quantize=options.quantize)

    messages: list[dict[str, str]] = []
    while True:
        try:
            asked = [*messages, {"role": "user", "content": input("> ")}]
        except (EOFError, KeyboardInterrupt):
            return
        # The cache holds the earlier turns, so only the new message is read.
        prompt: Any = tokenizer.apply_chat_template(
            asked, add_generation_prompt=True, return_tensors="pt"
        )
        streamer = TimedStreamer(tokenizer)
        try:
            tokens = model.generate(**prompt, max_new_tokens=options.tokens, streamer=streamer)
        except (KeyboardInterrupt, braze.InputError) as error:
            print(f"\n{error}")
            continue
        print(streamer.describe())
        answer = tokenizer.decode(tokens[0, prompt.input_ids.size(1) :], skip_special_tokens=True)
        messages = [*asked, {"role": "assistant", "content": str(answer)}]


if __name__ == "__main__":
    main()
