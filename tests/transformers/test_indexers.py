"""Models whose indexer picks each query's keys, or blocks of them, against eager."""

import pytest
import torch
import transformers
from small import GREEDY, assert_close, assert_like_eager, prompts, tiny

from lowtri.torch import HandBackWarning, stats

INDEXER = {"index_n_heads": 2, "index_head_dim": 16}
TOP_KEYS = INDEXER | {"index_topk": 4, "q_lora_rank": 16, "kv_lora_rank": 16}
TOP_KEYS |= {"qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 16, "head_dim": 8}
TOP_KEYS |= {"num_key_value_heads": 4, "n_routed_experts": 4, "num_experts_per_tok": 2}
TOP_BLOCKS = INDEXER | {"index_block_size": 4, "index_topk_blocks": 2, "rotary_dim": 8}
TOP_BLOCKS |= {"layer_types": 2 * ["indexed_attention"], "mlp_layer_types": 2 * ["dense"]}
MODELS = {
    "deepseek_v32": TOP_KEYS,
    "glm_moe_dsa": TOP_KEYS,
    "minimax_m3_vl_text": TOP_BLOCKS | {"dense_intermediate_size": 64},
}
BLOCKS = "minimax_m3_vl_text"


def assert_served_by_indices(calls, name):
    assert calls and not stats()["handed_back"]
    for call in calls:
        assert call.rules["key_indices"].shape[3] == (2 if name == BLOCKS else 4)
        assert call.rules.get("index_block") == (4 if name == BLOCKS else None)
        assert "bias" not in call.rules


@pytest.mark.parametrize("padding", [0, 11, -11])
@pytest.mark.parametrize("name", MODELS)
def test_every_row_of_a_prompt(name, padding, kernel_calls):
    assert_like_eager(lambda model: model(**prompts(padding)).logits, name, **MODELS[name])
    assert_served_by_indices(kernel_calls, name)


@pytest.mark.parametrize("options", [{}, {"cache_implementation": "static"}, {"num_beams": 2}])
@pytest.mark.parametrize("name", MODELS)
def test_generation(name, options, kernel_calls):
    options = options | GREEDY | {"max_new_tokens": 4}
    assert_like_eager(lambda m: m.generate(**prompts(5), **options).logits, name, **MODELS[name])
    assert_served_by_indices(kernel_calls, name)


@pytest.mark.parametrize("padding", [0, 11])
@pytest.mark.parametrize("name", ["deepseek_v32", BLOCKS])
def test_gradients(name, padding, kernel_calls):
    @torch.enable_grad()
    def run(model):
        model(**prompts(padding)).logits.square().mean().backward()
        return [each.grad for each in model.parameters() if each.grad is not None]

    assert_like_eager(run, name, **MODELS[name])
    if not padding:
        assert_served_by_indices(kernel_calls, name)


def test_blocks_in_a_model_that_is_switched_or_compiled():
    model = tiny(BLOCKS, "eager", **MODELS[BLOCKS])
    expected = model(**prompts(5)).logits
    for name in ("lowtri", "sdpa", "lowtri"):
        model.set_attn_implementation(name)
        assert_close(model(**prompts(5)).logits[:, 5:], expected[:, 5:])
    model.compile(backend="eager", fullgraph=True)
    assert_close(model(**prompts(5), use_cache=False).logits, expected)
    assert stats() == {"served": 6, "handed_back": {}}


def test_the_weights_of_blocks():
    def run(model):
        return model(**prompts(5), output_attentions=True).attentions

    with pytest.warns(HandBackWarning):
        assert_like_eager(run, BLOCKS, **MODELS[BLOCKS])


@pytest.mark.parametrize("change", [None, "one more key", "one key fewer", "a bias"])
def test_a_mask_that_differs_from_the_indices_is_the_truth(change, kernel_calls):
    q, k, v = torch.randn(3, 2, 2, 9, 16)
    indices = torch.tensor([3, 3, 7, -1, 12]).expand(2, 9, 5)
    mask = torch.full((2, 1, 9, 9), lowest := torch.finfo(torch.float32).min)
    mask[..., [3, 7]] = 0
    if change:
        column, entry = {"one more key": (5, 0), "one key fewer": (3, lowest), "a bias": (3, 1)}[
            change
        ]
        mask[1, 0, 4, column] = entry
    out, _ = transformers.AttentionInterface()["lowtri"](None, q, k, v, mask, indices=indices)
    assert_close(out.transpose(1, 2), (q @ k.mT / 4 + mask).softmax(3) @ v)
    assert ("key_indices" in kernel_calls[-1].rules) == (change is None)


def test_blocks_without_their_padding_are_refused():
    attention, blocks = transformers.AttentionInterface()["lowtri"], torch.zeros(2, 2, 9, 1).long()
    with pytest.raises(ValueError, match=r"lowtri.*`block_indices`"):
        attention(None, *torch.randn(3, 2, 2, 9, 16), None, block_indices=blocks)
