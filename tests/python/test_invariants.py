"""What holds across calls: causality, decoding, equal bits, and accuracy at full length."""

import numpy as np
import pytest
import reference
from problems import FLOATS, REGIMES, STORED, STORED_NAMES, bounds, normal, pack, qkv
from reference import assert_close, assert_same_bits, bound_for

import lowtri

pytestmark = pytest.mark.usefixtures("isa")
every_float = pytest.mark.parametrize("dtype", FLOATS, ids=STORED_NAMES[:3])
every_regime = pytest.mark.parametrize("regime", REGIMES)


@every_float
@pytest.mark.parametrize("regime", [name for name in REGIMES if REGIMES[name][0] > 1])
def test_later_tokens_change_no_bit_of_an_earlier_row(regime, dtype):
    inputs = qkv(regime, dtype)
    before = lowtri.attention(*inputs, causal=True, return_lse=True)
    rng = np.random.default_rng(1)
    queries = inputs[0].shape[2]
    for changed in sorted({1, queries // 2, queries - 1}):
        for size in (1, 1e3, np.inf, np.nan):
            for x in inputs:
                tail = x[:, :, -changed:]
                tail[...] = lowtri.convert(size * rng.standard_normal(tail.shape), dtype)
            after = lowtri.attention(*inputs, causal=True, return_lse=True)
            for one, other in zip(before, after, strict=True):
                assert_same_bits(one[:, :, :-changed], other[:, :, :-changed])


@every_float
@pytest.mark.parametrize(
    "rules",
    [{}, {"window": (40, 0), "global_keys": 4}, {"chunk": 48, "softcap": 5.0, "sinks": [0, 1]}],
    ids=["causal", "window", "chunks"],
)
def test_teacher_forcing_equals_decoding(rules, dtype):
    tokens = 600
    q, k, v = qkv((tokens, tokens, 2), dtype, kv_heads=1)
    k_cache, v_cache = np.zeros_like(k), np.zeros_like(v)
    decoded = np.empty_like(q)
    for token in range(tokens):
        now, state = np.s_[:, :, token : token + 1], {"cache_lens": token + 1}
        lowtri.cache_append(k_cache, v_cache, k[now], v[now], **state)
        lowtri.attention(q[now], k_cache, v_cache, causal=True, out=decoded[now], **state, **rules)
    expected = reference.attention(q, k, v, causal=True, **rules)
    assert_close(decoded, expected, bound_for(q))
    assert_close(lowtri.attention(q, k, v, causal=True, **rules), expected, bound_for(q))


@every_float
def test_same_bits_in_a_packed_batch_of_prefill_and_decode(dtype):
    live, filled = [1, 150, 0, 5, 40, 1], [3000, 150, 9, 700, 1500, 1]
    q, k, v = qkv((150, 3000, 4), dtype, batch=6, kv_heads=1)
    alone = [
        lowtri.attention(q[[s], :, :rows], k[[s], :, :n], v[[s], :, :n], causal=True, threads=1)
        for s, (rows, n) in enumerate(zip(live, filled, strict=True))
    ]
    packed = pack(q, live), pack(k, filled), pack(v, filled)
    packing = {"cu_seqlens_q": bounds(live), "cu_seqlens_k": bounds(filled)}
    for threads in (1, 2, 3, 7):
        together = lowtri.attention(*packed, causal=True, threads=threads, **packing)
        assert_same_bits(together, np.concatenate(alone, 2))


@every_regime
@pytest.mark.parametrize("kv_dtype", STORED, ids=STORED_NAMES)
def test_every_query_type_on_every_cache_type(regime, kv_dtype):
    for dtype in FLOATS:
        q, k, v = qkv(regime, dtype, kv_dtype, kv_heads=1, width=64)
        expected = reference.attention(q, k, v, causal=True)
        for precision in (None, "half", "fast"):
            out, lse = lowtri.attention(q, k, v, causal=True, precision=precision, return_lse=True)
            assert_close(out, expected, bound_for(q, precision=precision), lse)
        wide = np.empty(q.shape, np.float32)
        lowtri.attention(q, k, v, causal=True, precision="f32", out=wide)
        assert_close(wide, expected, bound_for(wide))


@every_float
@pytest.mark.parametrize("queries", [1, 8, 70])
def test_the_error_bound_holds_at_8k_keys(queries, dtype):
    q, k, v = qkv((queries, 8192, 1), dtype, kv_heads=1, width=128)
    out, lse = lowtri.attention(q, k, v, causal=True, return_lse=True)
    assert_close(out, reference.attention(q, k, v, causal=True), bound_for(q), lse)


@every_regime
def test_scores_far_apart(regime):
    q, k, v = qkv(regime)
    rules = {"causal": True, "scale": 4.0}
    assert_close(lowtri.attention(q, k, v, **rules), reference.attention(q, k, v, **rules), 2e-6)


def test_every_query_count_up_to_and_past_the_split():
    q, k, v = qkv((70, 600, 1), kv_heads=1, width=16)
    for queries in range(1, 71):
        rows = q[:, :, -queries:]
        out = lowtri.attention(rows, k, v, causal=True)
        assert_close(out, reference.attention(rows, k, v, causal=True), 2e-6)


@pytest.mark.parametrize("dtype", STORED, ids=STORED_NAMES)
@pytest.mark.parametrize(("heads", "queries"), [(4, 1), (16, 1), (16, 5)])
def test_latent_attention_reads_v_as_a_view_of_k(heads, queries, dtype):
    rng = np.random.default_rng(0)
    q, k = normal(rng, 1, heads, queries, 576), normal(rng, 1, 1, 600, 576, dtype=dtype)
    v = k[..., : k.shape[3] * 512 // 576]
    # The heads share K, so the reference may take them as rows.
    expected = reference.attention(q.reshape(1, 1, -1, 576), k, v)
    assert_close(lowtri.attention(q, k, v).reshape(1, 1, -1, 512), expected, 2e-6)


def test_a_token_tree_sees_its_ancestors_and_the_prompt():
    parents, prompt = [None, 0, 0, 1, 1, 2, 5], 900
    q, k, v = qkv((len(parents), prompt + len(parents), 2))
    visible = np.tile(np.arange(k.shape[2]) < prompt, (len(parents), 1))
    for node, parent in enumerate(parents):
        visible[node] |= parent is not None and visible[parent]
        visible[node, prompt + node] = True
    out = lowtri.attention(q, k, v, visible=visible)
    for node, path in enumerate(visible):
        expected = reference.attention(q[:, :, [node]], k[:, :, path], v[:, :, path])
        assert_close(out[:, :, [node]], expected, 2e-6)


def test_hidden_tiles_are_skipped_however_the_mask_is_given():
    tokens = 4096
    q = np.broadcast_to(np.float32(0), (1, 1, tokens, 64))
    triangle = np.tri(tokens, dtype=bool)
    assert lowtri.count(q, q).skipped_tiles == 0
    for rules in (
        {"causal": True},
        {"visible": triangle},
        {"blocked": ~triangle},
        {"bias": np.where(triangle, np.float16(0), np.float16(-np.inf))},
        {"bias": np.where(triangle, np.float32(0), np.float32(-1e9)), "mask_below": -1e9},
        {"causal": True, "q_positions": np.arange(tokens), "key_positions": np.arange(tokens)},
    ):
        counts = lowtri.count(q, q, **rules)
        assert counts.allowed_pairs == tokens * (tokens + 1) // 2
        assert counts.computed_pairs < 1.15 * counts.allowed_pairs, list(rules)
        assert counts.skipped_tiles > 0


def test_a_window_costs_in_proportion_to_the_length():
    def computed(tokens):
        q = np.broadcast_to(np.float32(0), (1, 1, tokens, 64))
        return lowtri.count(q, q, causal=True, window=(511, 0)).computed_pairs

    assert computed(16384) < 2.1 * computed(8192)
