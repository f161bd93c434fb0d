"""The extension reads the usual calls by itself, and gets what it gets through conversions."""

from typing import get_args
from unittest import mock

import numpy as np
import pytest
from problems import qkv
from reference import assert_same_bits

import lowtri
from lowtri import _conversions, _native
from lowtri._context import Precision

Q, K, V = qkv((5, 8, 2), batch=2)
RNG = np.random.default_rng(0)
PER_HEAD = RNG.random(4, np.float32)
BIAS = RNG.standard_normal((2, 1, 5, 8), np.float32)
POSITIONS = RNG.integers(0, 9, (2, 13))
PAGES = np.array([[1, 0], [0, 1]], np.int32)


class Unusual(np.ndarray):
    """The extension reads no subclass in place."""


def unusual(value):
    if isinstance(value, np.ndarray | list):
        return np.asarray(value).view(Unusual)
    if isinstance(value, tuple):
        return list(value)
    return np.array(value)[()] if isinstance(value, int | float) else value


def converted(function, **arguments):
    with mock.patch.object(_conversions, "rows", wraps=_conversions.rows) as spy:
        result = function(**{name: unusual(value) for name, value in arguments.items()})
    assert spy.called
    return result


def in_the_extension_alone(function, **arguments):
    fails = mock.Mock(side_effect=AssertionError("the call was left to Python"))
    with (
        mock.patch("lowtri._attention.convert_and_attend", fails),
        mock.patch("lowtri._cache._convert_and_append", fails),
    ):
        return function(**arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        {"causal": False, "window": None, "page_table": None},
        {"causal": True, "scale": 0.3, "softcap": 2, "q_offset": -1, "precision": "f32"},
        {"causal": True, "q_offset": [0, 2], "prefix_lens": 3, "threads": 1},
        {"cache_lens": np.array([5, 0, 7])[::2], "q_lens": np.array([2, 5], np.int32)},
        {"key_starts": [1, 2], "key_ends": 7, "window": (1, None), "global_keys": 1},
        {"window": (None, 1), "chunk": 3, "precision": "fast"},
        {"precision": "half"},
        {"visible": BIAS > -1, "blocked": BIAS[0, 0, 0] > 1},
        {"bias": BIAS.astype(np.float16), "mask_below": -0.5, "bias_scale": PER_HEAD},
        {"sinks": lowtri.convert(PER_HEAD, lowtri.bfloat16)[::-1], "alibi_slopes": PER_HEAD},
        {"causal": True, "q_positions": POSITIONS[:, :5], "key_positions": POSITIONS[:, 5:]},
        {"key_indices": RNG.integers(-1, 8, (2, 4, 5, 3), np.int32)},
        {"key_indices": RNG.integers(-1, 8, (1, 5, 2, 6), np.int32).swapaxes(1, 2)[..., ::2]},
        {"index_block": 3, "key_indices": RNG.integers(-1, 3, (5, 2))},
        {"k_descale": 0.5, "v_descale": PER_HEAD.reshape(2, 2)},
        {"page_table": PAGES, "cache_lens": [16, 9]},
        {"k": lowtri.convert(K, lowtri.q8_0), "v": lowtri.convert(V, lowtri.q4_0)},
        {"q": Q[:1], "cu_seqlens_q": np.array([0, 2, 5]), "visible": BIAS > -1},
        {"k": K[:1, :, ::-1], "v": V[:1, ..., :1]},
    ],
    ids="-".join,
)
def test_attention(arguments):
    arguments = {"q": Q, "k": K, "v": V, "return_lse": True} | arguments
    expected = converted(lowtri.attention, **arguments)
    result = in_the_extension_alone(lowtri.attention, **arguments)
    for ours, theirs in zip(result, expected, strict=True):
        assert_same_bits(ours, theirs)


@pytest.mark.parametrize("dtype", [np.float16, lowtri.q8_0, lowtri.float8_e4m3fn])
@pytest.mark.parametrize(
    "options",
    [
        {"cache_lens": 5},
        {"cache_lens": np.array([3, 8]), "token_lens": [1, 3], "k_descale": 0.5},
        {"cache_lens": [9, 12], "page_table": PAGES, "v_descale": PER_HEAD.reshape(2, 2)},
    ],
    ids="-".join,
)
def test_cache_append(dtype, options):
    def filled(path):
        caches = [lowtri.convert(np.zeros_like(x), dtype) for x in (K, V)]
        new = {"k": K[:, :, :3], "v": V[:, :, :3]}
        path(lowtri.cache_append, k_cache=caches[0], v_cache=caches[1], **new, **options)
        return b"".join(cache.tobytes() for cache in caches)

    expected = filled(converted)
    assert any(expected)
    assert filled(in_the_extension_alone) == expected


def test_type_checkers_are_told_what_the_tables_hold():
    assert lowtri.Rules.__annotations__.keys() == _native.rule_types().keys()
    assert get_args(Precision) == _native.precisions()
