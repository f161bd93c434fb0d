"""generate() and pipeline(), with nothing but the implementation's name or activate()."""

import contextlib
import warnings

import pytest
import torch
import transformers
from small import DECODERS, GREEDY, SIZES, assert_close, prompts, tiny
from tokenizers import Tokenizer, models, pre_tokenizers

import lowtri
from lowtri.torch import Cache, activate, stats

SAMPLES = GREEDY | {"do_sample": True, "num_return_sequences": 4, "max_new_tokens": 5}
BEAMS = GREEDY | {"num_beams": 4, "num_return_sequences": 2, "max_new_tokens": 5}
HYBRID = {"mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_state": 8, "mamba_chunk_size": 8}


def on(implementation):
    return activate() if implementation == "sdpa" else contextlib.nullcontext()


def generate(model, inputs, **options):
    """The result, and the batch of each forward pass."""
    batches = []
    head = model.get_output_embeddings()
    with head.register_forward_pre_hook(lambda _, given: batches.append(len(given[0]))):
        torch.manual_seed(1)
        return model.generate(**inputs, **options), batches


@pytest.mark.parametrize("implementation", ["lowtri", "sdpa"])
@pytest.mark.parametrize("choice", [None, "dynamic", "static", "an object", "no cache"])
def test_the_cache_is_lowtris_unless_another_is_chosen(choice, implementation):
    options = {"an object": {"past_key_values": transformers.DynamicCache()}}
    options["no cache"] = {"use_cache": False}
    options = options.get(choice, {"cache_implementation": choice}) | GREEDY
    with on(implementation):
        result = tiny("llama", implementation).generate(**prompts(), max_new_tokens=2, **options)
    assert isinstance(result.past_key_values, Cache) == (choice is None)


@pytest.mark.parametrize("implementation", ["eager", "sdpa"])
def test_other_models_keep_transformers_cache_and_prompts(implementation):
    result, batches = generate(tiny("llama", implementation), prompts(), **SAMPLES)
    assert type(result.past_key_values) is transformers.DynamicCache and batches == [8] * 5


