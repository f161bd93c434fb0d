"""lowtri.torch.Cache, against transformers' own cache."""

import copy
import pickle
from unittest import mock

import numpy as np
import pytest
import torch
import transformers
from small import DECODERS, GREEDY, assert_close, prompts, rounding_cache, tiny

import lowtri
from lowtri.torch import Cache, stats
from lowtri.torch._transformers import _attention, _store

SMALLER = ["f16", "bf16", "q8_0", "q4_0", "q5_1", "fp8"]
BYTES_FOR_32_VALUES = {None: 128, "f16": 64, "bf16": 64, "fp8": 32}
BYTES_FOR_32_VALUES |= {"q8_0": 34, "q4_0": 18, "q5_1": 24}
# The largest error of each type, as a part of the largest value.
STEPS = {"f16": 2**-11, "bf16": 2**-8, "fp8": 2**-4}
STEPS |= {"q8_0": 1 / 220, "q4_0": 1 / 7.9, "q5_1": 1 / 30}
HYBRID = {"mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 8}


def config_of(name="llama", **changes):
    return tiny(name, **changes).config


def generate(model, use, cache):
    batch, options = prompts(5), {"max_new_tokens": 20}
    if use == "beams":
        options |= {"num_beams": 3, "num_return_sequences": 2}
    if use in ("prompt lookup", "assistant"):
        batch = {"input_ids": batch["input_ids"][:1, :8].repeat(1, 3)}
    if use == "prompt lookup":
        options["prompt_lookup_num_tokens"] = 3
    if use == "assistant":
        options["assistant_model"] = tiny("llama", "eager", num_hidden_layers=1)
    return model.generate(**batch, past_key_values=cache, **GREEDY, **options)


@pytest.mark.parametrize("use", ["greedy", "beams", "prompt lookup", "assistant"])
@pytest.mark.parametrize("name", DECODERS)
def test_generation_is_that_of_eager_with_its_own_cache(name, use):
    model = tiny(name)
    ours = generate(model, use, cache := Cache(model.config))
    expected = generate(tiny(name, "eager"), use, None)
    assert torch.equal(ours.sequences, expected.sequences)
    assert_close(ours.logits, expected.logits)
    assert cache.get_seq_length() == ours.sequences.shape[1] - 1
    assert stats()["served"] and not stats()["handed_back"]


@pytest.mark.parametrize("dtype", [None, "q8_0"])
@pytest.mark.parametrize("use", ["greedy", "beams"])
def test_a_layer_that_also_has_a_recurrent_state(use, dtype):
    model = tiny("falcon_h1", num_hidden_layers=1, **HYBRID)
    ours = generate(model, use, Cache(model.config, dtype))
    expected = generate(model, use, rounding_cache(model.config, dtype))
    assert_close(ours.logits, expected.logits)


def test_a_decode_step_takes_the_short_way():
    model, ids = tiny("llama"), prompts()["input_ids"]
    model(ids, past_key_values=(cache := Cache(model.config)))
    expected = tiny("llama", "eager")(ids[:, [*range(30), 0]]).logits[:, 30:]
    long_way = mock.Mock(side_effect=AssertionError)
    with (
        mock.patch.object(_attention, "_route", long_way),
        mock.patch.object(_store.Store, "append", long_way),
    ):
        assert_close(model(ids[:, :1], past_key_values=cache).logits, expected)
    assert stats()["served"] == 4


# With one layer, the states do not depend on attention, so that both runs round the same values.
@pytest.mark.parametrize("implementation", ["lowtri", "sdpa", "eager"])
@pytest.mark.parametrize("use", ["greedy", "beams", "prompt lookup"])
@pytest.mark.parametrize("dtype", SMALLER)
@pytest.mark.parametrize("name", ["llama", "mistral"])
def test_a_smaller_type_only_rounds_the_states(name, dtype, use, implementation, kernel_calls):
    model = tiny(name, implementation, num_hidden_layers=1)
    ours = generate(model, use, Cache(model.config, dtype))
    eager = tiny(name, "eager", num_hidden_layers=1)
    expected = generate(eager, use, rounding_cache(model.config, dtype))
    tolerance = 2e-3 if dtype == "fp8" else 1e-4  # the two scales differ in their subnormals
    torch.testing.assert_close(ours.logits, expected.logits, atol=tolerance, rtol=1e-4)
    assert bool(kernel_calls) == (implementation == "lowtri")
    for call in kernel_calls:
        assert call.k[0, 0, 0].nbytes == BYTES_FOR_32_VALUES[dtype]


@pytest.mark.parametrize("dtype", [None, *SMALLER])
def test_it_grows_in_place_and_takes_the_memory_of_its_type(dtype):
    cache, states = Cache(config_of(num_hidden_layers=1), dtype), torch.randn(2, 2, 3000, 32)
    cache.update(states[:, :, :2000], -states[:, :, :2000], 0)
    addresses = []
    for token in states[:, :, 2000:].split(1, 2):
        keys, values = cache.update(token, -token, 0)
        addresses.append(cache.layers[0].store.buffers[0].data_ptr())
    assert np.count_nonzero(np.diff(addresses)) == 3
    assert 1 <= cache.nbytes / (2 * 2 * 2 * 3000 * BYTES_FOR_32_VALUES[dtype]) <= 1.125
    for held, given in ((keys, states), (values, -states)):
        assert (held - given).abs().max() <= STEPS.get(dtype, 0) * states.abs().max()


@pytest.mark.parametrize("dtype", [None, "q8_0"])
@pytest.mark.parametrize(
    "use", ["greedy", "beams", "prompt lookup", "assistant", "gradients left on"]
)
@pytest.mark.parametrize("name", ["llama", "gemma4_text"])
def test_generation_never_copies_the_keys(name, use, dtype):
    model = tiny(name, sliding_window=256).requires_grad_(False)
    cache, allocate = Cache(model.config, dtype), _store.Store._allocate
    with mock.patch.object(_store.Store, "_allocate", autospec=True, side_effect=allocate) as made:
        if use == "gradients left on":
            with torch.enable_grad():
                for piece in prompts()["input_ids"].split([27, 1, 1, 1], 1):
                    model(piece, past_key_values=cache)
        else:
            generate(model, use, cache)
    assert made.call_count == 2  # two layers, for the prompt
    assert all(layer._store_is_current() for layer in cache.layers[:2])


@pytest.mark.parametrize("dtype", [None, "f16", "q8_0", "fp8"])
@pytest.mark.parametrize("part", [lambda kv: kv[0], lambda kv: kv[1], lambda kv: kv[0][:, :, 6:]])
def test_rows_that_are_still_held_outlive_a_crop(part, dtype):
    cache, twin, (first, second) = (
        Cache(None, dtype),
        Cache(None, dtype),
        torch.randn(2, 1, 2, 9, 32),
    )
    held, expected = (part(each.update(first, first, 0)) for each in (cache, twin))
    cache.crop(-4)
    cache.update(second, second, 0)
    assert torch.equal(held, expected)


@pytest.mark.parametrize("dtype", [None, "q8_0"])
def test_a_sliding_layer_holds_only_its_window(dtype):
    model = tiny("mistral", sliding_window=64)
    cache = Cache(model.config, dtype)
    window = 2 * 2 * 2 * 2 * 64 * BYTES_FOR_32_VALUES[dtype]
    for length in (500, *40 * [1], 300, 1):
        model(prompts(0, length)["input_ids"], past_key_values=cache)
        assert cache.nbytes <= 1.5 * window
    assert cache.get_seq_length() == 841


@pytest.mark.parametrize("dtype", [None, "q4_0"])
@pytest.mark.parametrize(
    "change",
    [
        lambda cache: cache.crop(-7),
        lambda cache: cache.crop(-30),
        lambda cache: cache.reset(),
        lambda cache: cache.reorder_cache(torch.tensor([1, 1])),
        lambda cache: (cache.batch_repeat_interleave(2), cache.batch_select_indices([3, 0])),
        lambda cache: cache.layers[0].values[:, :, 3:9].zero_(),
        lambda cache: setattr(cache.layers[0], "keys", cache.layers[0].keys.flip(2)),
    ],
    ids=["crop", "crop all", "reset", "reorder", "repeat and select", "edit", "replace"],
)
def test_changes_between_steps(change, dtype):
    model, ids = tiny("llama", num_hidden_layers=1), prompts()["input_ids"]

    def run(cache):
        model(ids, past_key_values=cache)
        change(cache)
        return [model(piece, past_key_values=cache).logits for piece in ids[:, :6].split(5, 1)]

    assert_close(run(Cache(model.config, dtype)), run(rounding_cache(model.config, dtype)))


@pytest.mark.parametrize("dtype", [None, "q8_0"])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_of_a_prefix_goes_its_own_way(duplicate, dtype):
    model, ids = tiny("gemma2"), prompts()["input_ids"]
    cache, untouched = Cache(model.config, dtype), Cache(model.config, dtype)
    with torch.inference_mode():
        for each in (cache, untouched):
            model(ids, past_key_values=each)
    branch = duplicate(cache)
    assert branch.nbytes == cache.nbytes
    model(ids[:, :4], past_key_values=cache)
    assert_close(*(model(ids[:, 9:], past_key_values=each).logits for each in (branch, untouched)))


@pytest.mark.parametrize("dtype", [None, "q8_0", "fp8"])
@pytest.mark.parametrize("name", ["llama", "mistral"])
def test_selecting_sequences_copies_no_keys(name, dtype):
    model, ids = tiny(name, num_hidden_layers=1, sliding_window=256), prompts()["input_ids"]
    changes = [
        (lambda cache: cache.batch_repeat_interleave(3), 6),
        (lambda cache: cache.reorder_cache(torch.tensor([5, 0, 0, 2, 3, 3])), 6),
        (lambda cache: cache.batch_select_indices([4, 1, 0]), 3),
        (lambda cache: cache.batch_select_indices(torch.tensor([True, False, True])), 2),
        (lambda cache: cache.crop(-3), 2),
    ]

    def run(cache):
        model(ids, past_key_values=cache)
        for change, batch in changes:
            change(cache)
            yield model(torch.arange(2 * batch).view(batch, 2), past_key_values=cache).logits

    expected, allocate = list(run(rounding_cache(model.config, dtype))), _store.Store._allocate
    with (
        mock.patch.object(_store, "_gathered", side_effect=AssertionError),
        mock.patch.object(_store.Store, "_allocate", autospec=True, side_effect=allocate) as made,
    ):
        found = list(run(Cache(model.config, dtype)))
    torch.testing.assert_close(found, expected, atol=2e-3 if dtype == "fp8" else 1e-4, rtol=1e-4)
    assert made.call_count == 1


@pytest.mark.parametrize(("dtype", "value_width"), [(None, 32), (None, 0), ("q8_0", 0), ("f16", 8)])
@pytest.mark.parametrize("window", [None, 64])
def test_rows_that_no_beam_has_are_given_up(window, dtype, value_width):
    config = config_of("mistral", sliding_window=window, num_hidden_layers=1)
    caches, prompt = (Cache(config, dtype), rounding_cache(config, None)), torch.randn(1, 2, 50, 32)
    for cache in caches:
        cache.update(prompt, prompt[..., :value_width], 0)
        cache.batch_repeat_interleave(4)
    one_row = caches[0].layers[0].store.buffers[0][0, :, 0].nbytes * (1 + value_width / 32)
    for token in torch.randn(500, 4, 2, 1, 32):
        order = torch.randint(4, (4,))
        for cache in caches:
            cache.update(token, token[..., :value_width], 0)
            cache.reorder_cache(order)
    assert caches[0].nbytes < 1.5 * ((window or 550) + 128) * one_row
    ours, stock = (each.layers[0] for each in caches)
    for name in ("keys", "values"):
        tolerance = {"atol": 5 * STEPS.get(dtype, 0), "rtol": 0}
        torch.testing.assert_close(getattr(ours, name) + 0, getattr(stock, name), **tolerance)


def test_a_compiled_model_takes_over_shared_rows():
    model, ids = tiny("llama", num_hidden_layers=1), prompts()["input_ids"]

    def run(cache, step):
        model(ids[:1], past_key_values=cache)
        cache.batch_repeat_interleave(2)
        return step(ids[:, :1], past_key_values=cache).logits

    compiled = torch.compile(model, backend="eager", fullgraph=True)
    assert_close(run(Cache(model.config), compiled), run(transformers.DynamicCache(), model))


@pytest.mark.parametrize("sizes", [(1e-4, 1e-4), (1, 3000), (3000, 3000)])
def test_fp8_neither_saturates_nor_flushes(sizes):
    cache, states = Cache(dtype="fp8"), [size * torch.randn(1, 2, 5, 32) for size in sizes]
    for each in states:
        keys, _ = cache.update(each, each, 0)
    torch.testing.assert_close(keys + 0, torch.cat(states, 2), rtol=2**-4, atol=max(sizes) * 1e-3)


def test_an_encoder_decoder():
    sizes = {"auto": transformers.AutoModelForSeq2SeqLM, "d_ff": 64, "decoder_start_token_id": 0}
    sizes["num_decoder_layers"] = 2
    model, eager = (tiny("t5", each, **sizes) for each in ("lowtri", "eager"))
    ours, expected = generate(model, "beams", Cache(model.config)), generate(eager, "beams", None)
    assert_close(ours.logits, expected.logits)


@pytest.mark.filterwarnings("ignore::lowtri.torch.HandBackWarning")
@torch.enable_grad()
def test_gradients_pass_through_the_models_own_type_only():
    model, ids = tiny("llama"), prompts()["input_ids"]

    def gradient(cache):
        loss = sum(model(x, past_key_values=cache).logits.square().mean() for x in ids.split(10, 1))
        return torch.autograd.grad(loss, model.model.layers[0].self_attn.k_proj.weight)

    assert_close(gradient(Cache(model.config)), gradient(transformers.DynamicCache()))
    with pytest.raises(ValueError, match=r"lowtri.*no_grad"):
        gradient(Cache(model.config, "q8_0"))


@pytest.mark.parametrize("implementation", ["lowtri", "sdpa"])
@pytest.mark.parametrize("dtype", [None, "q8_0"])
def test_under_a_compiled_model(dtype, implementation):
    model = tiny("llama", implementation, num_hidden_layers=1)
    expected = generate(model, "greedy", Cache(model.config, dtype))
    model.forward = torch.compile(model.forward, backend="eager", fullgraph=dtype is None)
    assert_close(generate(model, "greedy", Cache(model.config, dtype)).logits, expected.logits)


@pytest.mark.parametrize("dtype", [torch.float16, np.float16, lowtri.q8_0, "float8_e4m3fn"])
def test_a_type_by_any_of_its_names(dtype):
    cache, states = Cache(dtype=dtype), torch.randn(1, 1, 4, 32)
    assert 0 < (cache.update(states, states, 0)[0] - states).abs().max() < 0.25


def test_what_it_cannot_hold():
    with pytest.raises(ValueError, match=r"'q6_k'.*lowtri.*q8_0"):
        Cache(config_of(), "q6_k")
    with pytest.raises(TypeError, match="config, not LlamaForCausalLM"):
        Cache(tiny("llama"))
    with pytest.raises(ValueError, match=r"lowtri.*Compressed"):
        Cache(transformers.AutoConfig.for_model("deepseek_v32"), "f16")
    model = tiny("llama", head_dim=16)
    with pytest.raises(ValueError, match=r"lowtri.*multiple of 32"):
        model(**prompts(), past_key_values=Cache(model.config, "q8_0"))
