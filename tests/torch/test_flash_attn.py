"""lowtri.flash_attn, and PyTorch's varlen_attn, against flash-attn's rules written out."""

from functools import partial
from itertools import pairwise

import pytest
import torch

import lowtri.torch
from lowtri import flash_attn
from lowtri.flash_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache

torch.manual_seed(0)
Q, (K, V) = torch.randn(3, 5, 4, 16), torch.randn(2, 3, 12, 2, 16)
SLOPES = torch.rand(3, 4)[[0, 1, 0]]
CU_Q, CU_K = torch.tensor([[0, 6, 7, 15], [0, 4, 20, 36]], dtype=torch.int32)
PACKED = Q.flatten(0, 1), K.flatten(0, 1), V.flatten(0, 1)
PAGES = torch.randperm(9).view(3, 3).int()
OPTIONS = [
    {},
    {"causal": True, "softmax_scale": 0.4},
    {"window_size": (2, 1), "softcap": 1.5},
    {"causal": True, "window_size": (3, -1), "alibi_slopes": SLOPES[0]},
    {"window_size": (-1, 2), "alibi_slopes": SLOPES},
]


def one_sequence(index, q, k, v, causal=False, window_size=(-1, -1), **scores):
    """[tokens, heads, width] and its LSE, [heads, tokens]."""
    k, v = (x.double().repeat_interleave(2, 1) for x in (k, v))
    ahead = torch.arange(len(k)) - torch.arange(len(k) - len(q), len(k))[:, None]
    score = torch.einsum("qhw,khw->hqk", q.double(), k) * scores.get("softmax_scale", 0.25)
    if cap := scores.get("softcap"):
        score = cap * (score / cap).tanh()
    if "alibi_slopes" in scores:
        score -= scores["alibi_slopes"].expand(3, 4)[index, :, None, None] * ahead.abs()
    left, right = (torch.inf if side == -1 else side for side in window_size)
    score.masked_fill_((ahead < -left) | (ahead > (0 if causal else right)), -torch.inf)
    out = torch.einsum("hqk,khw->qhw", score.softmax(-1).nan_to_num(), v)
    return out.float(), score.logsumexp(-1).float()


def batched(q, k, v, **options):
    results = [
        one_sequence(i, *each, **options) for i, each in enumerate(zip(q, k, v, strict=True))
    ]
    return tuple(map(torch.stack, zip(*results, strict=True)))


def packed(k, v, **options):
    queries = PACKED[0].split(CU_Q.diff().tolist())
    results = [one_sequence(i, queries[i], k[i], v[i], **options) for i in range(3)]
    outs, sums = zip(*results, strict=True)
    return torch.cat(outs), torch.cat(sums, 1)


def sequences(tokens, lengths=None):
    if lengths is None:
        return [tokens[start:end] for start, end in pairwise(CU_K)]
    return [each[:length] for each, length in zip(tokens, lengths, strict=True)]


def in_pages(cache):
    pool = torch.empty(9, 4, 2, 16)
    pool[PAGES.flatten()] = cache.view(pool.shape)
    return pool


@pytest.mark.parametrize("options", OPTIONS, ids="-".join)
def test_a_batch(options):
    out, lse, _ = flash_attn_func(Q, K, V, **options, return_attn_probs=True)
    torch.testing.assert_close((out, lse), batched(Q, K, V, **options))
    assert out.is_contiguous()
    assert torch.equal(flash_attn_func(Q, K, V, **options, deterministic=True), out)


@pytest.mark.parametrize("options", OPTIONS, ids="-".join)
def test_packed_sequences(options):
    result = flash_attn_varlen_func(*PACKED, CU_Q, CU_K, 8, 16, **options, return_attn_probs=True)
    torch.testing.assert_close(result[:2], packed(*map(sequences, PACKED[1:]), **options))


