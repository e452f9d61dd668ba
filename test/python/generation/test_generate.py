"""`compile_generation` beside transformers' own `generate`."""

import copy
import gc
import threading
import weakref

import pytest
import torch
import transformers
from tiny_models import FAMILIES, assert_close, assert_generates_alike, compiled, draw, make

import braze


@pytest.fixture(scope="module")
def _pair():
    torch.manual_seed(0)
    model = make()
    return compiled(model, batch=4), model


@pytest.fixture
def pair(_pair):
    return _pair[0].clone(), _pair[1]


@pytest.mark.parametrize("family", FAMILIES)
def test_families(family):
    model = make(family)
    ours, ids = compiled(model, batch=4), draw(2, 252)
    assert ours.report().verification.startswith("yes")
    ids[0, :5] = 0
    # These outgrow the cache's first room, and reach the length at which keys are divided.
    assert_generates_alike(ours, model, ids, attention_mask=ids != 0)
    assert_generates_alike(ours, model, ids[1:, :1])
    assert_generates_alike(ours, model, ids[:, :12], attention_mask=ids[:, :12] != 0, num_beams=2)


@pytest.mark.parametrize(("family", "batch"), [("Llama", 1), ("Mixtral", 2), ("T5", 2)])
def test_on_a_gpu(family, batch):
    model, ids = make(family), draw(1, 9)
    ours = compiled(model, device="sim", batch=batch)
    assert_generates_alike(ours, model, ids, num_beams=batch, max_new_tokens=5)


def test_a_gpu_reads_packed_weights():
    model, ids = make(), draw(1, 9)
    logits = []
    for device in ("cpu", "sim"):
        ours = compiled(model, device=device, quantize="int8", verify=False)
        logits.append(torch.cat([ours.feed(ids[:, :8]), ours.feed(ids[:, 8:])]))
        assert ours.report().weight_bytes < 0.4 * 4 * model.num_parameters()
    torch.testing.assert_close(*logits, rtol=0, atol=0.02)


@pytest.mark.parametrize(
    "options",
    [
        {"num_beams": 4, "num_return_sequences": 2, "length_penalty": 0.5},
        {"prompt_lookup_num_tokens": 3},
        {"use_cache": False},
        {"prefill_chunk_size": 4},
        {"guidance_scale": 1.5},
        {"bad_words_ids": [[7], [8, 9]], "min_new_tokens": 3, "eos_token_id": [5, 6]},
        {"logits_processor": [lambda ids, scores: scores.roll(ids.size(1), -1)]},
    ],
    ids=lambda options: next(iter(options)),
)
def test_arguments(pair, options):
    assert_generates_alike(*pair, draw(1, 5).repeat(1, 3), **options)


def test_draws_are_transformers_own(pair):
    ids, options = draw(2, 4), {"do_sample": True, "top_p": 0.9, "max_new_tokens": 12}
    tokens = [(torch.manual_seed(2), x.generate(ids, **options))[1] for x in pair]
    assert torch.equal(*tokens)


