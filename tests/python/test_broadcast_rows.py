"""C refuses rows whose elements share one address. The package takes them, through a copy."""

from unittest import mock

import numpy as np
import pytest
from problems import qkv
from reference import assert_same_bits

import lowtri
from lowtri import _conversions

Q, K, V = qkv((5, 8, 2), batch=2)
OUT, LSE = lowtri.attention(Q, K, V, return_lse=True)


def appended(k, v):
    caches = np.zeros((2, *K.shape), np.float16)
    lowtri.cache_append(*caches, k, v, cache_lens=8)
    return caches


def packed(q, k, v):
    by_token = (each[0].swapaxes(0, 1) for each in (q, k, v))
    return lowtri.attention(*by_token, cu_seqlens_q=[0, 2, 5], cu_seqlens_k=[0, 3, 8])


def gradients(q, k, v, out, d_out):
    return np.concatenate(lowtri.backward(q, k, v, out, LSE, d_out)[:3], None)


CALLS = {
    "attention": (lowtri.attention, Q, K, V),
    "packed": (packed, Q, K, V),
    "blocks": (lowtri.attention, Q, K, lowtri.convert(np.tile(V, 2), lowtri.q8_0)),
    "weights": (lowtri.weights, Q, K),
    "append": (appended, K, V),
    "merge": (lambda *outs: lowtri.merge([(out, LSE) for out in outs]), OUT, Q),
    "backward": (gradients, Q, K, V, OUT, Q),
}


@pytest.mark.parametrize("kept", [np.s_[..., :1], np.s_[:1, :1, :1, :1]], ids=["rows", "all"])
@pytest.mark.parametrize("name", CALLS)
def test_each_input_may_be_broadcast(name, kept):
    call, *inputs = CALLS[name]
    for index, each in enumerate(inputs):
        spread = np.broadcast_to(each[kept], each.shape)
        found, expected = (
            call(*inputs[:index], given, *inputs[index + 1 :])
            for given in (spread, np.ascontiguousarray(spread))
        )
        assert_same_bits(found, expected)


def test_only_the_last_axis_is_written_out():
    q = np.broadcast_to(np.float32(1), (2, 4, 500, 32))
    with mock.patch.object(_conversions, "rows", wraps=_conversions.rows) as spy:
        assert lowtri.count(q, q).allowed_pairs == 2 * 4 * 500 * 500
    assert _conversions.rows(*spy.call_args.args).strides == (0, 0, 0, 4)


def test_an_output_may_not_be_broadcast():
    out = np.lib.stride_tricks.as_strided(np.zeros_like(Q), strides=(*Q.strides[:3], 0))
    with pytest.raises(ValueError, match=r"^out"):
        lowtri.attention(Q, K, V, out=out)
