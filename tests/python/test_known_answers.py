"""Small inputs with answers that can be worked out by hand, and faults that are easy to ship.

Most have equal scores and V[j] = j, so that a row is the mean of the keys that it sees.
"""

import numpy as np
import pytest
from numpy import inf, log, nan
from numpy.testing import assert_allclose

import lowtri

pytestmark = pytest.mark.usefixtures("isa")
LOWEST = np.finfo(np.float32).min


def floats(*values):
    return np.array(values, np.float32)


@pytest.fixture(params=[1, 24], ids=["few-rows", "many-rows"])
def flat(request):
    """Makes Q, K and V. A GQA group counts as rows, so a large one takes the prefill kernel."""

    def make(queries, keys, width=16, batch=1):
        q = np.zeros((batch, request.param, queries, width), np.float32)
        k = np.zeros((batch, 1, keys, width), np.float32)
        v = np.empty_like(k)
        v[...] = np.arange(keys)[:, None] + 1
        return q, k, v

    return make


def assert_means(out, means, rtol=1e-5):
    """`means` is [queries] or [batch, queries], in terms of V[j] = j + 1."""
    means = np.array(means, float, ndmin=2)[:, None, :, None]
    assert_allclose(out, np.broadcast_to(means, out.shape), rtol=rtol)


def assert_sees(inputs, picture, **rules):
    """Checks a mask drawn as text: one word a row, one letter a key, and | between sequences."""
    seen = np.array([[list(row) for row in part.split()] for part in picture.split("|")]) == "x"
    batch, queries, keys = seen.shape
    q, k, v = inputs(queries, keys, batch=batch)
    weights = seen / np.maximum(seen.sum(-1, keepdims=True), 1)
    assert_means(lowtri.attention(q, k, v, **rules), weights @ np.arange(1, keys + 1))
    one_hot = np.eye(keys, dtype=np.float32)[None, None]
    for found in (lowtri.attention(q, k, one_hot, **rules), lowtri.weights(q, k, **rules)):
        assert_allclose(found, np.broadcast_to(weights[:, None], found.shape), rtol=1e-6)


TRIANGLE = np.tri(4, dtype=bool)
CAUSAL = {"causal": True}
LEFT_PADDED = {"causal": True, "key_starts": [1]}
EXTREMES = floats([LOWEST] * 3, [LOWEST, -inf, -inf], [0, LOWEST, LOWEST], [-inf] * 3)
PICTURES = {
    "visible": ("x... xx.. xxx. xxxx", {"visible": TRIANGLE}),
    "blocked": ("x... xx.. xxx. xxxx", {"blocked": ~TRIANGLE}),
    "bias of -inf": ("x... xx.. xxx. xxxx", {"bias": np.where(TRIANGLE, *floats(0, -inf))}),
    "bias of -1e9": ("x... xx.. xxx. xxxx", {"bias": np.where(TRIANGLE, *floats(0, -1e9))}),
    "padding leaves the diagonal in place": (
        "x... xx.. xx.. .... | .... .... ..x. ..xx",
        CAUSAL | {"key_starts": [0, 2], "key_ends": [2, 4], "q_lens": [3, 4]},
    ),
    "prefix": ("xxx.. xxx.. xxx.. xxxx. xxxxx", CAUSAL | {"prefix_lens": [3]}),
    "cross-attention": ("xxxxx.. xxxxx..", {"key_ends": [5]}),
    "window": ("x.... xx... xxx.. .xxx. ..xxx", CAUSAL | {"window": (2, 0)}),
    "window with an open side": (".....xxx", CAUSAL | {"window": (2, None)}),
    "window on both sides": ("xx.. xxx. .xxx ..xx", {"window": (1, 1)}),
    "window of zero": ("x.. .x. ..x", {"window": (0, 0)}),
    "global keys": ("x......xx", CAUSAL | {"window": (1, 0), "global_keys": 1}),
    "chunks": ("x.... xx... ..x.. ..xx. ....x", CAUSAL | {"chunk": 2}),
    "blocks": ("xxx.. xxx.. ...xx", {"block_mask": np.eye(2, dtype=bool), "block_size": (2, 3)}),
    "the last row meets the last key": ("xxxx. xxxxx", CAUSAL),
    "or the last filled key": ("xxxx.... xxxxx...", CAUSAL | {"cache_lens": [5]}),
    "an offset of zero": ("x.... xx...", CAUSAL | {"q_offset": 0}),
    "more queries than keys": (".. .. .. x. xx", CAUSAL),
    "the last live row meets the last filled key": (
        "xxxxxxxxx... xxxxxxxxxx.. ............ ............",
        CAUSAL | {"cache_lens": [10], "q_lens": [2]},
    ),
    "a prefix starts after padding": (".xx. .xx. .xx. .xxx", LEFT_PADDED | {"prefix_lens": [2]}),
    "chunks start after padding": (".... .x.. .xx. ...x", LEFT_PADDED | {"chunk": 2}),
    "global keys start after padding": (
        ".x...x",
        LEFT_PADDED | {"window": (0, 0), "global_keys": 1},
    ),
    "a wrapped ring": (
        "x..x xx..",
        CAUSAL | {"window": (1, 0), "q_positions": [[4, 5]], "key_positions": [[4, 5, 2, 3]]},
    ),
    "the lowest float is a bias": ("xxx x.. x.. ...", {"bias": EXTREMES}),
    "until it is declared a mask": ("... ... x.. ...", {"bias": EXTREMES, "mask_below": -1e9}),
    "softcap does not revive a hidden key": ("x.", {"softcap": 1, "bias": floats(0, -inf)}),
}


