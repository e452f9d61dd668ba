"""Compiles a language model of transformers, and runs its `generate` on the compiled code."""
