"""Compiles a pretrained sentence encoder once, for any batch and length.

It downloads sentence-transformers/all-MiniLM-L6-v2 from huggingface.co.
"""

import torch
from transformers import AutoModel, AutoTokenizer

import braze

NAME = "sentence-transformers/all-MiniLM-L6-v2"


def main() -> None:
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    model = AutoModel.from_pretrained(NAME).eval().requires_grad_(False)
    example = tokenizer(["An example.", "And another one."], padding=True, return_tensors="pt")
    shapes = {name: {0: "batch", 1: "length"} for name in example}
    fast = braze.compile(model, example, dynamic_shapes=shapes)
    print("Compiled for", *(guard.condition for guard in fast.report().guards), sep="\n  ")

    def embed(sentences: list[str]) -> torch.Tensor:
        tokens = tokenizer(sentences, padding=True, return_tensors="pt")
        states = fast(**tokens).last_hidden_state
        error = (states - model(**tokens).last_hidden_state).abs().max()
        print(f"{list(tokens.input_ids.shape)} tokens: within {error:.1e} of PyTorch")
        return torch.nn.functional.normalize((states * tokens.attention_mask[..., None]).sum(1))

    answers = ["The train leaves at noon.", "Knead the dough and let it rise.", "Cats sleep a lot."]
    similarity = embed(answers) @ embed(["How do I bake bread?"])[0]
    print("Nearest to 'How do I bake bread?':", answers[similarity.argmax()])


if __name__ == "__main__":
    main()
