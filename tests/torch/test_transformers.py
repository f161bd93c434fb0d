"""attn_implementation="lowtri" against sdpa and eager."""

from unittest import mock

import pytest
import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, masking_utils

import lowtri.torch

TINY = {
    "vocab_size": 99,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "pad_token_id": 0,
    "initializer_range": 0.2,  # scores large enough for a softcap to matter
}
MODELS = {
    "llama": {},
    "mistral": {"sliding_window": 8},
    "gemma2": {"sliding_window": 8, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 4},
    "gpt_oss": {"sliding_window": 8, "num_local_experts": 2, "num_experts_per_tok": 1},
    "llama4_text": {"attention_chunk_size": 8, "num_local_experts": 2, "intermediate_size_mlp": 64},
}


def tiny(name):
    torch.manual_seed(0)
    config = AutoConfig.for_model(name, **TINY, **MODELS[name])
    return AutoModelForCausalLM.from_config(config, attn_implementation="lowtri").eval()


def prompts(padding):
    real = torch.arange(30) >= torch.tensor([[0], [padding]])
    return {"input_ids": torch.randint(3, 99, (2, 30)) * real, "attention_mask": real.long()}


@pytest.fixture
def calls():
    with mock.patch("lowtri.attention", wraps=lowtri.attention) as spy:
        yield spy.call_args_list


def with_each(model, other, run):
    for name in ("lowtri", other):
        model.set_attn_implementation(name)
        yield run()


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("padding", [0, 11])
@pytest.mark.parametrize("name", MODELS)
def test_generation_matches_eager(name, padding, cache, calls):
    model, batch = tiny(name), prompts(padding)
    options = {"max_new_tokens": 6, "min_new_tokens": 6, "cache_implementation": cache}
    options |= {"do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    ours, eager = with_each(model, "eager", lambda: model.generate(**batch, **options).logits)
    torch.testing.assert_close(ours, eager, atol=1e-4, rtol=1e-4)
    assert len(calls) == 6 * TINY["num_hidden_layers"]


@pytest.mark.parametrize("padding", [0, 11])
@pytest.mark.parametrize("name", ["llama", "mistral"])
@torch.no_grad()
def test_a_prompt_in_two_pieces_keeps_its_structure(name, padding, calls):
    model, batch = tiny(name), prompts(padding)
    ids, real = batch.values()

    def run():
        cache = model(ids[:, :17], attention_mask=real[:, :17]).past_key_values
        return model(ids[:, 17:], real, None, cache).logits

    torch.testing.assert_close(*with_each(model, "eager", run), atol=1e-4, rtol=1e-4)
    assert len(calls) == 4
    for call in calls:
        assert call.kwargs["causal"]
        assert call.kwargs["window"] == ((7, None) if name == "mistral" else None)
        assert call.kwargs["visible"].shape[2] == 1 if padding else "visible" not in call.kwargs


@pytest.mark.parametrize("edit", ["overlay", "in place", "copy"])
@torch.no_grad()
def test_tokens_that_see_ahead_get_a_dense_mask_with_causal_off(edit):
    model, batch = tiny("mistral"), prompts(3)
    embeds = model.get_input_embeddings()(batch["input_ids"])
    image = (torch.arange(30) >= 10) & (torch.arange(30) < 16)
    overlay = {"or_mask_function": lambda b, h, q, k: image[q] & image[k]}

    def run():
        mask = masking_utils.create_sliding_window_causal_mask(
            model.config,
            embeds,
            batch["attention_mask"],
            None,
            **overlay if edit == "overlay" else {},
        )
        if edit == "in place":
            mask[:, :, 10:16, 10:16] = True
        if edit == "copy":
            mask = mask | (image[:, None] & image)
        return model(inputs_embeds=embeds, attention_mask=mask).logits[:, 3:]

    torch.testing.assert_close(*with_each(model, "sdpa", run), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["llama", "gemma2", "gpt_oss"])
@pytest.mark.parametrize("padding", [0, 11])
def test_gradients_come_from_pytorch(name, padding, calls):
    model, batch = tiny(name), prompts(padding)

    def run():
        loss = model(**batch).logits[:, 11:].square().mean()
        return torch.autograd.grad(loss, model.model.layers[0].self_attn.q_proj.weight)

    torch.testing.assert_close(*with_each(model, "eager", run), atol=1e-4, rtol=1e-3)
    assert not calls


@pytest.mark.parametrize("name", ["bert", "t5"])
@torch.no_grad()
def test_encoders_and_cross_attention(name, calls):
    torch.manual_seed(0)
    sizes = {"d_model": 64, "d_kv": 16, "d_ff": 64, "num_layers": 2, "num_heads": 4}
    config = AutoConfig.for_model(name, **(TINY if name == "bert" else sizes | {"vocab_size": 99}))
    batch = prompts(11)
    if name == "t5":
        batch["decoder_input_ids"] = batch["input_ids"][:, -9:]
    states = []
    for implementation in ("lowtri", "eager"):
        torch.manual_seed(0)
        model = transformers.AutoModel.from_config(config, attn_implementation=implementation)
        states.append(model.eval()(**batch).last_hidden_state)
    torch.testing.assert_close(*states, atol=1e-4, rtol=1e-4)
    assert calls


@pytest.mark.parametrize("name", ["llama", "mistral"])
@torch.no_grad()
def test_a_compiled_model_generates(name, calls):
    model, batch = tiny(name), prompts(11)
    options = {"max_new_tokens": 3, "do_sample": False, "cache_implementation": "static"}
    expected = model.generate(**batch, **options)
    calls.clear()
    torch.compiler.reset()
    model.forward = torch.compile(model.forward, backend="eager", fullgraph=True)
    assert torch.equal(model.generate(**batch, **options), expected)
    assert len(calls) == 6


@pytest.mark.parametrize("name", ["bloom", "mpt", "xglm"])
def test_a_model_with_attention_of_its_own_is_refused(name):
    config = AutoConfig.for_model(name, **TINY)
    with pytest.raises(ValueError, match="lowtri"):
        AutoModelForCausalLM.from_config(config, attn_implementation="lowtri")(**prompts(0))


@pytest.fixture(scope="module")
def smollm():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = AutoModelForCausalLM.from_pretrained(
        name, dtype=torch.float32, attn_implementation="lowtri"
    )
    return model, AutoTokenizer.from_pretrained(name, padding_side="left")


@pytest.mark.heavy
@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("count", [1, 3])
def test_smollm2_gives_the_greedy_tokens_of_sdpa(smollm, count, cache, calls):
    model, tokenizer = smollm
    texts = [
        "A lower triangular matrix has zeros above its diagonal. " * 8 + "Such a matrix is used to",
        "The capital of France is",
        "def fibonacci(n):\n    '''Returns the nth Fibonacci number.'''\n",
    ]
    batch = tokenizer(texts[:count], padding=True, return_tensors="pt")
    options = {"max_new_tokens": 24, "min_new_tokens": 24, "cache_implementation": cache}
    ours, sdpa = with_each(
        model, "sdpa", lambda: model.generate(**batch, do_sample=False, **options)
    )
    assert torch.equal(ours, sdpa)
    assert len(calls) == 24 * model.config.num_hidden_layers