def test_packed_queries_on_pages():
    bounds, pools = torch.tensor([0, 7, 19, 28]), (in_pages(K), in_pages(V))
    out = flash_attn_varlen_func(
        PACKED[0], *pools, CU_Q, bounds, 8, 12, causal=True, block_table=PAGES
    )
    expected, _ = packed(*(sequences(x, [7, 12, 9]) for x in (K, V)), causal=True)
    torch.testing.assert_close(out, expected)


@pytest.mark.parametrize("options", OPTIONS, ids="-".join)
@pytest.mark.parametrize("cache", ["plain", "spare slots", "paged", "indexed", "left padding"])
def test_appending_to_a_cache(cache, options):
    lengths, order = torch.tensor([7, 0, 4], dtype=torch.int32), torch.tensor([2, 0, 1])
    starts = torch.tensor([3, 0, 1]) * (cache == "left padding")
    store, addressing = {
        "plain": (torch.clone, {}),
        "spare slots": (lambda x: torch.cat([x, x[:1]]), {}),
        "paged": (in_pages, {"block_table": PAGES}),
        "indexed": (lambda x: x[order.argsort()], {"cache_batch_idx": order}),
        "left padding": (torch.clone, {"cache_leftpad": starts}),
    }[cache]
    new, after = torch.randn(2, 3, 5, 2, 16), torch.stack([K, V])
    for index, length in enumerate(lengths):
        after[:, index, length : length + 5] = new[:, index]
    caches = store(K), store(V)
    result = flash_attn_with_kvcache(
        Q, *caches, *new, cache_seqlens=lengths, return_softmax_lse=True, **addressing, **options
    )
    seen = ([x[i, starts[i] : lengths[i] + 5] for i in range(3)] for x in after)
    torch.testing.assert_close(result, batched(Q, *seen, **options))
    for stored, expected in zip(caches, after, strict=True):
        assert torch.equal(stored[:3], store(expected)[:3])


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("interleaved", [False, True])
def test_rotary_embedding(interleaved, causal):
    turns = torch.polar(torch.ones(12, 4), torch.randn(12, 4))

    def rotated(x, positions):
        order = torch.arange(8) if interleaved else torch.arange(8).view(2, 4).T.flatten()
        pairs = torch.view_as_complex(x[..., order].unflatten(-1, (4, 2)).contiguous())
        x = x.clone()
        x[..., order] = torch.view_as_real(pairs * turns[positions, None]).flatten(-2)
        return x

    new, positions = (K[:, 7:], V[:, 7:]), torch.arange(7, 12)
    angles = {"rotary_cos": turns.real, "rotary_sin": turns.imag, "rotary_interleaved": interleaved}
    out = flash_attn_with_kvcache(
        Q, K.clone(), V.clone(), *new, cache_seqlens=7, causal=causal, **angles
    )
    k = torch.cat([K[:, :7], rotated(new[0], positions)], 1)
    expected, _ = batched(rotated(Q, positions if causal else [7] * 5), k, V, causal=causal)
    torch.testing.assert_close(out, expected)


def test_compiles_into_one_graph():
    def both(q):
        rows = flash_attn_varlen_func(q.flatten(0, 1), *PACKED[1:], CU_Q, CU_K, 8, 16, causal=True)
        return rows, flash_attn_func(q, K, V, window_size=(2, -1)), flash_attn_with_kvcache(q, K, V)

    torch.compiler.reset()
    torch.testing.assert_close(torch.compile(both, backend="aot_eager", fullgraph=True)(Q), both(Q))