def test_a_result_goes_on_from_its_cache(pair):
    ids, options = draw(1, 6), {"max_new_tokens": 4, "output_logits": True}
    ours, theirs = (x.generate(ids, return_dict_in_generate=True, **options) for x in pair)
    assert_close(torch.stack(ours.logits), torch.stack(theirs.logits))
    pair[0].generate(draw(1, 9), max_new_tokens=2)
    longer = torch.cat([ours.sequences, draw(1, 3)], 1)
    actual = pair[0].generate(longer, cache=ours.cache, max_new_tokens=5)
    assert torch.equal(actual, pair[1].generate(longer, max_new_tokens=5))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output_attentions": True, "return_dict_in_generate": True}, "'output_attentions'"),
        ({"token_type_ids": torch.ones(1, 3).long()}, "token_type_ids"),
        ({"inputs_embeds": torch.ones(1, 3, 64)}, "'inputs_embeds'"),
        ({"cache_implementation": "static"}, "no 'static' one"),
        ({"is_causal": False}, "'is_causal'"),
        ({"num_beams": 5}, "batch=4"),
        ({"max_new_tokens": 600}, "context=600"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_a_refusal_leaves_the_tokens(pair, options, message):
    (ours, model), ids = pair, draw(1, 9)
    ours.feed(ids[:, :8])
    with pytest.raises((braze.InputError, ValueError), match=message):
        ours.generate(draw(1, 3), **options)
    assert ours.length == 8
    assert_close(ours.feed(ids[:, 8:]), model(ids).logits[:, -1:])


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda x: x.feed([[150]]), "the token 150 is outside the vocabulary, which has 150"),
        (lambda x: x.feed([[-1]]), "outside the vocabulary"),
        (lambda x: x.feed(draw(1, 597)), "601 tokens.*context=600"),
        (lambda x: x.feed(draw(2, 1)), "2 sequences where 1 are held"),
        (lambda x: x.feed([[1.5]]), "must hold integers"),
        (lambda x: x.feed([[]]), "not empty"),
        (lambda x: x.feed([3]), r"\[sequences, tokens\]"),
        (lambda x: x.feed([[3]], logits="first"), "'last' or 'all'"),
        (lambda x: x.rewind(5), "since 4 are held"),
        (lambda x: x.rewind(1.0), "cannot rewind"),
    ],
)
def test_bad_input(pair, act, message):
    pair[0].feed(draw(1, 4))
    with pytest.raises(braze.InputError, match=message):
        act(pair[0])
    assert pair[0].length == 4


def test_feeding_in_several_calls_of_the_code(pair):
    (ours, model), ids = pair, draw(3, 600)
    expected = model(ids).logits
    assert_close(ours.feed(ids[:, :400], logits="all"), expected[:, :400])
    twin = ours.clone()
    ours.rewind(100)
    ours.feed(draw(3, 350))
    assert_close(twin.feed(ids[:, 400:]), expected[:, -1:])
    ours.rewind(100)
    ours.detach()
    assert_close(ours.feed(ids[:, 100:101].numpy()), expected[:, 100:101])


def test_only_new_tokens_are_computed():
    counts = []

    @torch.library.custom_op("generation_tests::count", mutates_args=())
    def count(x: torch.Tensor) -> torch.Tensor:
        counts.append(x.size(1))
        return x.clone()

    count.register_fake(torch.empty_like)
    model = make()
    model.model.layers[0].input_layernorm.register_forward_pre_hook(lambda _, x: count(*x))
    ours = compiled(model, fallback=True)
    first = ours.generate(draw(1, 20), max_new_tokens=3)
    counts.clear()
    ours.generate(torch.cat([first, draw(1, 4)], 1), max_new_tokens=2)
    assert counts == [5, 1]


@pytest.mark.parametrize("family", ["Llama", "Mixtral", "T5"])
def test_a_token_copies_no_cache(family, tmp_path, monkeypatch):
    monkeypatch.setenv("BRAZE_DUMP_DIR", str(tmp_path))
    compiled(make(family), quantize="int8", verify=False)
    forward = (tmp_path / "exec.mlir").read_text().partition("func.func @method.move")[0]
    sized = [x for x in forward.splitlines() if "exec.copy" in x or "exec.segment" in x]
    assert sized
    assert not [x for x in sized if "capacity" in x]


def test_new_weights_outdate_the_cache(pair):
    ours, other, ids = pair[0], make(), draw(1, 6)
    ours.feed(ids[:, :5])
    ours.load_state_dict(other.state_dict())
    assert_close(ours.feed(ids[:, 5:]), other(ids).logits[:, -1:])