@pytest.mark.parametrize("name", PICTURES)
def test_who_sees_whom(flat, name):
    picture, rules = PICTURES[name]
    assert_sees(flat, picture, **rules)


def test_six_causal_tokens():
    q, k = np.random.default_rng(6).standard_normal((2, 1, 1, 6, 6), np.float32)
    weights = lowtri.attention(q, k, np.eye(6, dtype=np.float32)[None, None], causal=True)[0, 0]
    assert np.array_equal(weights != 0, np.tri(6))
    assert_allclose(weights.sum(1), 1, rtol=1e-6)
    assert lowtri.count(q, k, causal=True)[:2] == (21, 15)


def test_the_default_scale_is_one_over_the_root_of_the_width(flat):
    q, k, v = flat(1, 2, width=4)
    q[..., 0], k[..., 1, 0] = 2, log(3)
    assert_means(lowtri.attention(q, k, v), [1.75])


def test_a_blind_row_is_zero_with_an_lse_of_minus_infinity_or_its_sink(flat):
    q, k, v = flat(2, 3)
    visible = [[True, True, False], [False] * 3]
    out, lse = lowtri.attention(q, k, v, visible=visible, return_lse=True)
    assert_means(out, [1.5, 0])
    assert_means(lse[..., None], [log(2), -inf], rtol=1e-6)
    _, lse = lowtri.attention(q, k, v, visible=visible, sinks=[0.5] * q.shape[1], return_lse=True)
    assert_means(lse[..., None], [log(2 + np.exp(0.5)), 0.5], rtol=1e-6)
    assert_means(lowtri.attention(*flat(2, 0)), [0, 0])


def test_a_row_survives_the_empty_tiles_before_its_band():
    q = np.zeros((1, 1, 2048, 16), np.float32)
    band = np.tri(2048, dtype=bool) & ~np.tri(2048, k=-10, dtype=bool)
    v = q + np.arange(2048, dtype=np.float32)[:, None]
    out = lowtri.attention(q, q, v, bias=np.where(band, *floats(0, -inf)))
    assert_means(out[:, :, 9:], np.arange(9, 2048) - 4.5)


def test_no_lone_key_is_skipped(flat):
    inputs = flat(1, 1024)
    for key in range(0, 1024, 7):
        assert_means(lowtri.attention(*inputs, visible=np.arange(1024) == key), [key + 1])


@pytest.mark.parametrize("score", [1e5, -1e5, -1e31])
def test_equal_scores_share_equally_however_large(flat, score):
    q, k, v = flat(1, 2)
    q[..., 0], k[..., 0] = 1, score
    assert_means(lowtri.attention(q, k, v, scale=1), [1.5])


def test_a_visible_nan_shows(flat):
    q, k, v = flat(2, 3)
    q[..., 0, 0] = nan
    assert_means(lowtri.attention(q, k, v), [nan, 2])
    for key in range(33):
        for spoiled in (1, 2):
            inputs = flat(1, 33)
            inputs[spoiled][..., key, 0] = nan
            out = lowtri.attention(*inputs)
            assert np.isnan(out if spoiled == 1 else out[..., 0]).all()