def test_a_pipeline(kernel_calls):
    words = Tokenizer(models.WordLevel({str(each): each for each in range(99)}, "0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
    ours, eager = (
        transformers.pipeline("text-generation", tiny("llama", each), tokenizer=tokenizer)(
            "5 6 7 8 " * 70, max_new_tokens=4, do_sample=False
        )
        for each in ("lowtri", "eager")
    )
    assert ours == eager and len(kernel_calls) == 8
    assert len({call.k.data_ptr() for call in kernel_calls}) == 2  # one buffer for each layer


@pytest.mark.parametrize("options", [SAMPLES, BEAMS], ids=["samples", "beams"])
@pytest.mark.parametrize(
    ("name", "implementation"),
    [*((x, "lowtri") for x in (*DECODERS, "falcon_h1")), ("llama", "sdpa"), ("mistral", "sdpa")],
)
def test_each_prompt_runs_once(name, implementation, options):
    sizes = HYBRID if name == "falcon_h1" else {}
    inputs = prompts(5, 256)
    with on(implementation):
        ours, batches = generate(tiny(name, implementation, **sizes), inputs, **options)
    expected, _ = generate(tiny(name, "eager", **sizes), inputs, **options)
    assert torch.equal(ours.sequences, expected.sequences)
    assert_close(ours.logits, expected.logits)
    assert batches == [2, 8, 8, 8, 8]


@pytest.mark.parametrize("options", [GREEDY | {"max_new_tokens": 5}, BEAMS], ids=["one", "beams"])
@pytest.mark.parametrize("length", [251, 253])
def test_a_short_cache_is_concatenated_until_it_is_long(length, options):
    ours, eager = (
        tiny("llama", x).generate(**prompts(5, length), **options) for x in ("lowtri", "eager")
    )
    assert_close(ours.logits, eager.logits)
    assert (type(ours.past_key_values.layers[0]) is transformers.DynamicLayer) == (length + 4 < 256)


@pytest.mark.parametrize("images", [False, True])
def test_a_multimodal_model_runs_text_alone_once(images):
    vision = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes = {"text_config": SIZES | {"model_type": "llama"}, "image_token_index": 2}
    sizes |= {"vision_config": vision | {"image_size": 32, "patch_size": 32}}
    inputs = prompts()
    if images:
        inputs["input_ids"][:, 4], inputs["pixel_values"] = 2, torch.randn(2, 3, 32, 32)
    auto = transformers.AutoModelForImageTextToText
    (ours, batches), (expected, _) = (
        generate(tiny("llava", each, auto, **sizes), inputs, **BEAMS)
        for each in ("lowtri", "eager")
    )
    assert_close(ours.logits, expected.logits)
    assert batches[0] == (8 if images else 2)


@pytest.mark.parametrize("given", ["embeddings", "chunks"])
def test_a_prompt_in_another_form_runs_once(given):
    def run(model):
        inputs = prompts(5)
        if given == "embeddings":
            inputs["inputs_embeds"] = model.get_input_embeddings()(inputs.pop("input_ids"))
        return generate(
            model, inputs, prefill_chunk_size=16 if given == "chunks" else None, **BEAMS
        )

    (ours, batches), (expected, _) = run(tiny("llama")), run(tiny("llama", "eager"))
    assert_close(ours.logits, expected.logits)
    assert batches[0] == 2


@pytest.mark.parametrize("implementation", ["lowtri", "sdpa"])
@pytest.mark.parametrize("options", [SAMPLES, BEAMS], ids=["samples", "beams"])
def test_four_sequences_hold_and_read_their_prompt_once(options, implementation, kernel_calls):
    model = tiny("llama", implementation, num_hidden_layers=1, max_position_embeddings=4096)
    inputs = {"input_ids": prompts(0, 2048)["input_ids"][:1], "max_new_tokens": 32}
    with on(implementation):
        one = model.generate(**inputs, **GREEDY).past_key_values
        four = model.generate(**options | inputs).past_key_values
    assert four.nbytes <= 1.3 * one.nbytes
    for call in kernel_calls[-31:]:
        assert lowtri.count(call.q, call.k, **call.rules).shared_pairs >= 4 * 4 * 2048


class Remembering(transformers.LlamaForCausalLM):
    """Keeps a state outside its cache, and begins it anew if the batch changes."""

    def __init__(self, config):
        super().__init__(config)
        self.total = torch.zeros(0)
        self.model.norm.register_forward_hook(self.add_total)

    def add_total(self, _layer, _given, states):
        if states.shape[1] > 1 or len(self.total) != len(states):
            self.total = torch.zeros_like(states[:, :1])
        self.total = self.total + states.mean(1, keepdim=True)
        return states + self.total


def test_a_model_with_a_state_outside_its_cache_runs_every_copy():
    def built(name):
        return Remembering(tiny("llama", name).config).eval()

    expected, _ = generate(built("eager"), prompts(), **SAMPLES)
    for passes in ([2] + [8] * 5, [8] * 5):
        ours, batches = generate(built("lowtri"), prompts(), **SAMPLES)
        assert_close(ours.logits, expected.logits)
        assert batches == passes


@pytest.mark.parametrize("why", ["dropout", "hidden states", "a filled cache"])
def test_copies_that_may_differ_each_run(why):
    def run(model):
        options = SAMPLES | {"output_hidden_states": why == "hidden states"}
        if why == "a filled cache":
            options["past_key_values"] = cache = Cache(model.config)
            model(torch.arange(24).view(8, 3), past_key_values=cache)
        return generate(model.train(why == "dropout"), prompts(), **options)

    (ours, batches), (expected, _) = run(tiny("llama")), run(tiny("llama", "eager"))
    assert_close((ours.logits, ours.hidden_states), (expected.logits, expected.hidden_states))
    assert batches == [8] * 5


@pytest.mark.parametrize("implementation", ["lowtri", "sdpa"])
def test_whisper_warns_once_when_timestamps_leave_it_on_eager(implementation):
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "decoder_attention_heads": 4}
    sizes |= {"encoder_ffn_dim": 64, "decoder_ffn_dim": 64, "max_source_positions": 20}
    sizes |= {"decoder_start_token_id": 1, "eos_token_id": 2, "begin_suppress_tokens": None}
    model = tiny("whisper", implementation, transformers.AutoModelForSpeechSeq2Seq, **sizes)
    model.generation_config.alignment_heads = [[0, 0]]
    model.generation_config._from_model_config = False
    sound = {"input_features": torch.randn(1, 80, 40), "max_new_tokens": 3}
    with on(implementation):
        cure = f'"eager".*set_attn_implementation."{implementation}"'
        with pytest.warns(UserWarning, match=cure):
            model.generate(**sound, return_token_timestamps=True)
        with warnings.catch_warnings(action="error"):
            model.generate(**sound)
            assert stats() == {"served": 0, "handed_back": {}}
            for name in (implementation, "eager"):
                model.set_attn_implementation(name)
                model.generate(**sound)
    assert stats() != {"served": 0, "handed_back": {}}
