"""Autograd through lowtri.torch, against PyTorch's own in float64."""

import math
import random

import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as sdpa
from torch.utils.checkpoint import checkpoint

import lowtri
import lowtri.torch
from lowtri.torch import attention, stats
from lowtri.torch import scaled_dot_product_attention as drop_in


def random_rules(choice, batch, heads, queries, keys):
    """Some rules, and the additive mask that means the same. Every row sees its own column."""
    j = torch.arange(keys)
    p = j[-queries:, None]
    documents = (j + torch.randint(40, (batch, 1))) // choice.randint(20, 90)
    visible = (torch.rand(batch, 1, queries, keys) < 0.7) | (p == j)
    left, chunk = choice.randint(5, 100), choice.randint(20, 100)
    offered = [
        ({"causal": True}, j <= p),
        ({"window": (left, 7)}, (p - left <= j) & (j <= p + 7)),
        ({"chunk": chunk}, p // chunk == j // chunk),
        ({"visible": visible}, visible),
        (
            {"q_segments": documents[:, -queries:], "key_segments": documents},
            documents[:, None, -queries:, None] == documents[:, None, None],
        ),
    ]
    rules, mask = {}, torch.zeros(batch, heads, queries, keys)
    for rule, seen in choice.sample(offered, choice.randint(0, 3)):
        rules |= rule
        mask = mask.masked_fill(~seen, -math.inf)
    return rules, mask


def gradients(attend, inputs, d_out):
    leaves = [each.detach().requires_grad_() for each in inputs]
    return torch.autograd.grad(attend(*leaves), leaves, d_out)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("seed", range(20))
def test_gradients_are_within_twice_pytorchs_error(seed, dtype, record_property):
    choice = random.Random(seed)
    torch.manual_seed(seed)
    batch, kv_heads, group = choice.randint(1, 2), choice.randint(1, 2), choice.choice([1, 3, 4])
    heads, keys, width = kv_heads * group, choice.randint(60, 400), choice.choice([24, 64, 128])
    queries = choice.choice([keys, choice.randint(20, keys)])
    rules, mask = random_rules(choice, batch, heads, queries, keys)
    q, d_out = torch.randn(2, batch, heads, queries, width).to(dtype)
    inputs = [q, *torch.randn(2, batch, kv_heads, keys, width).to(dtype)]
    if choice.random() < 0.4:
        shapes = (1, heads, queries, keys), (batch, 1, 1, keys), (queries, keys)
        inputs.append(torch.randn(choice.choice(shapes)).to(dtype))

    def theirs(q, k, v, bias=0):
        return sdpa(q, k, v, mask.to(q.dtype) + bias, enable_gqa=True)

    def ours(q, k, v, bias=None):
        return attention(q, k, v, bias=bias, **rules)

    exact = gradients(theirs, [each.double() for each in inputs], d_out.double())
    ratios = [
        float((mine - truth).norm() / (other - truth).norm())
        for mine, other, truth in zip(
            gradients(ours, inputs, d_out), gradients(theirs, inputs, d_out), exact, strict=True
        )
    ]
    record_property("ratios", ratios)
    assert max(ratios) <= 2
    assert stats()["served"] == 2


torch.manual_seed(0)
Q, D_OUT = torch.randn(2, 2, 4, 70, 16)
K, V = torch.randn(2, 2, 2, 70, 16)
SINKS, BIAS = torch.randn(4), torch.randn(4, 70, 70)
FUTURE = torch.ones(70, 70, dtype=torch.bool).triu(1)


def everything(q, k, v, bias, sinks):
    rules = {"causal": True, "softcap": 3.0, "dropout": 0.3, "dropout_seed": 2**64 - 5}
    out, lse = attention(q, k, v, bias=bias, sinks=sinks, return_lse=True, **rules)
    return out * lse[..., None]


def everything_by_hand(q, k, v, bias, sinks):
    kept = lowtri.weights(Q * 0, K, dropout=0.3, dropout_seed=2**64 - 5) > 0
    k, v = (each.repeat_interleave(2, 1) for each in (k, v))
    score = (3 * torch.tanh(q @ k.mT / 12) + bias).masked_fill(FUTURE, -math.inf)
    score = torch.cat([score, sinks[:, None, None].expand(2, 4, 70, 1)], 3)
    return (score.softmax(3)[..., :70] * kept / 0.7) @ v * score.logsumexp(3, keepdim=True)


def compiled(backend):
    def wrap(layer):
        torch.compiler.reset()
        return torch.compile(layer, backend=backend, fullgraph=True)

    return wrap


def checkpointed(reentrant):
    return lambda layer: lambda *inputs: checkpoint(layer, *inputs, use_reentrant=reentrant)


WAYS = pytest.mark.parametrize(
    "wrap",
    [
        pytest.param(lambda layer: layer, id="eager"),
        pytest.param(checkpointed(True), id="reentrant checkpoint"),
        pytest.param(checkpointed(False), id="checkpoint"),
        pytest.param(compiled("aot_eager"), id="compiled"),
        pytest.param(lambda layer: compiled("aot_eager")(checkpointed(False)(layer)), id="both"),
        pytest.param(compiled("inductor"), id="inductor", marks=pytest.mark.heavy),
    ],
)


@WAYS
def test_gradients_through_the_top_blocks_of_each_query(wrap):
    top = torch.randn(2, 2, 70, 18).topk(3).indices
    seen = (top[..., None] == torch.arange(70) // 4).any(3).repeat_interleave(2, 1)
    leaves = [each.clone().requires_grad_() for each in (Q, K, V)]
    wrap(lambda *x: attention(*x, key_indices=top, index_block=4))(*leaves).backward(D_OUT)
    expected = gradients(lambda *x: sdpa(*x, seen, enable_gqa=True), (Q, K, V), D_OUT)
    torch.testing.assert_close([each.grad for each in leaves], list(expected), atol=1e-5, rtol=1e-4)


def by_backward(layer, *inputs):
    leaves = [each.clone().requires_grad_() for each in inputs]
    out = layer(*leaves)
    out.backward(D_OUT)
    return out, *(each.grad for each in leaves)


@WAYS
def test_every_gradient_at_once(wrap):
    inputs = Q, K, V, BIAS, SINKS
    result, expected = (
        by_backward(wrap(everything), *inputs),
        by_backward(everything_by_hand, *inputs),
    )
    torch.testing.assert_close(result, expected, atol=1e-4, rtol=1e-4)
    assert stats()["served"] >= 2 and not stats()["handed_back"]


def test_second_derivatives():
    def twice(layer):
        leaves = [each.clone().requires_grad_() for each in (Q, K, V, BIAS, SINKS)]
        first = torch.autograd.grad(layer(*leaves).square().mean(), leaves, create_graph=True)
        return torch.autograd.grad(sum(each.square().sum() for each in first), leaves)

    torch.testing.assert_close(twice(everything), twice(everything_by_hand), atol=1e-6, rtol=1e-4)
    assert stats()["handed_back"].keys() == {"second derivative"}

    q, bounds = Q[0].transpose(0, 1).clone().requires_grad_(), [0, 30, 70]
    out = attention(q, q, q, cu_seqlens_q=bounds, cu_seqlens_k=bounds)
    with pytest.raises(ValueError, match="second derivative"):
        torch.autograd.grad(out.sum(), q, create_graph=True)


@WAYS
def test_dropout_follows_the_seed_and_both_passes_agree(wrap):
    layer = wrap(lambda v: drop_in(Q, K, v, dropout_p=0.4, enable_gqa=True))
    runs = [torch.manual_seed(seed) and by_backward(layer, V) for seed in (1, 1, 2)]
    torch.testing.assert_close(runs[0], runs[1], atol=0, rtol=0)
    assert not torch.allclose(runs[0][0], runs[2][0])
    assert not torch.allclose(by_backward(layer, V)[0], runs[2][0])
    out, d_v = runs[0]  # the output is linear in V, if both passes drop the same weights
    torch.testing.assert_close((out * D_OUT).sum(), (V * d_v).sum(), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(
    "call",
    [
        lambda attend, q, k, v, _: attend(q, k, v, is_causal=True, enable_gqa=True),
        lambda attend, q, k, v, bias: attend(q, k[:1, :1], v[:1, :1], bias),
        lambda attend, q, k, v, bias: attend(q, k[0, 0], v[0, 0], bias[0, :1] * 0),
        lambda attend, q, k, v, _: attend(q, k, v, ~FUTURE[40:41], enable_gqa=True),
        lambda attend, q, k, v, bias: attend(q, k, v, bias, enable_gqa=True).mul_(2),
        lambda attend, q, *_: attend(q, q, q),
    ],
    ids=["causal", "broadcast", "learned zeros", "padding", "edited in place", "one tensor"],
)
def test_the_drop_in_has_pytorchs_gradients(call):
    ours, theirs = (
        by_backward(lambda *inputs, attend=attend: call(attend, *inputs), Q, K, V, BIAS)
        for attend in (drop_in, sdpa)
    )
    torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=1e-4)
    assert stats() == {"served": 2, "handed_back": {}}


def test_a_mask_that_changes_between_the_passes_is_an_error():
    visible = ~FUTURE
    out = attention(Q.clone().requires_grad_(), K, V, visible=visible)
    visible[0, 5] = True
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.backward(D_OUT)


@pytest.mark.parametrize(
    ("k", "rules"),
    [
        (K.to(torch.float8_e4m3fn), {}),
        (lowtri.convert(K.repeat(1, 1, 1, 2).numpy(), lowtri.q8_0), {}),
        (K, {"page_table": [[0], [1]]}),
    ],
    ids=["fp8", "q8_0", "pages"],
)
def test_a_cache_without_gradients_is_refused_at_once(k, rules):
    q = Q if isinstance(k, torch.Tensor) else Q.repeat(1, 1, 1, 2)
    with pytest.raises(ValueError, match="q requires grad"):
        attention(q.clone().requires_grad_(), k, V, **rules)


def rule_arrays():
    return {
        "key_ends": np.array([30, 50], np.int32),
        "q_offset": np.array([0, -3]),
        "visible": ~FUTURE.numpy(),
        "bias": np.broadcast_to(BIAS[0, 0].numpy().copy(), (70, 70)),
        "alibi_slopes": SINKS.numpy().copy(),
    }


def in_inference_mode(array):
    with torch.inference_mode():
        return torch.tensor(array)


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
@pytest.mark.parametrize(
    ("convert", "wrap"),
    [
        (np.asarray, lambda layer: layer),
        (torch.from_numpy, lambda layer: layer),
        (in_inference_mode, lambda layer: layer),
        (np.asarray, compiled("aot_eager")),
        pytest.param(np.asarray, compiled("inductor"), marks=pytest.mark.heavy),
    ],
)
def test_rules_whose_changes_autograd_cannot_see_are_copied(convert, wrap):
    def layer(q, rules):
        return attention(q, K, V, causal=True, **rules)

    (expected,) = gradients(lambda q: layer(q, rule_arrays()), [Q], D_OUT)
    arrays, q = rule_arrays(), Q.clone().requires_grad_()
    rules = {name: convert(array) for name, array in arrays.items()}
    out = wrap(layer)(q, rules)
    for name, array in arrays.items():
        (array.base if name == "bias" else array).fill(1)
        if convert is in_inference_mode:
            torch.inference_mode()(rules[name].fill_)(1)
    torch.testing.assert_close(torch.autograd.grad(out, q, D_OUT)[0], expected)


def test_a_compiled_drop_in_keeps_the_boolean_mask_that_it_saw():
    def layer(q, mask):
        return drop_in(q, K, V, mask, enable_gqa=True)

    (expected,) = gradients(lambda q: sdpa(q, K, V, ~FUTURE, enable_gqa=True), [Q], D_OUT)
    q, mask = Q.clone().requires_grad_(), ~FUTURE
    out = compiled("aot_eager")(layer)(q, mask)
    mask.fill_(True)
    torch.testing.assert_close(torch.autograd.grad(out, q, D_OUT)[0], expected)


@pytest.mark.parametrize(
    "write",
    [
        lambda x: lowtri.attention(K, K, V, out=x),
        lambda x: lowtri.attention(K, K, V, out=x, q_lens=(70, 70)),
        lambda x: attention(K, K, V, out=x),
        lambda x: attention(K, K, V, out=x, q_lens=(70, 70)),
        lambda x: lowtri.merge([(K, K[..., 0])], out=x),
        lambda x: lowtri.cache_append(K.clone(), x, K, K, cache_lens=70),
        lambda x: lowtri.cache_append(x[:1], None, K[:1], None, cache_lens=(70,)),
    ],
)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_lowtris_own_writes_over_a_saved_tensor_are_an_error(write, mode):
    v = V.clone()
    out = attention(Q.clone().requires_grad_(), K, v)
    mode()(write)(v)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.backward(D_OUT)


def vmapped_gradients(layer, inputs):
    leaves = [each.clone().requires_grad_() for each in inputs]
    out, seeds = layer(*leaves), torch.stack([D_OUT, D_OUT.flip(2)])
    return torch.vmap(lambda x: torch.autograd.grad(out, leaves, x, retain_graph=True))(seeds)


def jacobian(layer, inputs, **options):
    return torch.autograd.functional.jacobian(
        lambda *x: layer(*x)[0, :2, -1, 0], inputs, vectorize=True, **options
    )


def hessian(layer, inputs):
    return torch.autograd.functional.hessian(
        lambda sinks: layer(*inputs[:4], sinks).square().mean(), inputs[4], vectorize=True
    )


@pytest.mark.filterwarnings("ignore:.*performance drop")
@pytest.mark.parametrize(
    ("take", "wrap"),
    [
        (vmapped_gradients, lambda layer: layer),
        (jacobian, lambda layer: layer),
        (jacobian, compiled("aot_eager")),
        (lambda *given: jacobian(*given, create_graph=True), lambda layer: layer),
        (hessian, lambda layer: layer),
    ],
)
def test_batched_gradients(take, wrap):
    inputs = Q, K, V, BIAS, SINKS
    found, expected = take(wrap(everything), inputs), take(everything_by_hand, inputs)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_a_reversed_array_is_a_rule_like_any_other():
    visible = np.tri(70, dtype=bool)[::-1]
    found, expected = (
        gradients(lambda q, mask=mask: attention(q, K, V, visible=mask), [Q], D_OUT)
        for mask in (visible, torch.tensor(visible.copy()))
    )
    torch.testing.assert_close(found, expected, atol=0, rtol=0)


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("level", [0, -300, -1e9])
def test_a_sink_level_with_a_huge_bias_takes_one_share(level, create_graph):
    q, (k, v) = torch.zeros(1, 2, 3, 16), torch.randn(2, 1, 2, 50, 16)
    sinks = torch.tensor([level, -math.inf], requires_grad=True)
    out = attention(q, k, v, bias=torch.full((3, 50), float(level)), sinks=sinks)
    (found,) = torch.autograd.grad(out.sum(), sinks, create_graph=create_graph)
    expected = torch.stack([-3 * v[0, 0].sum() / 51**2, torch.tensor(0.0)])
    torch.testing.assert_close(found, expected, atol=0, rtol=1e-4)


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("data", ["sink", "offset"])
def test_16_bit_gradients_are_as_good_as_the_unfused_path(data, dtype, create_graph):
    q, k, v, d_out = torch.randn(4, 1, 2, 96, 64)
    if data == "sink":
        q[..., 0], k[..., 0], k[:, :, 0, 0] = 8, 0, 10
    else:
        k += 20 * torch.randn(64)
    q, k, v, d_out = (each.to(dtype) for each in (q, k, v, d_out))

    def taken(attend, wide):
        leaves = [each.to(wide, copy=True).requires_grad_() for each in (q, k, v)]
        out = attend(*leaves, is_causal=True)
        return torch.autograd.grad(out, leaves, d_out.to(wide), create_graph=create_graph)

    found = taken(drop_in, dtype)
    assert stats()["served"] == 2 - create_graph
    with sdpa_kernel(SDPBackend.MATH):
        unfused, exact = taken(sdpa, dtype), taken(sdpa, torch.float64)
    for ours, theirs, right in zip(found, unfused, exact, strict=True):
        assert (ours - right).norm() <= 1.5 * (theirs - right).norm()
