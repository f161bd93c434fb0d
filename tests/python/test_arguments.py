"""Arguments as users pass them: each gives the right result, or an error that names it."""

import inspect
import sys
import tracemalloc

import numpy as np
import pytest
import reference
from numpy.testing import assert_array_equal
from problems import qkv

import lowtri

Q, K, V = qkv((5, 8, 2), batch=2)
TRIANGLE = np.tri(5, 8, dtype=bool)
BIAS = np.random.default_rng(0).standard_normal((5, 8), np.float32)
PAGED = {"page_table": [[0], [1]]}
PACKED = {"q": Q[:1], "cu_seqlens_q": [0, 2, 5]}


def attend(**arguments):
    return lowtri.attention(**{"q": Q, "k": K, "v": V, **arguments})


def misaligned(array):
    view = np.empty(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    view[...] = array
    return view


def swapped(array):
    return array.astype(array.dtype.newbyteorder())


def read_only(array):
    return np.broadcast_to(array, array.shape)


def ids(cases):
    return ["-".join(case[0]) for case in cases]


HIDDEN = np.where(TRIANGLE, 0, -np.inf)
SAME = [
    ({"visible": TRIANGLE.tolist()}, {"visible": TRIANGLE}),
    ({"visible": TRIANGLE.astype(np.int64)}, {"visible": TRIANGLE}),
    ({"visible": (TRIANGLE * np.uint8(128)).view(bool)}, {"visible": TRIANGLE}),
    ({"visible": np.asfortranarray(TRIANGLE)}, {"visible": TRIANGLE}),
    ({"visible": True}, {}),
    ({"blocked": True}, {"q_lens": 0}),
    ({"bias": BIAS.tolist()}, {"bias": BIAS}),
    ({"bias": BIAS.astype(float)}, {"bias": BIAS}),
    ({"bias": HIDDEN}, {"bias": HIDDEN.astype(np.float32)}),
    ({"bias": np.where(TRIANGLE, 0, -1e300), "mask_below": -1e299}, {"bias": HIDDEN}),
    ({"bias": np.where(TRIANGLE, 0, -9), "mask_below": -9}, {"bias": HIDDEN}),
    ({"bias": -1e300}, {"bias": np.finfo(np.float32).min}),
    ({"bias": -1 + 1e-12, "mask_below": -1}, {"bias": np.float32(-1)}),
    ({"bias": np.float16(-np.inf), "mask_below": -1e300}, {"q_lens": 0}),
    ({"cache_lens": 6}, {"cache_lens": [6, 6]}),
    ({"cache_lens": np.array([6], np.uint64)}, {"cache_lens": [6, 6]}),
    ({"cache_lens": np.array([6, 0, 7], np.int32)[::2]}, {"cache_lens": (6, 7)}),
    ({"q_offset": np.int8(1), "causal": np.True_}, {"q_offset": 1, "causal": True}),
    ({"window": (sys.maxsize, 10**30)}, {}),
    ({"window": [2**31, 1]}, {"window": (None, 1)}),
    ({"window": (np.inf, 1), "q_offset": 0}, {"window": (sys.maxsize, 1), "q_offset": 0}),
    ({"window": (None, None), "global_keys": 2}, {}),
    ({"chunk": sys.maxsize}, {}),
    ({"block_mask": [[True]], "block_size": (sys.maxsize, 8)}, {}),
    ({"block_mask": np.tri(9, dtype=bool), "block_size": (1, 1)}, {"visible": TRIANGLE}),
    ({"scale": np.float16(0.5)}, {"scale": 0.5}),
    ({"sinks": np.arange(4).reshape(1, 4, 1, 1)}, {"sinks": [0.0, 1, 2, 3]}),
    ({"k": K[:1], "v": V[:1]}, {"k": K[[0, 0]], "v": V[[0, 0]]}),
    ({"precision": "default", "threads": 4096}, {}),
    (
        {"causal": True, "q_positions": range(5), "key_positions": range(8)},
        {"visible": TRIANGLE},
    ),
]


@pytest.mark.parametrize(("given", "plain"), SAME, ids=ids(SAME))
def test_other_spellings_mean_the_same(given, plain):
    np.testing.assert_allclose(attend(**given), attend(**plain), atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("store", [misaligned, swapped, read_only])
def test_awkward_storage_gives_the_same_bits(store):
    arguments = {
        "q": Q,
        "k": K.astype(np.float16),
        "v": V,
        "bias": BIAS,
        "cache_lens": np.array([6, 7], np.int32),
        "sinks": BIAS[0, :4],
    }
    expected = attend(**arguments)
    for name, array in arguments.items():
        assert_array_equal(attend(**arguments | {name: store(array)}), expected)
    with pytest.raises(ValueError, match="out"):
        attend(out=store(Q.copy()))


def test_misaligned_blocks_give_the_same_bits():
    k = lowtri.convert(K, lowtri.q8_0)
    assert_array_equal(attend(k=misaligned(k)), attend(k=k))


REFUSED = [
    ({"q": Q.tolist()}, TypeError, "q must be a NumPy array"),
    ({"q": Q.astype(float)}, TypeError, "q is float64"),
    ({"q": lowtri.convert(Q, lowtri.q8_0)}, TypeError, "q is q8_0"),
    ({"q": np.ma.array(Q)}, TypeError, "q is a masked array"),
    ({"q": Q[0]}, ValueError, "q has shape"),
    ({"q": Q[:, :3]}, ValueError, "3 heads"),
    ({"k": K[:, :0], "v": V[:, :0]}, ValueError, "0 kv_heads"),
    ({"k": K.view(np.int32)}, TypeError, "k is int32"),
    ({"k": misaligned(lowtri.convert(K, lowtri.bfloat16))}, ValueError, "^k.* not aligned"),
    ({"k": K[..., :16]}, ValueError, "k has width 16"),
    ({"k": K[[0, 0, 0]]}, ValueError, "k and v have batches"),
    ({"v": None}, TypeError, "v must be"),
    ({"v": V[:, :, :7]}, ValueError, "v has shape"),
    ({"v": V[..., :0]}, ValueError, "v has shape"),
    ({"v": np.zeros((2, 2, 8, 1025), np.float32)}, ValueError, "value_width"),
    ({"q": Q[..., :0], "k": K[..., :0]}, ValueError, "width"),
    (dict.fromkeys("kv", np.broadcast_to(K[:, :, :1], (2, 2, 2**31, 32))), ValueError, "keys"),
    ({"causal": "no"}, TypeError, "causal"),
    ({"causal": TRIANGLE}, TypeError, "causal"),
    ({"scale": "1"}, TypeError, "scale"),
    ({"scale": [1, 2]}, TypeError, "scale"),
    ({"scale": np.nan}, ValueError, "scale"),
    ({"scale": 1e300}, ValueError, "scale"),
    ({"softcap": np.inf}, ValueError, "softcap"),
    ({"q_offset": 2**31}, ValueError, "q_offset"),
    ({"q_offset": [0, -(2**31) - 1]}, ValueError, "q_offset"),
    ({"q_offset": 1.5}, TypeError, "q_offset"),
    ({"cache_lens": [8, -1]}, ValueError, "cache_lens"),
    ({"cache_lens": [8, 9]}, ValueError, "cache_lens"),
    ({"cache_lens": [8, 2**32 + 1]}, ValueError, "cache_lens"),
    ({"cache_lens": [8, 10**30]}, ValueError, "cache_lens"),
    ({"cache_lens": [8, 8, 8]}, ValueError, "cache_lens"),
    ({"cache_lens": []}, ValueError, "cache_lens"),
    ({"cache_lens": [True, True]}, TypeError, "cache_lens"),
    ({"key_starts": [0, -1]}, ValueError, "key_starts"),
    ({"key_ends": [[8, 8]]}, ValueError, "key_ends"),
    ({"q_lens": [5, 6]}, ValueError, "q_lens"),
    ({"prefix_lens": [1, 1]}, ValueError, "prefix_lens"),
    ({"q_positions": range(5)}, ValueError, "positions"),
    ({"key_positions": range(8)}, ValueError, "positions"),
    ({"q_positions": range(4), "key_positions": range(8)}, ValueError, "q_positions"),
    ({"q_positions": range(5), "key_positions": np.arange(8) << 32}, ValueError, "key_positions"),
    ({"window": 3}, TypeError, "window"),
    ({"window": (-1, -1)}, ValueError, "window"),
    ({"window": (1.5, 0)}, TypeError, "window"),
    ({"window": (2**31, 0), "q_offset": 0}, ValueError, "window"),
    ({"global_keys": 1}, ValueError, "global_keys"),
    ({"chunk": 0}, ValueError, "chunk"),
    ({"block_mask": [[True]]}, ValueError, "block_size"),
    ({"block_size": (2, 2)}, ValueError, "block_mask"),
    ({"block_mask": [[True]], "block_size": (0, 2)}, ValueError, "block_size"),
    ({"block_mask": TRIANGLE[:2, :4], "block_size": (2, 2)}, ValueError, "block_mask"),
    ({"visible": TRIANGLE[:, :7]}, ValueError, "visible"),
    ({"visible": TRIANGLE[None, None, None]}, ValueError, "visible"),
    ({"visible": HIDDEN}, TypeError, "visible"),
    ({"blocked": TRIANGLE * -10000}, TypeError, "blocked"),
    ({"blocked": [[True], [True, False]]}, ValueError, "blocked"),
    ({"bias": TRIANGLE}, TypeError, "bias"),
    ({"bias": BIAS + 1j}, TypeError, "bias"),
    ({"bias": BIAS.T}, ValueError, "bias"),
    ({"bias": BIAS, "mask_below": np.nan}, ValueError, "mask_below"),
    ({"mask_below": -1}, ValueError, "mask_below"),
    ({"bias_scale": [1] * 4}, ValueError, "bias_scale"),
    ({"alibi_slopes": [1] * 3}, ValueError, "alibi_slopes"),
    ({"sinks": [1] * 5}, ValueError, "sinks"),
    ({"k_descale": [1] * 4}, ValueError, "k_descale"),
    ({"v_descale": np.nan}, ValueError, "v_descale"),
    ({"page_table": [[0], [2]]}, ValueError, "sequence 1"),
    ({"page_table": [[-1], [0]]}, ValueError, "sequence 0"),
    ({"page_table": [[0]]}, ValueError, "page_table"),
    ({"page_table": np.full((2, 99), 2**32)}, ValueError, "page_table"),
    (PAGED | {"cache_lens": [8, 9]}, ValueError, "sequence 1"),
    (PAGED | {"v": V[:1]}, ValueError, "v has 1 pages"),
    (PAGED | {"k": K[:1], "v": V[:1], "cu_seqlens_k": [0, 4, 8]}, ValueError, "cu_seqlens_k"),
    ({"cu_seqlens_q": [0, 2, 5]}, ValueError, "q has shape"),
    (PACKED | {"cu_seqlens_q": [0, 2, 4]}, ValueError, "cu_seqlens_q"),
    (PACKED | {"cu_seqlens_q": [0, 6, 5]}, ValueError, "cu_seqlens_q"),
    (PACKED | {"cu_seqlens_q": [1, 2, 5]}, ValueError, "cu_seqlens_q"),
    (PACKED | {"cu_seqlens_q": []}, ValueError, "cu_seqlens_q"),
    (PACKED | {"k": K[:1], "v": V[:1], "cu_seqlens_k": [0, 8]}, ValueError, "cu_seqlens_k"),
    (PACKED | {"visible": TRIANGLE[:2]}, ValueError, "visible"),
    ({"threads": 0}, ValueError, "threads"),
    ({"threads": 4097}, ValueError, "threads"),
    ({"precision": "high"}, ValueError, "precision"),
    ({"out": Q[:, :, :4].copy()}, ValueError, "out has shape"),
    ({"out": Q.astype(float)}, TypeError, "out is float64"),
    ({"out": Q}, ValueError, "out"),
    ({"out": np.ndarray(Q.shape, "f4", Q.copy(), strides=(0, 0, 0, 4))}, ValueError, "out"),
    ({"mask": TRIANGLE}, TypeError, "mask"),
]


@pytest.mark.parametrize(("arguments", "error", "message"), REFUSED, ids=ids(REFUSED))
def test_a_refused_call_names_its_cause_and_writes_nothing(arguments, error, message):
    rows, width = np.shape(arguments.get("q", Q))[:3], np.shape(arguments.get("v", V))[3:]
    out = np.full(rows + width, 7, np.float32)
    with pytest.raises(error, match=message):
        attend(**{"out": out} | arguments)
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"cache_lens": [8, 1]}, "sequence 1"),
        ({"cache_lens": [8, 9]}, "sequence 1"),
        ({"cache_lens": [8] * 3}, "cache_lens"),
        ({"token_lens": [2, 3]}, "token_lens"),
        ({"page_table": [[0], [2]]}, "sequence 1"),
        ({"k": K[:1, :, :2], "v": V[:1, :, :2]}, "k_cache has a batch"),
        ({"k": K[:, :1, :2]}, "k has 1 heads"),
        ({"v": V[:, :, :1]}, "v has shape"),
        ({"v": None}, "v must be"),
        ({"v_cache": V[:, :, :7].copy()}, "v_cache has shape"),
        ({"v_cache": read_only(V)}, "v_cache must be writable"),
        ({"k_descale": 0}, "k_descale"),
    ],
)
def test_a_refused_append_writes_nothing(arguments, message):
    caches = {"k_cache": np.zeros_like(K), "v_cache": np.zeros_like(V)}
    new = {"k": K[:, :, :2], "v": V[:, :, :2], "cache_lens": 8}
    with pytest.raises((ValueError, TypeError), match=message):
        lowtri.cache_append(**caches | new | arguments)
    assert not any(cache.any() for cache in caches.values())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lowtri.merge([]), "parts"),
        (lambda: lowtri.merge([Q[[0, 0, 0]]]), r"parts\[0\]"),
        (lambda: lowtri.merge([(Q, Q[..., 0]), (Q[:1], Q[..., 0])]), r"parts\[1\]"),
        (lambda: lowtri.merge([(Q, Q[:1, ..., 0])]), r"parts\[0\]"),
        (lambda: lowtri.merge([(Q, Q[..., 0])], sinks=[0]), "sinks"),
        (lambda: lowtri.weights(Q, K, rows=[(0, 0)]), "rows"),
        (lambda: lowtri.weights(Q, K, rows=[(0, 0, 5)]), "row"),
        (lambda: lowtri.weights(Q, K, rows=[(2, 0, 0)]), "row"),
        (lambda: lowtri.weights(k=K, **PACKED), "rows"),
        (lambda: lowtri.count(Q, K, casual=True), "casual"),
        (lambda: lowtri.convert(BIAS, lowtri.q8_0), "blocks of 32"),
        (lambda: lowtri.convert(BIAS, np.int8), "dtype"),
        (lambda: lowtri.Context(isa="sse9"), "sse9"),
        (lambda: lowtri.Context(threads=0), "threads"),
        (lambda: lowtri.Context(profile=3), "profile"),
    ],
)
def test_the_other_calls_name_the_cause_too(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_empty_batches_and_queries():
    for q, k in ((Q[:0], K[:0]), (Q[:, :, :0], K)):
        out, lse = lowtri.attention(q, k, k, causal=True, return_lse=True)
        assert (out.shape, lse.shape) == (q.shape, q.shape[:3])
        assert lowtri.weights(q, k).size == 0
    assert lowtri.weights(Q, K, rows=[]).shape == (0, 8)


def test_nothing_large_is_copied():
    q, k, v = (x.swapaxes(1, 2) for x in qkv((256, 256, 1), kv_heads=256, width=8))
    masks = {
        "visible": np.tri(256, dtype=bool),
        "blocked": np.broadcast_to(0, (1, 256, 256, 256)),
        "bias": np.broadcast_to(np.zeros(256), (1, 256, 256, 256)),
    }
    out = np.empty_like(q)
    tracemalloc.start()
    lowtri.attention(q, k, v, out=out, **masks)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 * 1024
    expected = reference.attention(q[:, :1], k[:, :1], v[:, :1], causal=True)
    reference.assert_close(out[:, :1], expected, 2e-6)


def test_opaque_types_refuse_arithmetic():
    with pytest.raises(TypeError):
        lowtri.convert(Q, lowtri.bfloat16) + 1


def test_every_keyword_in_the_signature_is_taken_with_its_default():
    parameters = list(inspect.signature(lowtri.attention).parameters.values())[3:]
    defaults = {parameter.name: parameter.default for parameter in parameters}
    assert {"causal", "page_table", "return_lse", "out"} <= defaults.keys()
    assert_array_equal(attend(**defaults), attend())
