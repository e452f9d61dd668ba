"""Language models that come from folders, and that go to files."""

import json
import pickle
import subprocess

import numpy as np
import pytest
import safetensors.torch
import torch
from processes import BUILD, ROOT, assert_fails, run, run_python
from tiny_models import FAMILIES, assert_close, assert_generates_alike, compiled, draw, make

import braze


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    torch.manual_seed(0)
    model, path = make(), tmp_path_factory.mktemp("language") / "model.braze"
    compiled(model, batch=2).save(path)
    return path, model


@pytest.mark.parametrize("family", ["Llama", "Mixtral", "GPT2", "Bart"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_a_folder(family, dtype, tmp_path):
    model = make(family).to(dtype)
    model.generation_config.repetition_penalty = 1.4
    model.save_pretrained(tmp_path, max_shard_size="60KB")
    ours = compiled(tmp_path)
    assert ours.report().quantize == ("bfloat16" if dtype is torch.bfloat16 else None)
    reference = type(model).from_pretrained(tmp_path, dtype=torch.float32)
    assert_generates_alike(ours, reference, draw(1, 7))


def test_flawed_folders(tmp_path):
    make().save_pretrained(tmp_path)
    weights = safetensors.torch.load_file(path := tmp_path / "model.safetensors")
    weights = {key: x.clone() for key, x in weights.items()}
    for change, message in [
        ({"model.norm.weight": None}, "lacks the weight 'model.norm.weight'"),
        ({"model.norm.weight": torch.ones(3)}, r"has the shape \[3\]"),
    ]:
        changed = {key: x for key, x in (weights | change).items() if x is not None}
        safetensors.torch.save_file(changed, path)
        with pytest.raises(braze.CaptureError, match=message):
            compiled(tmp_path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(braze.CaptureError, match="cannot read the model"):
        compiled(tmp_path)


def test_weights_that_the_library_computes(tmp_path):
    model = make("Marian", **FAMILIES["Bart"], decoder_start_token_id=0)
    model.save_pretrained(tmp_path)
    assert_generates_alike(compiled(tmp_path), model, draw(1, 5))


def test_tied_weights_that_were_saved_apart(tmp_path):
    model, ids = make(tie_word_embeddings=False), draw(1, 4)
    model.save_pretrained(tmp_path)
    settings = json.loads((path := tmp_path / "config.json").read_text())
    path.write_text(json.dumps(settings | {"tie_word_embeddings": True}))
    assert_close(compiled(tmp_path).feed(ids, logits="all"), model(ids).logits)


def test_the_command_line_takes_a_folder(tmp_path):
    make().save_pretrained(tmp_path / "tiny-1.0")
    options = "--quantize", "int8", "--context", "40"
    assert run("braze-compile", "tiny-1.0", *options, cwd=tmp_path).returncode == 0
    assert braze.load(tmp_path / "tiny-1.0.braze").context == 40
    result = run("braze-compile", "tiny-1.0", "--emit=prim", cwd=tmp_path)
    assert_fails(result, "InputError: a language model takes no")


def test_generating_needs_neither_pytorch_nor_transformers(saved):
    program = """
        import sys, numpy, braze
        model = braze.load(sys.argv[1], mmap=True)
        ids = numpy.array([[0, 0, 7, 8], [3, 4, 5, 6]])
        print(model.generate(ids, max_new_tokens=9, repetition_penalty=1.5).tolist())
        assert not {"torch", "transformers"} & set(sys.modules)
    """
    ids = torch.tensor([[0, 0, 7, 8], [3, 4, 5, 6]])
    expected = saved[1].generate(ids, max_new_tokens=9, repetition_penalty=1.5)
    assert json.loads(run_python(program, saved[0])) == expected.tolist()


def test_stop_tokens_and_a_streamer(saved):
    loaded, model, ids, heard = braze.load(saved[0]), saved[1], draw(2, 5), []
    free = model.generate(ids, max_new_tokens=6)

    class Streamer:
        put = heard.append

        def end(self):
            heard.append(None)
            assert loaded.length

    options = {"eos_token_id": [int(free[0, 6]), int(free[1, 9])], "suppress_tokens": [4, 5]}
    tokens = loaded.generate(ids, streamer=Streamer(), **options)
    assert torch.equal(tokens, model.generate(ids, **options))
    assert heard.pop() is None
    assert np.column_stack(heard).tolist() == tokens.tolist()


def test_the_runtime_samples_as_transformers_does(saved):
    loaded, model, ids = braze.load(saved[0]), saved[1], draw(1, 3)
    options = {"do_sample": True, "temperature": 1.3, "top_k": 12, "top_p": 0.8}
    result = model.generate(
        ids, max_new_tokens=1, output_scores=True, return_dict_in_generate=True, **options
    )
    chances = result.scores[0][0].softmax(0)
    drawn = [loaded.generate(ids, max_new_tokens=1, seed=i, **options)[0, -1] for i in range(1500)]
    shares = torch.stack(drawn).bincount(minlength=150) / len(drawn)
    assert torch.equal(shares > 0, chances > 0)
    torch.testing.assert_close(shares, chances, rtol=0, atol=0.04)
    repeats = [(torch.manual_seed(1), loaded.generate(ids, **options))[1] for _ in "ab"]
    assert torch.equal(*repeats)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_beams": 2}, "cannot honour 'num_beams'"),
        ({"forced_eos_token_id": 0}, "cannot honour 'forced_eos_token_id'"),
        ({"do_smaple": False}, "cannot honour 'do_smaple'"),
        ({"stop_strings": ["."]}, "cannot honour 'stop_strings'"),
        ({"do_sample": True, "temperature": 0}, "must be positive"),
        ({"do_sample": True, "top_p": 1.5}, "top-p must lie in"),
        ({"max_new_tokens": 0}, "at least one new token"),
        ({"max_new_tokens": 2.5}, "must be an integer"),
        ({"max_new_tokens": 700}, "context=600"),
    ],
)
def test_what_a_loaded_model_refuses(saved, options, message):
    loaded = braze.load(saved[0])
    loaded.feed([[3, 4]])
    with pytest.raises(braze.InputError, match=message):
        loaded.generate([[5]], **options)
    assert loaded.length == 2


def test_a_saved_setting_is_not_ignored():
    model = make("T5")
    ours = compiled(model)
    ours.as_module().generation_config.no_repeat_ngram_size = 2
    loaded, ids = pickle.loads(pickle.dumps(ours)), draw(1, 6)
    with pytest.raises(braze.InputError, match="pass no_repeat_ngram_size=None"):
        loaded.generate(ids)
    assert_generates_alike(loaded, model, ids, no_repeat_ngram_size=0)


def test_a_file_has_the_tokens_that_are_held(saved, tmp_path):
    loaded, ids = braze.load(saved[0]), draw(1, 9)
    loaded.feed(ids[:, :8])
    loaded.save(path := tmp_path / "held.braze")
    assert_close(braze.load(path).feed(ids[:, 8:]), saved[1](ids).logits[:, -1:])
    loaded.rewind(0)
    loaded.save(path)
    assert path.read_bytes() == saved[0].read_bytes()


def test_the_example_in_cpp_streams_tokens(saved):
    def stream(*arguments):
        command = [BUILD / "stream" / "stream", saved[0], *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    expected = saved[1].generate(torch.tensor([[5, 6, 7]]), max_new_tokens=8)[0, 3:]
    assert list(map(int, stream("8", "5", "6", "7").stdout.split())) == expected.tolist()
    assert "outside the vocabulary" in stream("8", "150").stderr


def test_the_chat_example_answers():
    question = "What is the capital of France?\n"
    result = run("python", ROOT / "examples" / "chat.py", "--tokens", "12", input=question)
    assert "Paris" in result.stdout, result.stderr
    assert "tokens a second" in result.stdout
