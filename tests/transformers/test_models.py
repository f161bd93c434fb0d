"""Whole models under attn_implementation="lowtri", against eager."""

import pytest
import torch
import transformers
from small import DECODERS, GREEDY, assert_close, assert_like_eager, prompts, tiny
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.testing import CompileCounter

from lowtri.torch import HandBackWarning, stats

EXPERTS = {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
INDEXER = {"index_n_heads": 4, "index_head_dim": 16}
DEEPSEEK = EXPERTS | INDEXER | {"index_topk": 4, "q_lora_rank": 16, "qk_rope_head_dim": 8}
UNUSUAL = {
    # A sink for each head, applied after the softmax.
    "granite_swa": {"sliding_window": 8},
    # A sink for each token.
    "inkling2_text": EXPERTS
    | {"sliding_window_size": 8, "unpadded_vocab_size": 99, "swa_head_dim": 16}
    | {"swa_num_attention_heads": 4, "swa_num_key_value_heads": 2},
    # A mask of its own, from an indexer.
    "deepseek_v32": DEEPSEEK
    | {"num_key_value_heads": 4, "head_dim": 8, "kv_lora_rank": 16}
    | {"qk_nope_head_dim": 8, "v_head_dim": 16},
    # A mask that is extended with a bias.
    "deepseek_v4": DEEPSEEK
    | {"num_key_value_heads": 1, "sliding_window": 8, "o_groups": 2, "o_lora_rank": 16}
    | {"layer_types": 2 * ["compressed_sparse_attention"]},
}


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("padding", [0, 11])
@pytest.mark.parametrize("name", DECODERS)
def test_generation(name, padding, cache, no_square_masks):
    options = GREEDY | {"max_new_tokens": 6, "cache_implementation": cache}
    assert_like_eager(lambda model: model.generate(**prompts(padding), **options).logits, name)
    layers = DECODERS[name].get("num_hidden_layers", 2)
    assert stats() == {"served": 6 * layers, "handed_back": {}}


@pytest.mark.parametrize("use", ["last rows", "prompt lookup", "roomy static cache"])
def test_rows_dropped_before_layers_that_share_keys(use, no_square_masks):
    ids = prompts()["input_ids"]

    def run(model):
        if use == "last rows":
            return model(ids, logits_to_keep=4).logits
        options = {"prompt_lookup_num_tokens": 3}
        if use == "roomy static cache":
            options = {"past_key_values": transformers.StaticCache(model.config, 4096)}
        return model.generate(
            ids[:1, :8].repeat(1, 3), max_new_tokens=5, **GREEDY, **options
        ).logits

    assert_like_eager(run, "gemma4_text")
    assert stats()["served"]


@pytest.mark.parametrize("padding", [0, 4, -4])
@pytest.mark.parametrize("name", [*DECODERS, *UNUSUAL])
def test_every_row_of_the_logits_even_in_the_padding(name, padding):
    assert_like_eager(lambda model: model(**prompts(padding)).logits, name, **UNUSUAL.get(name, {}))
    assert stats()["served"] >= 2


@pytest.mark.parametrize("padding", [0, 11, -11])
@pytest.mark.parametrize("name", ["bert", "splinter", "modernbert", "t5"])
def test_encoders_and_cross_attention(name, padding, no_square_masks):
    batch = prompts(padding)
    if name == "t5":
        batch["decoder_input_ids"] = batch["input_ids"][:, :9]
    sizes = {"local_attention": 8, "d_kv": 16, "d_ff": 64, "num_decoder_layers": 2, "head_dim": 16}
    assert_like_eager(
        lambda model: model(**batch).last_hidden_state, name, auto=transformers.AutoModel, **sizes
    )
    assert stats()["served"] == (6 if name == "t5" else 2)


@pytest.mark.filterwarnings("ignore:lowtri serves only part")
@pytest.mark.parametrize("name", ["bart", "pegasus_x", "nllb-moe"])
def test_a_decoder_that_is_not_marked_causal(name):
    sizes = {"init_std": 0.2, "max_position_embeddings": 64, "block_size": 8, "num_experts": 2}
    sizes |= {"decoder_layers": 2, "decoder_attention_heads": 4}
    sizes |= {"encoder_ffn_dim": 64, "decoder_ffn_dim": 64}
    ids = prompts()["input_ids"]
    auto = transformers.AutoModelForSeq2SeqLM
    assert_like_eager(
        lambda m: m(ids, decoder_input_ids=ids[:, :9]).logits, name, auto=auto, **sizes
    )
    assert stats()["served"] >= 4


@pytest.mark.parametrize("name", ["llama", "mistral"])
def test_a_decoder_switched_to_see_both_ways(name):
    assert_like_eager(lambda model: model(**prompts(), is_causal=False).logits, name)
    assert stats()["served"] == 2


@pytest.mark.parametrize("padding", [0, 11])
@pytest.mark.parametrize("name", ["llama", "gemma2", "gpt_oss", "inkling2_text", "deepseek_v4"])
def test_gradients_are_eagers(name, padding):
    @torch.enable_grad()
    def run(model):
        model(**prompts(padding)).logits.square().mean().backward()
        return [each.grad for each in model.parameters() if each.grad is not None]

    assert_like_eager(run, name, **UNUSUAL.get(name, {}))
    assert stats()["served"] >= 4 and not stats()["handed_back"]


@pytest.mark.parametrize("name", ["llama", "gpt2", "bert"])
def test_keywords_of_the_loss_and_the_tokenizer(name):
    batch = prompts(-4)
    ids = batch["labels"] = batch["input_ids"]
    batch |= {"num_items_in_batch": torch.tensor(40), "shift_labels": ids.roll(-1, 1)}
    batch |= dict.fromkeys(["token_type_ids", "special_tokens_mask", "seq_idx"], ids % 2)
    batch |= {"offset_mapping": torch.zeros(2, 30, 2), "length": [30, 26], "ignore_index": 0}
    batch["a_trainers_own"] = "anything"
    assert_like_eager(lambda model: model(**batch).loss, name)
    assert stats() == {"served": 2, "handed_back": {}}


@pytest.mark.parametrize("use_cache", [False, True])
@pytest.mark.parametrize(("lengths", "past"), [([7, 12, 5], 0), ([7], 0), ([7], 3), ([7, 9], 3)])
@pytest.mark.parametrize("name", ["mistral", "gpt2"])
def test_a_flattened_batch(name, lengths, past, use_cache):
    """`past` tokens follow the last of cu_seq_lens."""
    collate = transformers.DataCollatorWithFlattening(
        return_flash_attn_kwargs=True, return_seq_idx=True
    )
    batch = collate([{"input_ids": list(range(3, 3 + length))} for length in lengths])
    for each in ("input_ids", "labels", "position_ids", "seq_idx"):
        batch[each] = torch.nn.functional.pad(batch[each], (0, past))

    @torch.enable_grad()
    def run(model):
        return torch.autograd.grad(model(**batch, use_cache=use_cache).loss, [*model.parameters()])

    assert_like_eager(run, name)
    assert stats() == {"served": 4, "handed_back": {}}


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(reentrant):
    @torch.enable_grad()
    def run(model):
        model.train().gradient_checkpointing_enable({"use_reentrant": reentrant})
        model(**prompts(11)).logits.square().mean().backward()
        return model.model.layers[0].self_attn.k_proj.weight.grad

    assert_like_eager(run, "mistral")
    assert stats() == {"served": 6, "handed_back": {}}


@pytest.mark.filterwarnings("ignore::lowtri.torch.HandBackWarning")
def test_a_forward_derivative():
    embeds, direction = torch.randn(2, 2, 30, 64)

    def run(model):
        return torch.func.jvp(lambda x: model(inputs_embeds=x).logits, (embeds,), (direction,))[1]

    torch.testing.assert_close(*(run(tiny("mistral", x)) for x in ("lowtri", "eager")))


@pytest.mark.parametrize("way", ["autocast", torch.bfloat16, torch.float16])
def test_half_precision_is_as_close_to_float32_as_eagers(way):
    batch = prompts(11)
    exact = tiny("gemma2", "eager")(**batch).logits

    def error(model):
        with torch.autocast("cpu", enabled=way == "autocast"):
            logits = (model if way == "autocast" else model.to(way))(**batch).logits
        return (logits - exact)[batch["attention_mask"].bool()].square().mean().sqrt()

    assert error(tiny("gemma2")) < 1.5 * error(tiny("gemma2", "eager"))
    assert stats()["served"] == 2


@pytest.mark.parametrize("name", ["gpt_oss", "granite_swa"])
def test_an_eager_function_with_weights_in_half_precision_can_be_tried(name):
    model = tiny(name, **UNUSUAL.get(name, {})).bfloat16()
    assert model(**prompts()).logits.isfinite().all() and stats()["served"] == 2


def test_layers_that_are_compiled_apart_share_one_graph():
    model, counter = tiny("gpt_oss", num_hidden_layers=4), CompileCounter()
    for layer in model.model.layers[1::2]:
        layer.self_attn.compile(backend=counter, fullgraph=True)
    model(**prompts(), use_cache=False)
    assert counter.frame_count == 1 and stats()["served"] == 4


def test_dropout_is_applied():
    model = tiny("llama", attention_dropout=0.5).train()
    batch = prompts()
    first, again, other = (torch.manual_seed(seed) and model(**batch).logits for seed in (1, 1, 2))
    assert torch.equal(first, again) and not torch.allclose(first, other)
    assert stats() == {"served": 6, "handed_back": {}}


@pytest.mark.parametrize("name", ["llama", "gpt_oss"])
def test_weights_that_are_asked_for_are_returned(name):
    with pytest.warns(HandBackWarning, match="output_attentions"):
        assert_like_eager(lambda m: m(**prompts(5), output_attentions=True).attentions, name)
    assert stats()["handed_back"] == {"weights": 2}


@pytest.mark.parametrize("name", ["llama", "mistral", "gemma4_text"])
def test_a_compiled_model_generates(name):
    model, batch = tiny(name), prompts(11)
    options = GREEDY | {"max_new_tokens": 4, "cache_implementation": "static"}
    expected = tiny(name, "eager").generate(**batch, **options).logits
    model.forward = torch.compile(model.forward, backend="eager", fullgraph=True)
    assert_close(model.generate(**batch, **options).logits, expected)
    assert stats()["served"] == 4 * model.config.num_hidden_layers


@pytest.mark.parametrize("padding", [0, 11])
@pytest.mark.parametrize("way", ["whole", "each layer", "export"])
@pytest.mark.parametrize("name", ["gemma2", "deepseek_v4"])
def test_a_compiled_prefill(name, way, padding):
    model, eager = (tiny(name, each, **UNUSUAL.get(name, {})) for each in ("lowtri", "eager"))
    batch = prompts(padding, 40) | {"use_cache": False}
    options = {"backend": "eager", "fullgraph": name == "gemma2"}
    if way == "whole":
        model.compile(**options)
    elif way == "each layer":
        for layer in model.model.layers:
            layer.compile(**options)
    else:
        model = torch.export.export(model, (), batch).module()
    assert_close(model(**batch).logits, eager(**batch).logits)
    assert stats()["served"] == 2


def test_a_compiled_causal_mask_is_never_written_out():
    largest = []

    def note_sizes(graph, _inputs):
        graph.graph.eliminate_dead_code()
        values = [node.meta.get("val") for node in graph.graph.nodes]
        largest.append(max(each.numel() for each in values if isinstance(each, torch.Tensor)))
        return graph

    model, batch = tiny("llama"), prompts(11, 500) | {"use_cache": False}
    model.compile(backend=aot_autograd(fw_compiler=note_sizes), fullgraph=True)
    assert_close(model(**batch).logits, tiny("llama", "eager")(**batch).logits)
    assert max(largest) < 500 * 500
