"""Published models, against sdpa."""

from pathlib import Path

import pytest
import torch
from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

from lowtri.torch import Cache, stats

pytestmark = pytest.mark.heavy

TEXTS = [
    "A lower triangular matrix has zeros above its diagonal. " * 8 + "Such a matrix is used to",
    "The capital of France is",
    "def fibonacci(n):\n    '''Returns the nth Fibonacci number.'''\n",
]


@pytest.fixture(scope="module")
def smollm():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return model, AutoTokenizer.from_pretrained(name, padding_side="left")


@pytest.mark.parametrize("cache", ["dynamic", "static", "lowtri"])
@pytest.mark.parametrize("count", [1, 3])
def test_smollm2_gives_the_greedy_tokens_of_sdpa(smollm, count, cache):
    model, tokenizer = smollm
    batch = tokenizer(TEXTS[:count], padding=True, return_tensors="pt")
    options = {"max_new_tokens": 24, "min_new_tokens": 24, "do_sample": False}
    model.set_attn_implementation("sdpa")
    expected = model.generate(**batch, **options)
    model.set_attn_implementation("lowtri")
    if cache == "lowtri":
        options["past_key_values"] = Cache(model.config)
    else:
        options["cache_implementation"] = cache
    assert torch.equal(model.generate(**batch, **options), expected)
    assert stats()["served"] == 24 * model.config.num_hidden_layers


@pytest.mark.parametrize("options", [{"num_beams": 4}, {"do_sample": True}])
def test_smollm2_gives_the_beams_and_samples_of_sdpa(smollm, options):
    model, tokenizer = smollm
    prompt = tokenizer(TEXTS[0] * 3, return_tensors="pt")

    def sequences(implementation):
        model.set_attn_implementation(implementation)
        torch.manual_seed(0)
        return model.generate(**prompt, **options, num_return_sequences=4, max_new_tokens=12)

    assert prompt["input_ids"].shape[1] > 256
    assert torch.equal(sequences("lowtri"), sequences("sdpa"))


def test_smollm2_keeps_its_perplexity_with_a_q8_0_cache(smollm):
    """With -s, this prints the perplexity and the memory of every type."""
    model, tokenizer = smollm
    text = Path("/usr/share/common-licenses/GPL-3").read_text()
    ids = tokenizer(" ".join(text.split()), return_tensors="pt")["input_ids"][:, :2048]

    def perplexity(implementation, cache):
        model.set_attn_implementation(implementation)
        return model(ids, labels=ids, past_key_values=cache).loss.exp().item()

    expected, ratios = perplexity("sdpa", None), {}
    for dtype in ("f32", "f16", "q8_0", "fp8", "q4_0"):
        ratios[dtype] = perplexity("lowtri", cache := Cache(model.config, dtype)) / expected
        print(
            f"{dtype}: {ratios[dtype] - 1:+.3%} on {expected:.3f}, {cache.nbytes / 2**20:.1f} MiB"
        )
    assert abs(ratios["f32"] - 1) < 1e-5
    assert 0 < abs(ratios["q8_0"] - 1) < 0.005


def test_minilm_gives_the_states_of_sdpa_in_every_row():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    batch = AutoTokenizer.from_pretrained(name)(TEXTS, padding=True, return_tensors="pt")
    ours, sdpa = (
        AutoModel.from_pretrained(name, attn_implementation=x) for x in ("lowtri", "sdpa")
    )
    states = [model(**batch).last_hidden_state for model in (ours, sdpa)]
    torch.testing.assert_close(*states, atol=1e-4, rtol=1e-4)
    assert stats()["served"] == 6