def test_threads_take_turns(pair):
    prompts, results = draw(4, 1, 7), {}

    def run(i):
        results[i] = pair[0].generate(prompts[i], max_new_tokens=20)

    threads = [threading.Thread(target=run, args=(i,)) for i in range(4)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    for i, ids in enumerate(prompts):
        assert torch.equal(results[i], pair[1].generate(ids, max_new_tokens=20))


def test_the_module_stands_in_and_keeps_no_weights():
    model, ids = make(), draw(1, 5)
    module, expected = compiled(model).as_module(), model(ids).logits
    assert isinstance(module, type(model))
    weight = weakref.ref(model.lm_head.weight)
    del model
    gc.collect()
    assert weight() is None
    first = module(ids[:, :3])
    assert_close(module(ids[:, 3:], cache=copy.deepcopy(first.cache)).logits, expected[:, 3:])
    assert_close(module(ids[:, 3:4], cache=first.cache).logits, expected[:, 3:4])


def test_what_the_module_refuses(pair):
    module, ids = copy.deepcopy(pair[0].as_module()), draw(1, 4)
    with pytest.raises(braze.InputError, match="packed"):
        module(ids, position_ids=torch.tensor([[0, 1, 0, 1]]), use_cache=False)
    with pytest.raises(braze.InputError, match="dtype"):
        module.half()
    assert_close(module.cpu().float()(ids).logits, pair[1](ids).logits)
    assert pair[0].length == 0


def test_positions_that_start_elsewhere():
    model, ids = make("Roberta", is_decoder=True), draw(1, 4)
    ours = compiled(model, context=30)
    assert_generates_alike(ours, model, ids)
    with pytest.raises(braze.InputError, match="pass position_ids"):
        ours.as_module()(ids)


def test_values_that_outgrow_float16():
    model, ids = make(), draw(1, 5)
    model.model.layers[0].self_attn.v_proj.weight.mul_(1e6)
    with pytest.raises(braze.ExecutionError, match="cache_dtype"):
        compiled(model, quantize="int8", verify=False).generate(ids, max_new_tokens=1)
    assert compiled(model, quantize="int8", cache_dtype="float32").feed(ids).isfinite().all()


def test_feeding_a_decoder_after_its_encoder():
    model, source, ids = make("T5"), draw(1, 6), draw(1, 3)
    ours = compiled(model)
    with pytest.raises(braze.InputError, match="batch=1"):
        ours.generate(draw(2, 6))
    ours.encode(source)
    assert_close(ours.feed(ids, logits="all"), model(source, decoder_input_ids=ids).logits)
    ours.load_state_dict(make("T5").state_dict())
    with pytest.raises(braze.InputError, match="encode that first"):
        ours.feed(ids)


def test_a_profile_appends_nothing(pair):
    pair[0].feed(draw(1, 5))
    assert any("attention" in x.kernel for x in pair[0].profile([[4]]).kernels)
    assert pair[0].length == 5


def test_a_cache_of_another_kind_is_refused_by_name():
    with pytest.raises(braze.CaptureError, match="LinearAttentionLayer"):
        compiled(make("Mamba"))


def test_rotary_scaling_that_changes_limits_the_context():
    scaling = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    model = make(max_position_embeddings=32, rope_parameters=scaling)
    with pytest.raises(braze.CaptureError, match="context=32 or less"):
        compiled(model)
    assert_generates_alike(compiled(model, context=None), model, draw(1, 20))


def test_a_model_that_its_cache_changes_is_caught():
    model = make()
    model.model.norm.register_forward_hook(lambda _, __, y: y + y.mean(1, keepdim=True))
    with pytest.raises(braze.VerificationError, match="logits"):
        compiled(model)


def test_speech_with_its_own_generate():
    name = "openai/whisper-tiny"
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name).eval()
    ours, features = braze.compile_generation(name), torch.randn(1, 80, 3000) * 0.3
    assert_generates_alike(ours, model, features, max_new_tokens=6)
    options = {"max_new_tokens": 6, "language": "de", "return_dict_in_generate": True}
    assert torch.equal(*(x.generate(features, **options).sequences for x in (ours, model)))
