"""The mask that a model receives is eager's, whatever is done to it, and costs no square."""

import copy
import random

import pytest
import torch
import transformers
from small import assert_close, assert_like_eager, prompts, tiny
from transformers import masking_utils

import lowtri
from lowtri.torch import stats

LOWEST = torch.finfo(torch.float32).min
IMAGE = (torch.arange(30) >= 10) & (torch.arange(30) < 16)


def is_dense(rules):
    return "visible" in rules and rules["visible"].shape[2] > 1


def sliding_mask(model, batch, **overlays):
    embeds = model.get_input_embeddings()(batch["input_ids"])
    create = masking_utils.create_sliding_window_causal_mask
    return create(model.config, embeds, batch["attention_mask"], past_key_values=None, **overlays)


@pytest.mark.parametrize("padding", [0, 11])
@pytest.mark.parametrize("name", ["llama", "mistral"])
def test_a_prompt_in_two_pieces_keeps_its_structure(name, padding, kernel_calls, no_square_masks):
    ids, real = prompts(padding).values()

    def run(model):
        cache = model(ids[:, :17], attention_mask=real[:, :17]).past_key_values
        return model(ids[:, 17:], real, None, cache).logits

    assert_like_eager(run, name)
    assert len(kernel_calls) == 4
    for call in kernel_calls:
        rules = call.rules
        assert rules["causal"] and not is_dense(rules)
        assert rules.get("window") == ((7, None) if name == "mistral" else None)
        assert ("visible" in rules) == bool(padding)


def test_an_encoders_padding_is_one_row_for_each_sequence(kernel_calls, no_square_masks):
    tiny("bert", auto=transformers.AutoModel)(**prompts(-11))
    assert [call.rules["visible"].sum((1, 2, 3)).tolist() for call in kernel_calls] == [
        [30, 19]
    ] * 2


@pytest.mark.parametrize("seed", range(60))
def test_rules_mean_what_the_written_out_mask_does(seed, no_square_masks):
    draw = random.Random(seed)
    queries, keys, size = draw.randint(1, 40), draw.randint(1, 40), draw.randint(1, 12)
    first_key = draw.choice([0, 7])
    columns = torch.arange(first_key + keys)
    real = draw.choice(
        [
            None,
            torch.rand(3, len(columns)) > 0.6,
            (columns >= torch.randint(30, (3, 1))) & (columns < torch.randint(50, (3, 1))),
        ]
    )
    functions = [
        masking_utils.causal_mask_function,
        masking_utils.bidirectional_mask_function,
        masking_utils.sliding_window_causal_mask_function(size),
        masking_utils.sliding_window_bidirectional_mask_function(size),
        masking_utils.chunked_causal_mask_function(size, torch.randint(12, (3,))),
    ]
    arguments = {"batch_size": 3, "q_length": queries, "kv_length": keys, "attention_mask": real}
    arguments |= {"q_offset": draw.randint(0, 20), "kv_offset": first_key}
    arguments |= {"mask_function": functions[seed % 5]}
    rows = slice(draw.randrange(queries), None)
    ours, eager = (
        transformers.AttentionMaskInterface()[name](**arguments)[:, :, rows, :keys]
        for name in ("lowtri", "eager")
    )

    q, (k, v) = torch.randn(3, 2, queries, 16)[:, :, rows], torch.randn(2, 3, 2, keys, 16)
    out, _ = transformers.AttentionInterface()["lowtri"](None, q, k, v, ours)
    assert_close(out.transpose(1, 2), (q @ k.mT / 4 + eager).softmax(3) @ v)


def window_by_another_name(span):
    return lambda b, h, q, k: (k <= q) & (q - k < span)


