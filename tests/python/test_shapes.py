"""An array with the right number of values is still refused if they lie along the wrong axes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import lowtri

BATCH, HEADS, KV_HEADS, QUERIES, KEYS = 2, 4, 2, 6, 12


def call(batch=BATCH, queries=QUERIES, **rules):
    rng = np.random.default_rng(0)
    q = rng.standard_normal((batch, HEADS, queries, 16), np.float32)
    k, v = rng.standard_normal((2, batch, KV_HEADS, KEYS, 16), np.float32)
    if "q_positions" in rules or "key_positions" in rules:
        rules = {"q_positions": range(queries), "key_positions": range(KEYS)} | rules
    return lowtri.attention(q, k, v, causal=True, bias=k[0, 0, :, 0], **rules)


def counting(shape):
    return np.arange(np.prod(shape, dtype=int), dtype=np.int32).reshape(shape)


@pytest.mark.parametrize(
    ("name", "shape", "sizes"),
    [
        *[("q_positions", shape, {}) for shape in [(6, 2), (12,), (3, 4), (2, 3), (2, 2, 3)]],
        *[("key_positions", shape, {}) for shape in [(12, 2), (24,), (2, 6), (12, 1), (1, 2, 12)]],
        ("q_positions", (6, 1), {"batch": 6}),
        ("q_positions", (1, 2), {"queries": 1}),
        ("q_positions", (0, 2), {"queries": 0}),
        *[(name, (2, 2), {}) for name in ("sinks", "alibi_slopes", "bias_scale")],
        *[("sinks", shape, {}) for shape in [(1, 1, 4, 1), (4, 1, 1, 1), (1, 1, 4), (2, 1, 2)]],
        ("sinks", (4, 1), {"batch": 4}),
        *[(name, (2, 1), {}) for name in ("cache_lens", "key_starts", "q_lens", "q_offset")],
        *[("k_descale", shape, {}) for shape in [(4,), (4, 1), (1, 2, 2)]],
        *[("page_table", shape, {}) for shape in [(2,), (1, 2), (2, 1, 1)]],
    ],
)
def test_refused(name, shape, sizes):
    with pytest.raises(ValueError, match=f"{name} has shape"):
        call(**sizes, **{name: counting(shape)})


@pytest.mark.parametrize(
    ("name", "shape", "plain", "sizes"),
    [
        *[("q_positions", shape, (6,), {}) for shape in [(1, 6), (6, 1), (1, 1, 6, 1)]],
        *[("q_positions", shape, (2, 6), {}) for shape in [(2, 1, 6), (2, 1, 6, 1)]],
        ("q_positions", (2,), (2, 1), {"queries": 1}),
        ("q_positions", (), (1,), {"queries": 1}),
        ("key_positions", (2, 1, 1, 12), (2, 12), {}),
        *[("sinks", shape, (4,), {}) for shape in [(1, 4), (4, 1), (4, 1, 1), (1, 4, 1, 1)]],
    ],
)
def test_spare_axes_of_one_change_nothing(name, shape, plain, sizes):
    assert_array_equal(
        call(**sizes, **{name: counting(shape)}), call(**sizes, **{name: counting(plain)})
    )


def test_merge_refuses_sinks_of_another_shape():
    with pytest.raises(ValueError, match="sinks has shape"):
        lowtri.merge([call(return_lse=True)], sinks=np.zeros((2, 2)))


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"window": (-1, -1)}, "^window has a negative side, -1; an endless side is None$"),
        ({"chunk": 0}, "^chunk is 0, below 1$"),
        ({"block_mask": True, "block_size": (1, -2)}, "^block_size is -2, below 1$"),
    ],
)
def test_an_extent_that_is_too_small_is_named_plainly(rules, message):
    with pytest.raises(ValueError, match=message):
        call(**rules)