def appending(**options):
    return flash_attn_with_kvcache(Q, K.clone(), V.clone(), K[:, :5], V[:, :5], **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: flash_attn_func(Q, K, V, 0.1, return_attn_probs=True), "dropout_p"),
        (lambda: flash_attn_func(Q, K, V, alibi_slopes=SLOPES.clone().requires_grad_()), "grad"),
        (lambda: flash_attn_func(Q[0], K, V), "q has shape"),
        (lambda: flash_attn_func(Q, K[:1], V[:1]), "batches"),
        (lambda: flash_attn_func(Q, K, V, alibi_slopes=SLOPES[:2]), "alibi_slopes"),
        (lambda: flash_attn_varlen_func(Q[:1], *PACKED[1:], CU_Q, CU_K, 8, 16), "q has shape"),
        (lambda: flash_attn_varlen_func(*PACKED, CU_Q, None, 8, 16), "cu_seqlens_k"),
        (lambda: flash_attn_with_kvcache(Q, K, V, K), "k goes with v"),
        (lambda: flash_attn_with_kvcache(Q, K, V, rotary_cos=Q, rotary_sin=Q), "need k and v"),
        (appending, "cache_seqlens"),
        (lambda: appending(cache_seqlens=8), "cache_lens"),
        (lambda: appending(cache_seqlens=0, rotary_cos=SLOPES, rotary_sin=SLOPES), "3 positions"),
        (lambda: appending(block_table=PAGES, cache_batch_idx=PAGES[0]), "cache_batch_idx"),
    ],
)
def test_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.fixture
def varlen():
    module = pytest.importorskip("torch.nn.attention.varlen")
    with lowtri.torch.activate():
        yield module


@pytest.mark.parametrize("window_size", [(-1, -1), (-1, 0), (3, 0), (2, 1)])
def test_pytorchs_varlen_attn(varlen, window_size):
    options = {"window_size": window_size, "enable_gqa": True}
    options["return_aux"] = varlen.AuxRequest(lse=True)
    result = varlen.varlen_attn(*PACKED, CU_Q, CU_K, 8, 16, **options)
    torch.testing.assert_close(result, packed(*map(sequences, PACKED[1:]), window_size=window_size))

    used, out = torch.tensor([7, 12, 9], dtype=torch.int32), torch.empty_like(PACKED[0])
    inputs = PACKED[0], in_pages(K), in_pages(V), CU_Q, None, 8, 12
    result = varlen.varlen_attn_out(out, *inputs, seqused_k=used, block_table=PAGES, **options)
    expected = packed(sequences(K, used), sequences(V, used), window_size=window_size)
    torch.testing.assert_close(result, expected)
    assert lowtri.torch.stats()["served"] == 2


def test_varlen_attn_drops_no_derivative(varlen):
    def layer(q):
        return q + varlen.varlen_attn(q, *PACKED[1:], CU_Q, CU_K, 8, 16, enable_gqa=True)

    with pytest.raises(ValueError, match="tangent"):
        torch.func.jvp(layer, PACKED[:1], PACKED[:1])


def assert_same_gradients(ours, theirs, *inputs):
    def gradients(attend):
        leaves = [each.clone().requires_grad_() for each in inputs]
        return torch.autograd.grad(attend(*leaves).square().sum(), leaves)

    torch.testing.assert_close(gradients(ours), gradients(theirs))


@pytest.mark.parametrize("options", OPTIONS)
def test_gradients(options):
    assert_same_gradients(
        lambda *qkv: flash_attn_func(*qkv, **options),
        lambda *qkv: batched(*qkv, **options)[0],
        *(Q, K, V),
    )


def test_packed_gradients(varlen):
    options, bounds = {"window_size": (3, 9)}, (CU_Q, CU_K, 8, 16)
    for attend in (flash_attn_varlen_func, partial(varlen.varlen_attn, enable_gqa=True)):
        assert_same_gradients(
            lambda k, v, attend=attend: attend(PACKED[0], k, v, *bounds, **options),
            lambda k, v: packed(sequences(k), sequences(v), **options)[0],
            *PACKED[1:],
        )
    assert lowtri.torch.stats() == {"served": 4, "handed_back": {}}


@pytest.mark.parametrize("slopes", [None, SLOPES])
@pytest.mark.parametrize("spare", [(3, 0), (0, 5), (40, 2)])
def test_tokens_past_the_last_sequence_are_ignored(varlen, spare, slopes):
    def everything(attend, extras):
        inputs = [
            torch.cat([x, x.new_full((n, *x.shape[1:]), torch.nan)])
            for x, n in zip(PACKED, extras, strict=True)
        ]
        out = attend(*(x.requires_grad_() for x in inputs), CU_Q, CU_K, 8, 16, window_size=(3, 0))
        d_out = inputs[0].detach()
        return out, *torch.autograd.grad(out, inputs, d_out)

    for attend in (
        partial(flash_attn_varlen_func, alibi_slopes=slopes),
        partial(varlen.varlen_attn, enable_gqa=True),
    ):
        exact, padded = everything(attend, (0, 0, 0)), everything(attend, (*spare, spare[1]))
        for expected, found in zip(exact, padded, strict=True):
            torch.testing.assert_close(found[: len(expected)], expected)
            assert not found[len(expected) :].count_nonzero()