TABLE = torch.tensor([[0] * 9 + [1] * 21, [0] * 20 + [1] * 10])
POSITIONS = torch.tensor([[*range(9), *range(21)], [*range(20), *range(4, 14)]])
AS_RULES = {
    "renamed": window_by_another_name(5),
    "one key wider": lambda b, h, q, k: (k <= q) & (k >= q - 5),
    "looks ahead": lambda b, h, q, k: (k < q + 3) & (abs(k - q) < 7),
    "two windows": lambda b, h, q, k: (q - k <= 9) & (k - q >= -4),
    "shifted chunks": lambda b, h, q, k: (q + 3) // 8 == k // 8,
    "documents": lambda b, h, q, k: (
        (TABLE[b, q] == TABLE[b, k]) & (abs(POSITIONS[b, q] - POSITIONS[b, k]) <= 3)
    ),
}
AS_DENSE = {
    "sink tokens": lambda b, h, q, k: (k <= q) & ((k > q - 5) | (k < 2)),
    "dilated": lambda b, h, q, k: (k <= q) & ((q - k) % 2 == 0),
    "one hole": lambda b, h, q, k: (k <= q) & ~((q == 20) & (k == 11)),
    "image span": lambda b, h, q, k: (k <= q) | (IMAGE[q] & IMAGE[k]),
    "late rows only": lambda b, h, q, k: (k <= q) & (q >= 7),
    "not itself": lambda b, h, q, k: k < q,
    "all but itself": lambda b, h, q, k: k != q,
    "far keys": lambda b, h, q, k: abs(q - k) >= 3,
    "a fraction": lambda b, h, q, k: q - k < 2.5,
    "another for real indices": lambda b, h, q, k: k <= q + 2 * isinstance(q, torch.Tensor),
    "by sequence": lambda b, h, q, k: k <= q + b,
    "by position": lambda b, h, q, k: POSITIONS[b, k] <= POSITIONS[b, q],
    "scattered segments": lambda b, h, q, k: POSITIONS[b, k] == POSITIONS[b, q],
    "positions with a jump": lambda b, h, q, k: (
        (q // 30 == k // 30) & (POSITIONS[b, k] <= POSITIONS[b, q])
    ),
}


@pytest.mark.parametrize("padding", [0, 11, -11])
@pytest.mark.parametrize("name", AS_RULES | AS_DENSE)
def test_a_mask_function_is_read_by_what_it_does(name, padding, kernel_calls):
    arguments = {"batch_size": 2, "q_length": 30, "kv_length": 30}
    arguments["attention_mask"] = prompts(padding)["attention_mask"].bool()
    arguments["mask_function"] = (AS_RULES | AS_DENSE)[name]
    ours, eager = (
        transformers.AttentionMaskInterface()[x](**arguments) for x in ("lowtri", "eager")
    )
    q, k, v = torch.randn(3, 2, 2, 30, 16)
    out, _ = transformers.AttentionInterface()["lowtri"](None, q, k, v, ours)
    assert_close(out.transpose(1, 2), (q @ k.mT / 4 + eager).softmax(3) @ v)
    assert is_dense(kernel_calls[-1].rules) == (name in AS_DENSE)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("meaning", ["one key wider", "sink tokens", "another for real indices"])
def test_transformers_own_function_with_a_new_meaning(meaning, compiled, monkeypatch):
    monkeypatch.setattr(masking_utils, "causal_mask_function", (AS_RULES | AS_DENSE)[meaning])
    model = tiny("llama", num_hidden_layers=1)
    if compiled:
        model.compile(backend="eager", fullgraph=True)
    expected = tiny("llama", "eager", num_hidden_layers=1)(**prompts(), use_cache=False).logits
    assert_close(model(**prompts(), use_cache=False).logits, expected)


def test_a_mask_argument_of_a_later_transformers(kernel_calls):
    create = transformers.AttentionMaskInterface()["lowtri"]
    mask = create(batch_size=2, q_length=9, kv_length=9, query_offset=3)
    transformers.AttentionInterface()["lowtri"](None, *torch.randn(3, 2, 2, 9, 16), mask)
    assert "visible" in kernel_calls[-1].rules and "causal" not in kernel_calls[-1].rules


@pytest.mark.parametrize(
    "function",
    [
        masking_utils.causal_mask_function,
        masking_utils.sliding_window_causal_mask_function(4096),
        masking_utils.chunked_causal_mask_function(8192, torch.tensor([0])),
    ],
)
def test_a_million_tokens_cost_no_square(function, no_square_masks):
    sizes = {"batch_size": 1, "q_length": 10**6, "kv_length": 10**6}
    mask = transformers.AttentionMaskInterface()["lowtri"](**sizes, mask_function=function)
    assert mask.shape == (1, 1, 10**6, 10**6)


def edit_a_view(mask):
    mask[:, :, 10:16, :][..., 10:16].zero_()
    return mask


def edit_under_a_view(mask):
    view = mask[..., :30]
    mask[:, :, 10:16, 10:16] = 0.0
    return view


def add_in_place(mask):
    mask += torch.linspace(0, 3, 30)
    return mask


def in_torchscript(mask):
    return torch.jit.CompilationUnit("def f(x):\n    return x * 0.5 + (x == 0)\n").f(mask)


EDITS = {
    "add": lambda mask: torch.linspace(0, 3, 30) + mask,
    "add in place": add_in_place,
    "extend": lambda mask: torch.cat([mask[..., :20], torch.zeros(2, 1, 30, 10)], 3),
    "fill": lambda mask: mask.masked_fill(IMAGE[:, None] & IMAGE, 0),
    "one row for all": lambda mask: mask[:, :, -1:],
    "one sequence for all": lambda mask: mask[1:],
    "edit a view": edit_a_view,
    "edit under a view": edit_under_a_view,
    "to its own type": lambda mask: mask.to(torch.float32).contiguous(),
    "to another type": lambda mask: mask.to(torch.float16).clamp(min=-6e4).float()[:1],
    "deep copy": copy.deepcopy,
    "through NumPy": lambda mask: torch.from_numpy(mask.numpy()),
    "TorchScript": in_torchscript,
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_means_what_it_does_under_eager(edit):
    batch = prompts(3)

    def run(model):
        return model(batch["input_ids"], EDITS[edit](sliding_mask(model, batch))).logits

    assert_like_eager(run, "mistral")
    assert stats()["served"] == 2


@pytest.mark.filterwarnings("ignore::lowtri.torch.HandBackWarning")
def test_a_bias_added_in_place_keeps_its_gradient():
    @torch.enable_grad()
    def run(model):
        bias, batch = torch.linspace(0, 1, 30, requires_grad=True), prompts()
        mask = sliding_mask(model.requires_grad_(False), batch)
        mask.add_(bias)
        return torch.autograd.grad(model(batch["input_ids"], mask).logits.square().mean(), bias)

    assert_like_eager(run, "mistral")


@pytest.mark.filterwarnings("ignore:.*reads a boolean mask")
@pytest.mark.parametrize("edit", ["overlay", "in place", "copy"])
def test_an_edit_written_for_sdpa_lets_tokens_see_ahead(edit):
    batch = prompts(3)
    overlay = {"or_mask_function": lambda b, h, q, k: IMAGE[q] & IMAGE[k]}

    def run(model):
        mask = sliding_mask(model, batch, **overlay if edit == "overlay" else {})
        if edit == "in place":
            mask[:, :, 10:16, 10:16] = True
        if edit == "copy":
            mask = mask | (IMAGE[:, None] & IMAGE)
        return model(batch["input_ids"], mask).logits[:, 3:]

    assert_close(run(tiny("mistral")), run(tiny("mistral", "sdpa")))


@torch.enable_grad()
@pytest.mark.parametrize("trains", [False, True])
def test_a_mask_in_float64(trains):
    visible = torch.ones(1, 1, 9, 9, dtype=torch.bool).tril(-1)
    q, k, v = torch.randn(3, 1, 2, 9, 16, requires_grad=trains)
    wide = torch.zeros((), dtype=torch.float64).where(visible, torch.finfo(torch.float64).min)
    out, _ = transformers.AttentionInterface()["lowtri"](None, q, k, v, wide)
    assert_close(out.transpose(1, 2), (q @ k.mT / 4 + wide).softmax(3).float() @ v)


@pytest.mark.parametrize("heads", [1, 4])
@pytest.mark.parametrize("hidden", [LOWEST, -torch.inf, -1e4])
@pytest.mark.parametrize("name", ["llama", "gpt_oss"])
def test_a_users_additive_mask(name, hidden, heads):
    visible = (torch.rand(2, heads, 40, 40) > 0.5) | torch.eye(40, dtype=torch.bool)
    if hidden == LOWEST:
        visible[1, :, 5] = False
    mask = torch.where(visible, torch.randn(visible.shape), hidden)
    assert_like_eager(lambda model: model(prompts(0, 40)["input_ids"], mask).logits, name)


def test_hidden_tiles_of_a_users_mask_are_skipped(kernel_calls):
    mask = torch.full((2, 1, 600, 600), LOWEST).triu(1)
    assert_like_eager(lambda model: model(prompts(0, 600)["input_ids"], mask).logits, "llama")
    call = kernel_calls[-1]
    assert call.rules["bias"] is mask
    assert lowtri.count(call.q, call.k, **call.rules).computed_pairs < 0.75 * 2 * 4 * 600 * 600


@pytest.mark.parametrize("compiled", [False, True])
def test_a_users_boolean_mask_is_true_where_visible(compiled):
    model = tiny("llama")
    if compiled:
        model.compile(backend="eager", fullgraph=True)
    ids = prompts()["input_ids"]
    visible = (torch.rand(2, 1, 30, 30) > 0.5) | torch.eye(30, dtype=torch.bool)
    expected = tiny("llama", "eager")(ids, torch.where(visible, 0, LOWEST)).logits
    with pytest.warns(UserWarning, match='boolean mask as "sdpa" does'):
        assert_close(model(ids, visible).logits, expected)
    assert_close(tiny("llama", "sdpa")(ids, visible).logits, expected)


def test_packed_sequences_stay_apart(no_square_masks, kernel_calls):
    positions = torch.cat([torch.arange(12), torch.arange(18)])[None]
    ids = prompts()["input_ids"]
    assert_like_eager(lambda m: m(ids, position_ids=positions, use_cache=False).logits, "mistral")
    assert kernel_calls[-1].rules["key_segments"][0].tolist() == [0] * 12 + [1] * 18
