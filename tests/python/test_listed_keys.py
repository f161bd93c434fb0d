"""key_indices against the dense mask that says the same, and keys that sequences share."""

import numpy as np
import pytest
import reference
from numpy.testing import assert_allclose
from problems import normal, qkv
from reference import assert_close

import lowtri


def as_a_mask(indices, block, heads, keys):
    indices = np.asarray(indices)[(None,) * (4 - np.ndim(indices))]
    mask = (indices[..., None] == np.arange(keys) // block).any(3)
    return mask.repeat(heads // mask.shape[1], 1)


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.int16])
@pytest.mark.parametrize("block", [1, 16])
@pytest.mark.parametrize("leading", [(), (1,), (1, 1), (2, 1), (1, 2), (2, 4)])
@pytest.mark.parametrize("queries", [1, 40])
def test_indices_mean_their_mask_in_both_passes(queries, leading, block, dtype):
    rng = np.random.default_rng(0)
    q, k, v = qkv((queries, 150, 2), batch=2)
    indices = rng.integers(-1, -(-150 // block), (*leading, queries, 6)).astype(dtype)
    listed = {"key_indices": indices, "index_block": block, "causal": True}
    dense = {"visible": as_a_mask(indices, block, 4, 150), "causal": True}

    expected = reference.attention(q, k, v, **dense)
    out, lse = lowtri.attention(q, k, v, return_lse=True, **listed)
    assert_close(out, expected, 2e-6, lse)
    assert_allclose(lowtri.weights(q, k, **listed), expected.weights, atol=1e-6)
    assert lowtri.count(q, k, **listed).allowed_pairs == expected.allowed.sum()

    d_out = normal(rng, *out.shape)
    found, wanted = (lowtri.backward(q, k, v, out, lse, d_out, **x)[:3] for x in (listed, dense))
    for ours, theirs in zip(found, wanted, strict=True):
        assert_allclose(ours, theirs, atol=1e-5)


def test_a_packed_query_counts_the_columns_of_its_own_sequence():
    q, k = np.zeros((3, 1, 1), np.float32), np.zeros((5, 1, 1), np.float32)
    v = np.arange(5, dtype=np.float32).reshape(5, 1, 1)
    bounds = {"cu_seqlens_q": [0, 1, 3], "cu_seqlens_k": [0, 2, 5]}
    out = lowtri.attention(q, k, v, key_indices=[[1, -1], [0, 0], [2, 1]], **bounds)
    assert out.ravel().tolist() == [1, 2, 3.5]


def test_a_list_of_no_keys_gives_zero():
    q, k, v = qkv("decode")
    assert not lowtri.attention(q, k, v, key_indices=np.zeros((1, 0), int)).any()


def test_a_query_costs_the_keys_that_it_lists():
    q, k, _ = qkv((1, 4096, 4))
    counts = lowtri.count(q, k, key_indices=np.arange(0, 4096, 32)[None])
    assert counts.computed_pairs == counts.allowed_pairs == 8 * 128


@pytest.mark.parametrize(
    ("rules", "error", "message"),
    [
        ({"key_indices": np.array([[3, 150]])}, ValueError, "key_indices.*150"),
        ({"key_indices": np.array([[-2]], np.int32)}, ValueError, "key_indices.*-2"),
        ({"key_indices": np.array([[2**32]])}, ValueError, "key_indices is 4294967296"),
        ({"key_indices": np.array([[10]]), "index_block": 16}, ValueError, "key_indices.*10"),
        ({"key_indices": np.zeros((2, 1, 4), int)}, ValueError, "key_indices has shape"),
        ({"key_indices": np.zeros((3, 4), int)}, ValueError, "key_indices has shape"),
        ({"key_indices": np.zeros((2, 3, 1, 4), int)}, ValueError, "key_indices.heads"),
        ({"key_indices": np.zeros((1, 4))}, TypeError, "key_indices must be an integer"),
        ({"key_indices": np.ones((1, 150), bool)}, TypeError, "not bool"),
        ({"key_indices": np.array([[0]]), "index_block": 0}, ValueError, "index_block is 0"),
        ({"index_block": 4}, ValueError, "index_block needs key_indices"),
    ],
)
def test_refused(rules, error, message):
    with pytest.raises(error, match=message):
        lowtri.attention(*qkv("decode", batch=2), **rules)


def test_keys_that_sequences_share_are_counted_and_attended():
    q, k, v = qkv((1, 512, 2), batch=3)
    assert lowtri.count(q, k, v).shared_pairs == 0
    assert lowtri.count(q, k[:1], v[:1]).shared_pairs == 3 * 4 * 512

    paged = {"page_table": [[0, 1], [0, 2], [0, 1]], "cache_lens": [1024, 700, 512]}
    counts = lowtri.count(q, k, v, **paged)
    assert 3 * 4 * 512 <= counts.shared_pairs < counts.computed_pairs
    whole = (x[paged["page_table"]].swapaxes(1, 2).reshape(3, 2, 1024, 32) for x in (k, v))
    expected = reference.attention(q, *whole, cache_lens=paged["cache_lens"])
    assert_close(lowtri.attention(q, k, v, **paged), expected, 2e-6)
