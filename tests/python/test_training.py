"""Segments, dropout, reproducible bits and lowtri.backward, on NumPy arrays."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from problems import normal, qkv

import lowtri


def test_segments_keep_packed_documents_apart():
    segments = [[7, 7, 7, 2, 2, 7], [0, 1, 1, 1, 1, 1]]
    q = np.zeros((2, 1, 6, 1), np.float32)
    v = q + np.arange(1, 7, dtype=np.float32)[:, None]
    for given in (segments, np.array(segments, np.int32)):
        out = lowtri.attention(q, q, v, causal=True, q_segments=given, key_segments=given)
        assert_allclose(out[:, 0, :, 0], [[1, 1.5, 2, 4, 4.5, 3], [1, 2, 2.5, 3, 3.5, 4]], 1e-6)


def kept(seed, dropout=0.25):
    q = np.zeros((4, 4, 256, 1), np.float32)
    weights = lowtri.weights(q, q, dropout=dropout, dropout_seed=seed)
    assert_allclose(weights[weights > 0], 1 / 256 / (1 - dropout), 1e-6)
    return weights > 0


@pytest.mark.parametrize("seed", [0, 1, 2**32, 2**64 - 1])
def test_dropout_is_fair_and_independent(seed):
    mask = kept(seed)
    signs = (mask - 0.75) / np.sqrt(0.75 * 0.25)
    others = [np.roll(signs, step, axis) for axis in range(4) for step in (1, 3)]
    others += [np.roll(signs, (1, 1), (2, 3)), np.ones_like(signs)]
    others.append((kept(seed ^ 1) - 0.75) / np.sqrt(0.75 * 0.25))
    for other in others:  # each mean is standard normal, once scaled
        assert abs((signs * other).mean()) * np.sqrt(signs.size) < 4.5
    for axis in (2, 3):
        assert signs.sum(axis).var() / 256 == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("regime", ["decode-split", "prefill"])
def test_attention_drops_the_weights_that_weights_shows(regime):
    q, k, v = qkv(regime, kv_heads=1)
    rules = {"causal": True, "dropout": 0.5, "dropout_seed": 7}
    assert_allclose(lowtri.attention(q, k, v, **rules), lowtri.weights(q, k, **rules) @ v, 0, 1e-5)
    with pytest.raises(ValueError, match="dropout_seed"):
        lowtri.attention(q, k, v, dropout=0.5)


def test_reproducible_rows_are_the_same_packed_or_decoded():
    q, k, v = qkv((150, 150, 4), np.float16, width=64)
    whole = lowtri.attention(q, k, v, causal=True, reproducible=True)
    steps = [
        lowtri.attention(q[:, :, i : i + 1], k, v, cache_lens=i + 1, reproducible=True)
        for i in range(150)
    ]
    assert_array_equal(np.concatenate(steps, 2), whole)
    packed = [np.concatenate([each[:, :, 9:46], each], 2) for each in (q, k, v)]
    bounds = dict.fromkeys(("cu_seqlens_q", "cu_seqlens_k"), (0, 37, 187))
    assert_array_equal(
        lowtri.attention(*packed, causal=True, reproducible=True, **bounds)[:, :, 37:], whole
    )


def test_gradients_predict_a_small_change():
    rng = np.random.default_rng(0)
    q, k, v = qkv((40, 50, 2), batch=2)
    inputs = {"q": q, "k": k[:1], "v": v, "bias": normal(rng, 40, 50), "sinks": normal(rng, 4)}
    d_out, d_lse = normal(rng, *q.shape), normal(rng, *q.shape[:3])

    def loss(**changed):
        out, lse = lowtri.attention(**inputs | changed, causal=True, return_lse=True)
        return (out * d_out).sum(dtype=float) + (lse * d_lse).sum(dtype=float)

    out, lse = lowtri.attention(**inputs, causal=True, return_lse=True)
    found = lowtri.backward(
        **inputs, out=out, lse=lse, d_out=d_out, d_lse=d_lse, causal=True, of=inputs
    )
    assert found.k.shape == k.shape
    for name, value in inputs.items():
        step = normal(rng, *value.shape) / 100
        change = (loss(**{name: value + step}) - loss(**{name: value - step})) / 2
        assert (getattr(found, name) * step).sum() == pytest.approx(change, rel=5e-3, abs=1e-4)


def test_packed_gradients_have_the_shapes_and_types_of_their_arguments():
    rng = np.random.default_rng(0)
    q, k = normal(rng, 9, 4, 8, dtype=lowtri.bfloat16), normal(rng, 9, 2, 8, dtype=np.float16)
    rules = {"cu_seqlens_q": [0, 4, 9], "cu_seqlens_k": [0, 4, 9], "bias": np.zeros((7, 7))}
    out, lse = lowtri.attention(q, k, k, return_lse=True, **rules)
    found = lowtri.backward(q, k, k, out, lse, q, of=("q", "v", "bias"), **rules)
    assert (found.q.shape, found.q.dtype) == (q.shape, q.dtype)
    assert (found.v.shape, found.v.dtype, found.k) == (k.shape, k.dtype, None)
    assert found.bias[:5, :5].all() and not found.bias[5:].any() and not found.bias[:, 5:].any()


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"k": lowtri.convert(qkv("decode")[1], lowtri.q8_0)}, TypeError, "k is q8_0"),
        ({"page_table": [[0]]}, ValueError, "paged"),
        ({"lse": np.zeros((1, 8))}, ValueError, "lse has shape"),
        ({"d_lse": [0.0]}, ValueError, "d_lse has shape"),
        ({"d_out": np.zeros((1, 8, 2, 32), np.float32)}, ValueError, "d_out has shape"),
        ({"of": ["bias"]}, ValueError, "no bias"),
        ({"of": "scale"}, ValueError, "'scale'"),
    ],
)
def test_refused(changes, error, message):
    q, k, v = qkv("decode")
    out, lse = lowtri.attention(q, k, v, return_lse=True)
    with pytest.raises(error, match=message):
        lowtri.backward(**{"q": q, "k": k, "v": v, "out": out, "lse": lse, "d_out": q} | changes)