@pytest.mark.parametrize("junk", [nan, inf, 1e30])
def test_hidden_junk_does_not(flat, junk):
    q, k, v = flat(1, 16)
    k[..., 13:, :] = v[..., 13:, :] = junk
    for rules in ({"cache_lens": [13]}, {"visible": np.arange(16) < 13}):
        assert_means(lowtri.attention(q, k, v, **rules), [7])
    q, k, v = flat(4, 4)
    k[..., 3, :] = v[..., 3, :] = junk
    assert_means(lowtri.attention(q, k, v, causal=True)[:, :, :3], [1, 1.5, 2])


def test_the_bias_is_added_after_scale_and_softcap(flat):
    q, k, v = flat(1, 2)
    assert_means(lowtri.attention(q, k, v, scale=0.5, softcap=1, bias=floats(0, log(3))), [1.75])
    halved = {"bias": floats(0, log(9)), "bias_scale": [0.5] * q.shape[1]}
    assert_means(lowtri.attention(q, k, v, softcap=0, **halved), [1.75])


@pytest.mark.parametrize(
    ("sink", "scores", "share"), [(0, {}, 0.75), (log(3), {"scale": 0.125, "softcap": 1}, 0.5)]
)
def test_a_sink_is_counted_once_and_never_scaled(flat, sink, scores, share):
    q, k, v = flat(1, 4096)
    rules = {"visible": np.arange(4096) > 4092, "sinks": [sink] * q.shape[1]}
    assert_means(lowtri.attention(q, k, np.ones_like(v), **rules, **scores), [share])


@pytest.mark.parametrize("value", [1, 32])
def test_half_floats_are_summed_in_f32(flat, value):
    q, k, _ = (x.astype(np.float16) for x in flat(1, 4096))
    assert_means(lowtri.attention(q, k, k + value), [value], rtol=1e-3)


@pytest.mark.parametrize("distance", [-1e30, -95])
def test_a_far_key_weighs_zero_and_never_a_subnormal(flat, distance):
    q, k, v = flat(1, 2)
    v[..., 0, :], v[..., 1, :] = 0, 1e38
    assert not lowtri.attention(q, k, v, bias=floats(0, distance)).any()


def test_only_the_elements_of_a_view_are_read(flat):
    framed = np.pad(floats([0, -inf, -inf], [-inf, 0, 0]), ((0, 0), (1, 3)), constant_values=nan)
    assert_means(lowtri.attention(*flat(2, 3), bias=framed[:, 1:4]), [1, 2.5])
    q, k, v = flat(1, 3, width=32)
    v[..., 1::2] = nan
    assert_means(lowtri.attention(q[..., ::2], k[..., ::2], v[..., ::2]), [2])
    q, k, v = flat(1, 33)
    q = q.repeat(4, 1)
    k, v = (np.broadcast_to(x, (1, 4, 33, 16)) for x in (k, v))
    assert_means(lowtri.attention(q, k, v), [17])


@pytest.mark.parametrize("width", [1, 7, 17, 72, 80, 112, 512, 576, 1023, 1024])
def test_the_last_element_of_a_row_counts(flat, width):
    q, k, v = flat(1, 2, width)
    q[..., -1], k[..., 1, -1] = 1, log(3)
    assert_means(lowtri.attention(q, k, v, scale=1), [1.75])


@pytest.mark.parametrize("group", [*range(1, 18), 71])
def test_each_head_reads_its_own_kv_head(group):
    q, k = np.zeros((1, 2 * group, 1, 16), np.float32), np.zeros((1, 2, 64, 16), np.float32)
    out = lowtri.attention(q, k, k + floats(1, 2)[:, None, None])
    assert_allclose(out[0, :, 0, 0], np.repeat([1, 2], group), rtol=1e-6)


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_scaled_bias_does_not_overflow(queries, sign):
    q, k = np.zeros((1, 1, queries, 16), np.float32), np.zeros((1, 1, 3, 16), np.float32)
    v = k + np.float32([[1], [2], [4]])
    bias = np.float32([0, sign * np.finfo(np.float32).max, 0])
    assert (lowtri.attention(q, k, v, bias=bias, bias_scale=[2 * sign]) == 2).all()
    assert (lowtri.attention(q, k, v, bias=bias, bias_scale=[-2 * sign]) == 2.5).all()
    assert np.isnan(
        lowtri.attention(q, k, v, bias=np.float32([0, np.inf, 0]), bias_scale=[2])
    ).all()
