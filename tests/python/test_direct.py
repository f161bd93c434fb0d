"""The extension reads the usual calls by itself, and gets what the package's Python gets."""

from unittest import mock

import numpy as np
import pytest
from problems import qkv
from reference import assert_same_bits

import lowtri

Q, K, V = qkv((5, 8, 2), batch=2)
RNG = np.random.default_rng(0)
PER_HEAD = RNG.random(4, np.float32)
BIAS = RNG.standard_normal((2, 1, 5, 8), np.float32)
POSITIONS = RNG.integers(0, 9, (2, 13))
PAGES = np.array([[1, 0], [0, 1]], np.int32)


def in_python_alone():
    declines = mock.Mock(return_value=None)
    return mock.patch.multiple("lowtri._native", attend_directly=declines, append_directly=declines)


def in_the_extension_alone():
    fails = mock.Mock(side_effect=AssertionError("the call was left to Python"))
    return mock.patch.multiple("lowtri._native", attend=fails, cache_append=fails)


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
        {"k": K[:1, :, ::-1], "v": V[:1, ..., :1]},
    ],
    ids="-".join,
)
def test_attention(arguments):
    arguments = {"q": Q, "k": K, "v": V, "return_lse": True} | arguments
    with in_python_alone():
        expected = lowtri.attention(**arguments)
    with in_the_extension_alone():
        result = lowtri.attention(**arguments)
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
        with path():
            lowtri.cache_append(*caches, K[:, :, :3], V[:, :, :3], **options)
        return b"".join(cache.tobytes() for cache in caches)

    expected = filled(in_python_alone)
    assert any(expected)
    assert filled(in_the_extension_alone) == expected