def test_bounds_past_the_last_token_are_refused():
    with pytest.raises(ValueError, match="cu_seqlens_q ends sequence 2 at 15, but there are 14"):
        flash_attn_varlen_func(PACKED[0][:14], *PACKED[1:], CU_Q, CU_K, 8, 16)


def test_varlen_attn_needs_activation_only_for_its_forward_pass():
    varlen_attn = pytest.importorskip("torch.nn.attention.varlen").varlen_attn
    options = {"enable_gqa": True}

    def activated(q):
        with lowtri.torch.activate():
            return varlen_attn(q, *PACKED[1:], CU_Q, CU_K, 8, 16, **options)

    assert_same_gradients(
        activated, lambda q: flash_attn_varlen_func(q, *PACKED[1:], CU_Q, CU_K, 8, 16), PACKED[0]
    )
    with pytest.raises(NotImplementedError):
        varlen_attn(*PACKED, CU_Q, CU_K, 8, 16, **options)


def test_stacked_inputs():
    options = 0.0, 0.4, True, (3, -1), 1.5, SLOPES[0], False, True
    kv, qkv = torch.stack([K, V], 2), torch.randn(3, 12, 3, 4, 16)
    cases = {
        "flash_attn_qkvpacked_func": ([qkv], qkv.unbind(2)),
        "flash_attn_kvpacked_func": ([Q, kv], (Q, K, V)),
        "flash_attn_varlen_qkvpacked_func": (
            [qkv.flatten(0, 1), CU_K, 16],
            (*qkv.flatten(0, 1).unbind(1), CU_K, CU_K, 16, 16),
        ),
        "flash_attn_varlen_kvpacked_func": (
            [PACKED[0], kv.flatten(0, 1), CU_Q, CU_K, 8, 16],
            (*PACKED, CU_Q, CU_K, 8, 16),
        ),
    }
    for name, (stacked, apart) in cases.items():
        plain = flash_attn_varlen_func if "varlen" in name else flash_attn_func
        found = getattr(flash_attn, name)(*stacked, *options)
        torch.testing.assert_close(found, plain(*apart, *options), atol=0, rtol=0)
    assert_same_gradients(
        lambda x: flash_attn.flash_attn_kvpacked_func(Q, x, causal=True),
        lambda x: batched(Q, *x.unbind(2), causal=True)[0],
        kv,
    )
    with pytest.raises(ValueError, match=r"qkv has shape .*, not \[batch, tokens, 3, heads"):
        flash_attn.flash_attn_qkvpacked_func(kv)


@pytest.mark.parametrize("addressing", [{}, {"cache_batch_idx": torch.tensor([2, 0, 1])}])
@pytest.mark.parametrize("learners", ["q", "k", "v", "qkv"])
def test_appending_with_gradients_left_on(learners, addressing):
    def step(q, k, v):
        caches = K.clone(), V.clone()
        out = flash_attn_with_kvcache(q, *caches, k, v, cache_seqlens=3, **addressing)
        assert not any(cache.requires_grad for cache in caches)
        return out.mul_(2) if learners != "q" else out * 2, caches

    inputs = {"q": Q, "k": V[:, :5], "v": K[:, :5]}
    found = step(*(x.clone().requires_grad_(name in learners) for name, x in inputs.items()))
    torch.testing.assert_close(found, step(*inputs.values()))
    if learners != "q" or addressing:
        with pytest.raises(RuntimeError, match="no gradient through an append"):
            found[0].sum().backward()
